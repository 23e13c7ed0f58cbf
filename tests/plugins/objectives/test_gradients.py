"""Methods that are built on gradients, or on gradients of gradients."""

import copy
import math

import numpy as np
import pytest
import torch

from tests.plugins.objectives.helpers import (
    EVEN,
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
    gradient,
    mean,
    row_losses,
    step_along,
    updates,
)


@pytest.mark.verifies("MLDG")
@pytest.mark.parametrize(
    ("domains", "n_meta_test", "pairs"),
    [(5, 2, [(0, 3), (1, 4), (2, 3)]), (3, 1, [(0, 2), (1, 2)]), (2, 2, [(0, 1)])],
)
def test_mldg(record, domains, n_meta_test, pairs):
    """Three updates, against inner steps on copies of the network, with two to five domains."""
    algorithm = build("MLDG", {"mldg_beta": 0.6, "n_meta_test": n_meta_test}, domains=domains)
    [network] = copies(algorithm, "backbone")
    optimizer, orders = adam(network), record(np.random, "permutation")
    for _, batch in updates(algorithm, [[4] * domains] * 3):
        shuffled = [domains_of(batch)[d] for d in orders.pop()]
        total = [0] * len(list(network.parameters()))
        for i, j in pairs:
            inner = copy.deepcopy(network)
            first = gradient(ce(inner(shuffled[i][0]), shuffled[i][1]), inner)
            step_along(adam(inner), first)
            second = gradient(ce(inner(shuffled[j][0]), shuffled[j][1]), inner)
            total = [
                t + (a + 0.6 * b) / domains for t, a, b in zip(total, first, second, strict=True)
            ]
            network.load_state_dict(dict(inner.named_buffers()), strict=False)
        step_along(optimizer, total)
        assert_same(algorithm.backbone, network)


@pytest.mark.parametrize("name", ["MLDG", "Transfer", "TRM"])
def test_a_batch_of_one_domain_gets_a_plain_step(name):
    algorithm = build(name, {"iters": 0} if name == "TRM" else {})
    [network] = copies(algorithm, "backbone")
    optimizer = adam(network)
    for _, batch in updates(algorithm, [(0, 6, 0), (5, 0, 0)]):
        descend(ce(network(batch.x), batch.y), optimizer)
        assert_same(algorithm.backbone, network)


@pytest.mark.verifies("SAM", "SAGM")
@pytest.mark.parametrize("name", ["SAM", "SAGM"])
def test_sharpness(name):
    """Three updates, against the gradient of a copy of the network that was moved uphill."""
    alpha = 0.04 if name == "SAGM" else 0
    algorithm = build(name, {"sam_rho": 0.3} | ({"sagm_alpha": alpha} if alpha else {}))
    [network] = copies(algorithm, "backbone")
    optimizer = adam(network)
    for _, batch in updates(algorithm, [EVEN] * 3):
        here = gradient(ce(network(batch.x), batch.y), network)
        length = math.sqrt(sum(entry**2 for slope in here for entry in slope.flatten().tolist()))
        moved = copy.deepcopy(network)
        for parameter, slope in zip(moved.parameters(), here, strict=True):
            parameter.data += (0.3 / length - alpha) * slope
        there = gradient(ce(moved(batch.x), batch.y), moved)
        both = [(a + b) / 2 for a, b in zip(here, there, strict=True)]
        step_along(optimizer, both if name == "SAGM" else there)
        assert_same(algorithm.backbone, network)


@pytest.mark.verifies("Fishr")
@pytest.mark.parametrize(
    ("backbone", "sizes"),
    [
        (Dense, [EVEN] * 4),
        (DeepHead, [EVEN] * 4),
        (Dense, [(3, 0, 5), EVEN, (4, 3, 0), (1, 4, 3), (1, 1, 1), EVEN]),
    ],
    ids=["even", "deep head", "absent domains"],
)
def test_fishr(backbone, sizes):
    """Updates on both sides of the warm-up, against per-example gradients from autograd."""
    algorithm = build("Fishr", {"lambda": 30.0, "penalty_anneal_iters": 2, "ema": 0.8}, backbone)
    [network] = copies(algorithm, "backbone")
    last = network.head if backbone is Dense else network.head[-1]
    optimizer, moving = adam(network), [0, 0, 0]
    for step, batch in updates(algorithm, sizes):
        losses, u = row_losses(network(batch.x), batch.y), []
        for d in (d for d in range(3) if batch.sizes[d] >= 2):
            slopes = []
            for loss in (losses[i] for i in range(len(batch)) if batch.domain[i] == d):
                w, b = torch.autograd.grad(loss, [last.weight, last.bias], create_graph=True)
                slopes.append(torch.cat([w.flatten(), b]))
            m = 0.8 * moving[d] + 0.2 * mean((slope - mean(slopes)) ** 2 for slope in slopes)
            moving[d] = m.detach()
            u.append(m / 0.2)
        penalty = mean(((each - mean(u)) ** 2).mean() for each in u) if u else 0
        if step == 2:
            optimizer = adam(network)
        descend(mean(losses) + (30 if step >= 2 else 0) * penalty, optimizer)
        assert_same(algorithm.backbone, network)


class Steep(Dense):
    """Large features, for which the Neumann series diverges."""

    def build(self):
        super().build()
        self.stages[0][2] = torch.nn.Identity()
        torch.nn.init.constant_(self.stages[0][1].weight, 2.0)


def neumann_series(hessian, vector):
    """The sum, and whether it was cut off."""
    terms = [vector]
    while len(terms) < 11:
        terms.append((torch.eye(len(vector)) - hessian) @ terms[-1])
        if sum(terms).abs().max() > 10:
            return sum(terms), True
    return sum(terms), False


def fit_head(weight, bias, z, y):
    for _ in range(30):
        weight, bias = weight.detach().requires_grad_(), bias.detach().requires_grad_()
        risk = torch.nn.functional.cross_entropy(z.detach() @ weight.T + bias, y)
        slopes = torch.autograd.grad(risk, [weight, bias])
        weight, bias = weight - 0.1 * slopes[0], bias - 0.1 * slopes[1]
    return weight.detach().requires_grad_(), bias.detach()


@pytest.mark.verifies("TRM")
@pytest.mark.parametrize(
    ("backbone", "sizes"),
    [
        (Dense, [EVEN] * 4),
        (Steep, [(12, 12, 12)] * 2),
        (DeepHead, [(3, 3, 3, 3), (3, 0, 5, 4), (4, 2, 0, 0), (3, 3, 3, 3)]),
    ],
    ids=["even", "cut off", "absent domains"],
)
def test_trm(backbone, sizes):
    """Updates past the warm-up, against heads fitted by autograd and an explicit Hessian."""
    count = len(sizes[0])
    hparams = {"iters": 1, "cos_lambda": 0.3, "groupdro_eta": 0.9}
    algorithm = build("TRM", hparams, backbone, domains=count)
    [network] = copies(algorithm, "backbone")
    heads = [(head[:, :-1].clone(), head[:, -1].clone()) for head in algorithm.heads]
    optimizer, alpha, cuts = adam(network), np.ones((count, count)) - np.eye(count), []

    def transfer_term(q, data):
        weight, bias = heads[q] = fit_head(*heads[q], *data[q])
        risks = {i: ce(z @ weight.T + bias, y) for i, (z, y) in data.items()}
        others = [i for i in data if i != q]
        shares = {i: alpha[q, i] / alpha[q, others].sum() for i in others}
        transfer = sum(shares[i] * risks[i] for i in others)
        [start] = torch.autograd.grad(transfer, weight, retain_graph=True)
        hessian = torch.autograd.functional.hessian(
            lambda w: ce(data[q][0].detach() @ w.view_as(weight).T + bias, data[q][1]),
            weight.flatten(),
            vectorize=True,
        )
        u, was_cut = neumann_series(hessian, start.flatten())
        cuts.append(was_cut)
        [own] = torch.autograd.grad(risks[q], weight, create_graph=True)
        their_share = alpha[q, others].sum()
        for i in others:
            alpha[q, i] *= math.exp(0.9 * shares[i] * risks[i].item())
        alpha[q, others] *= their_share / alpha[q, others].sum()
        return transfer - 0.3 * u @ own.flatten()

    for step, batch in updates(algorithm, sizes):
        z, last = network.features(batch.x), network.head
        if backbone is DeepHead:
            z, last = network.head[:-1](z), network.head[-1]
        loss = ce(last(z), batch.y)
        if step >= 1:
            data = {d: (z[batch.domain == d], y) for d, (_, y) in domains_of(batch).items()}
            loss = loss + mean(transfer_term(q, data) for q in data)
        descend(loss, optimizer)
        assert_same(algorithm.backbone, network)
    assert_close(algorithm.log_alpha.exp().numpy(), alpha / alpha.sum(axis=1, keepdims=True))
    assert any(cuts) if backbone is Steep else not all(cuts)


def test_trm_leaves_an_absent_domain_its_share():
    algorithm = build("TRM", {"iters": 0, "groupdro_eta": 0.1})
    for _ in updates(algorithm, [(4, 4, 0)] * 10):
        pass
    assert algorithm.log_alpha.exp()[0].tolist() == pytest.approx([0, 0.5, 0.5])
