"""Methods that put a penalty on the features, or add to what the network reads."""

import itertools
import math

import numpy as np
import pytest
import torch
from torch import nn

from dgbench_plugins.algorithms import selfreg
from tests.plugins.objectives.helpers import (
    EVEN,
    FEATURES,
    IMAGE,
    Convolutional,
    DeepHead,
    Dense,
    adam,
    assert_close,
    assert_same,
    build,
    ce,
    copies,
    descend,
    domains_of,
    layout,
    mean,
    mse,
    random_batch,
    update,
    updates,
)


def coral_distance(a, b):
    def covariance(rows):
        return sum(torch.outer(row - mean(rows), row - mean(rows)) for row in rows) / (
            len(rows) - 1
        )

    return mse(mean(a), mean(b)) + mse(covariance(a), covariance(b))


def mmd_distance(a, b):
    scales = torch.tensor([1e-3, 1e-2, 0.1, 1, 10, 100, 1000])

    def kernel(first, second):
        return mean((-scales * ((u - v) ** 2).sum()).exp().sum() for u in first for v in second)

    return kernel(a, a) + kernel(b, b) - 2 * kernel(a, b)


@pytest.mark.verifies("CausIRL_CORAL", "CausIRL_MMD")
@pytest.mark.parametrize(
    ("name", "distance"), [("CausIRL_CORAL", coral_distance), ("CausIRL_MMD", mmd_distance)]
)
def test_causirl(monkeypatch, name, distance):
    """Four updates with scripted cuts, against the pools' distance summed over rows and pairs."""
    script = [(1, 3, 2), (0, 1, 0), (0, 0, 0), (2, 0, 1)]
    draws, ranges = itertools.chain(*script), []
    monkeypatch.setattr(np.random, "randint", lambda n: ranges.append(n) or next(draws))
    algorithm = build(name, {"mmd_gamma": 2.5})
    [network] = copies(algorithm, "backbone")
    optimizer, sizes = adam(network), [EVEN, EVEN, EVEN, (3, 2, 5)]
    for step, batch in updates(algorithm, sizes):
        features, front, back = [network.features(x) for x, _ in domains_of(batch).values()], [], []
        for z, cut in zip(features, script[step], strict=True):
            front += list(z[:cut])
            back += list(z[cut:])
        penalty = distance(front, back) if len(front) >= 2 else 0
        descend(ce(network.head(torch.cat(features)), batch.y) + 2.5 * penalty, optimizer)
        assert_same(algorithm.backbone, network)
    assert ranges == list(itertools.chain(*sizes))


def bottleneck(z, y, domain, conditional, flipped, temperature):
    terms = []
    for i in range(len(y)):
        rest = [j for j in range(len(y)) if j != i]
        classmates = [j for j in rest if y[j] == y[i]]
        if not any(not conditional or domain[j] != domain[i] for j in classmates):
            continue
        scores = {
            j: (z[i] @ z[j] / temperature).exp() for j in (classmates if conditional else rest)
        }
        if counted := [j for j in scores if (domain[j] != domain[i]) == flipped]:
            log_mass = (sum(scores[j] for j in counted) / sum(scores.values())).log()
            terms.append((-1 if flipped else 1) * temperature / 0.07 * log_mass)
    return mean(terms) if terms else 0 * z.sum()


@pytest.mark.parametrize("name", ["CAD", "CondCAD"])
@pytest.mark.parametrize("flipped", [True, False])
@pytest.mark.parametrize(
    ("normalized", "projected"), [(True, False), (False, True), (True, True), (False, False)]
)
def test_cads_options(name, flipped, normalized, projected):
    hparams = {"is_flipped": flipped, "is_normalized": normalized, "is_project": projected}
    algorithm = build(name, hparams | {"lmbda": 0.7, "temperature": 0.5})
    network, projector = copies(algorithm, "backbone", "projector")
    assert sum(isinstance(layer, tuple) for layer in layout(projector)) == 2 * projected
    optimizer = adam(network, projector)
    for sizes, y in [
        ((4, 3, 1), [0, 0, 1, 2, 0, 1, 1, 0]),  # a class, and a domain, of one row
        ((4, 2, 0), [0, 0, 2, 2, 0, 1]),  # a class within one domain
        ((0, 4, 0), [0, 0, 1, 1]),  # no other domain
    ]:
        update(algorithm, batch := random_batch(sizes, y=torch.tensor(y)))
        features = network.features(batch.x)
        z = projector(features)
        z = torch.stack([row / row.norm() for row in z]) if normalized else z
        penalty = bottleneck(z, y, batch.domain.tolist(), name == "CondCAD", flipped, 0.5)
        descend(ce(network.head(features), y) + 0.7 * penalty, optimizer)
        assert_same(algorithm.backbone, network)
        assert_same(algorithm.projector, projector)


@pytest.mark.verifies("SelfReg")
def test_selfreg(record):
    """Four updates of network and projector, against the formula with the same partners."""
    algorithm = build("SelfReg", {"lr": 0.05})
    network, projector = copies(algorithm, "backbone", "projector")
    between = ["BatchNorm1d", "ReLU"]
    assert layout(projector) == [(12, 24), *between, (24, 24), *between, (24, 12), "BatchNorm1d"]
    optimizer, batch, risks = adam(network, projector, lr=0.05), random_batch(), []
    partners, shares = record(selfreg, "shuffled_within"), record(np.random, "beta", (0.5, 0.5))
    for _ in range(4):
        update(algorithm, batch)
        rho, pi, share = partners.pop(), partners.pop(), shares.pop()
        assert batch.y[pi].tolist() == batch.y[rho].tolist() == batch.y.tolist()
        z = network.features(batch.x)
        o, p = network.head(z), projector(z)
        o_bar, p_bar = (share * each[pi] + (1 - share) * each[rho] for each in (o, p))
        penalty = share * (mse(o, o[pi]) + 0.3 * mse(z, p[pi]))
        penalty = penalty + (1 - share) * (mse(o, o_bar) + 0.3 * mse(z, p_bar))
        risk = ce(o, batch.y)
        risks.append(risk.item())
        descend(risk + min(risk.item(), 1) * penalty, optimizer)
        assert_same(algorithm.backbone, network)
        assert_same(algorithm.projector, projector)
    assert min(risks) < 1 < max(risks)


@pytest.mark.verifies("MTL")
@pytest.mark.parametrize("backbone", [Dense, DeepHead])
def test_mtl(backbone):
    """Four updates and a prediction, against one head that reads features and embedding joined."""
    algorithm = build("MTL", {"mtl_ema": 0.7}, backbone)
    [network] = copies(algorithm, "backbone")
    first = network.head if backbone is Dense else network.head[0]
    first.weight = nn.Parameter(torch.cat([first.weight, algorithm.embedding_weights.weight], 1))
    optimizer, embeddings = adam(network), [torch.zeros(FEATURES)] * 3

    def classify(z, embedding):
        return torch.stack([network.head(torch.cat([row, embedding])) for row in z])

    for _, batch in updates(algorithm.train(), [EVEN, (3, 0, 5), EVEN, EVEN]):
        loss = 0
        for d, (x, y) in domains_of(batch).items():
            z = network.train().features(x)
            embedding = 0.7 * mean(z) + 0.3 * embeddings[d]
            embeddings[d] = embedding.detach()
            loss = loss + ce(classify(z, embedding), y)
        descend(loss, optimizer)
        z = network.eval().features(batch.x)
        assert_close(algorithm.eval()(batch.x), classify(z, mean(z)))
        assert_close(algorithm.embeddings, torch.stack(embeddings))


@pytest.mark.verifies("ARM")
def test_arm():
    """Two updates of both networks, and predictions, against each group's mean context."""
    algorithm = build("ARM", {"batch_size": 2}, Convolutional)
    network, context = copies(algorithm, "backbone", "context")
    assert layout(context) == [*["Conv2d", "BatchNorm2d", "ReLU"] * 2, "Conv2d"]
    shapes = [tuple(layer.weight.shape) for layer in context[::3]]
    assert shapes == [(64, 2, 5, 5), (64, 64, 5, 5), (1, 64, 5, 5)]
    optimizer = adam(network, context)

    def classify(x, groups):
        maps = context(x)
        means = [mean(maps[j] for j in range(len(x)) if groups[j] == group) for group in groups]
        return network(torch.stack([torch.cat(pair) for pair in zip(x, means, strict=True)]))

    for _, batch in updates(algorithm, [(2, 2, 2), (1, 0, 3)]):
        descend(ce(classify(batch.x, batch.domain), batch.y), optimizer)
        assert_same(algorithm.backbone, network)
        assert_same(algorithm.context, context)
    for each in (algorithm, network, context):
        each.eval()
    for groups in ([0, 0, 1, 1], [0] * 5):
        x = torch.randn(len(groups), *IMAGE)
        assert_close(algorithm(x), classify(x, groups))


def test_groupdro_leaves_an_absent_domain_its_share():
    algorithm = build("GroupDRO", {"groupdro_eta": 0.8})
    [network] = copies(algorithm, "backbone")
    optimizer, q = adam(network), np.full(3, 1 / 3)
    for _, batch in updates(algorithm, [EVEN, (3, 0, 5), (0, 4, 0), EVEN]):
        risks = {d: ce(network(x), y) for d, (x, y) in domains_of(batch).items()}
        raised = {d: q[d] * math.exp(0.8 * risk.item()) for d, risk in risks.items()}
        weights = {d: value / sum(raised.values()) for d, value in raised.items()}
        q[list(risks)] = q[list(risks)].sum() * np.array(list(weights.values()))
        descend(sum(weights[d] * risks[d] for d in risks), optimizer)
        assert_same(algorithm.backbone, network)
        assert_close(algorithm.log_q.exp().numpy(), q)
