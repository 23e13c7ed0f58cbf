"""Methods that blend examples, and the random partners that they draw."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dgbench_plugins.algorithms import mixstyle
from dgbench_plugins.toolkit.mixing import random_partners, shuffled_within
from tests.plugins.objectives.helpers import (
    EVEN,
    IMAGE,
    Convolutional,
    adam,
    assert_close,
    assert_same,
    build,
    ce,
    copies,
    descend,
    domains_of,
    inputs_to,
    mean,
    random_batch,
    update,
    updates,
)


@pytest.mark.verifies("Mixup")
def test_mixup(record):
    """Three updates, against a ring of domains blended row by row with the same draws."""
    algorithm = build("Mixup", {"mixup_alpha": 1.5})
    [network] = copies(algorithm, "backbone")
    orders, shares = record(np.random, "permutation"), record(np.random, "beta", (1.5, 1.5))
    optimizer = adam(network)
    for _, batch in updates(algorithm, [EVEN, (5, 2, 3), (3, 0, 4)]):
        domains, losses = list(domains_of(batch).values()), []
        ring = [domains[position] for position in orders.pop()]
        for (x, y), (other_x, other_y) in zip(ring, ring[1:] + ring[:1], strict=True):
            share, partners = shares.pop(0), [i % len(other_y) for i in range(len(y))]
            rows = [share * x[i] + (1 - share) * other_x[j] for i, j in enumerate(partners)]
            logits = network(torch.stack(rows))
            losses.append(share * ce(logits, y) + (1 - share) * ce(logits, other_y[partners]))
        descend(mean(losses), optimizer)
        assert_same(algorithm.backbone, network)


def mixups_pairs(monkeypatch, sizes, **task):
    """Every (row, partner) that 40 passes over one batch blend."""
    monkeypatch.setattr(np.random, "beta", lambda *_: 0.99)
    algorithm, batch = build("Mixup", domains=len(sizes), **task), random_batch(sizes)
    batch.x[:, 0] = 100 * torch.arange(len(batch))
    seen = inputs_to(algorithm.backbone)
    for _ in range(40):
        algorithm.loss(batch)
    return {divmod(round(value), 99) for value in torch.cat(seen)[:, 0].tolist()}


def test_mixup_shuffles_the_partners_of_a_single_source(monkeypatch):
    assert mixups_pairs(monkeypatch, [3]) == {(i, j) for i in range(3) for j in range(3)}


def test_mixup_shuffles_the_partners_of_full_batches(monkeypatch):
    across = {(i, j) for i in range(6) for j in range(6) if (i < 3) != (j < 3)}
    assert mixups_pairs(monkeypatch, [3, 3], full_batches=True) == across


def lisas_partners(batch, i, across_domains):
    y, domain = batch.y.tolist(), batch.domain.tolist()
    wanted = (True, False) if across_domains else (False, True)
    return [j for j in range(len(y)) if (y[j] == y[i], domain[j] == domain[i]) == wanted] or [i]


@pytest.mark.verifies("LISA")
@pytest.mark.parametrize("p", [0.0, 0.6, 1.0])
def test_lisa(record, p):
    """Four updates, against two-label losses of blends whose partners are found from the inputs."""
    algorithm = build("LISA", {"lisa_alpha": 1.5, "lisa_p_sel": p})
    [network] = copies(algorithm, "backbone")
    coins, shares = record(np.random, "random"), record(np.random, "beta", (1.5, 1.5))
    optimizer, seen = adam(network), inputs_to(algorithm.backbone)
    y = [0, 0, 1, 2, 0, 1, 1, 0, 1, 1]  # class 2 is in one domain, and the last domain of one class
    for _ in range(4):
        update(algorithm, batch := random_batch((4, 4, 2), y=torch.tensor(y)))
        x, blends, across, losses = batch.x, seen.pop(), coins.pop() < p, []
        logits = network(blends)
        for i, w in enumerate(shares.pop().flatten()):
            [j] = [j for j in range(10) if torch.allclose(w * x[i] + (1 - w) * x[j], blends[i])]
            assert j in lisas_partners(batch, i, across)
            losses.append(w * ce([logits[i]], [y[i]]) + (1 - w) * ce([logits[i]], [y[j]]))
        descend(mean(losses), optimizer)
        assert_same(algorithm.backbone, network)


def test_lisas_cutmix_pastes_a_box_and_the_labels_follow_its_area(record):
    algorithm = build("LISA", {"lisa_mixup_method": "cutmix", "lisa_p_sel": 0}, Convolutional)
    [network] = copies(algorithm, "backbone")
    optimizer, seen, shares = (
        adam(network),
        inputs_to(algorithm.backbone),
        record(np.random, "beta"),
    )
    for _ in range(3):
        update(algorithm, batch := random_batch(shape=IMAGE, y=torch.arange(12) % 3))
        x, blends, losses = batch.x, seen.pop(), []
        logits = network(blends)
        for i, share in enumerate(shares.pop().flatten()):
            pasted = ~torch.isclose(blends[i, 0], x[i, 0])
            rows, columns = pasted.any(dim=1), pasted.any(dim=0)
            for inside in (rows, columns):
                places, side = inside.nonzero().flatten().tolist(), len(inside) * (1 - share) ** 0.5
                assert places == list(range(min(places, default=0), max(places, default=-1) + 1))
                if places and not (inside[0] or inside[-1]):
                    assert abs(len(places) - side) < 1
                elif places:
                    assert side / 2 - 1 < len(places) < side + 1
            box, allowed = rows[:, None] & columns, lisas_partners(batch, i, False)
            j, *_ = (j for j in allowed if torch.allclose(torch.where(box, x[j], x[i]), blends[i]))
            area = box.sum().item() / box.numel()
            own, other = (ce([logits[i]], [batch.y[k]]) for k in (i, j))
            losses.append((1 - area) * own + area * other)
        assert not torch.allclose(blends, x)
        descend(mean(losses), optimizer)
        assert_same(algorithm.backbone, network)


def restyled(maps, partners, shares):
    def style(one):
        pixels = one.detach().flatten(1).numpy()
        moments = pixels.mean(axis=1), np.sqrt(pixels.var(axis=1, ddof=1) + 1e-6)
        return [torch.tensor(moment)[:, None, None] for moment in moments]

    rows = []
    for own, j, w in zip(maps, partners, shares, strict=True):
        (centre, spread), (other_centre, other_spread) = style(own), style(maps[j])
        new_spread = w * spread + (1 - w) * other_spread
        rows.append((own - centre) / spread * new_spread + w * centre + (1 - w) * other_centre)
    return torch.stack(rows)


@pytest.mark.verifies("MixStyle")
@pytest.mark.parametrize(
    ("mix", "depth", "early"),
    [("random", 5, [1, 2, 3]), ("crossdomain", 3, [0, 1]), ("random", 1, [0])],
)
def test_mixstyle(record, mix, depth, early):
    """Four updates, against channel statistics from NumPy blended one example at a time."""
    backbone = type("Stages", (Convolutional,), {"depth": depth})
    hparams = {"mixstyle_p": 0.6, "mixstyle_alpha": 0.8, "mixstyle_mix": mix}
    algorithm = build("MixStyle", hparams, backbone)
    [network] = copies(algorithm, "backbone")
    coins, shares = record(np.random, "random"), record(np.random, "beta", (0.8, 0.8))
    draws = record(torch, "randperm") if mix == "random" else record(mixstyle, "random_partners")
    optimizer, mixed = adam(network), []
    for _, batch in updates(algorithm, [(2, 3, 2)] * 4):
        z = batch.x
        for position, stage in enumerate(network.stages):
            z = stage(z)
            if position in early:
                mixed.append(coins.pop(0) < 0.6)
                if mixed[-1]:
                    partners = draws.pop(0)
                    assert mix == "random" or (batch.domain[partners] != batch.domain).all()
                    z = restyled(z, partners, shares.pop(0).flatten())
        descend(ce(network.head(z), batch.y), optimizer)
        assert_same(algorithm.backbone, network)
    assert set(mixed) == {True, False}
    assert_close(algorithm.eval()(batch.x), network.eval()(batch.x))
    assert not coins


@given(st.lists(st.integers(0, 3), min_size=1, max_size=12))
def test_a_shuffle_within_classes_is_a_permutation_that_keeps_labels(labels):
    order = shuffled_within(torch.tensor(labels)).tolist()
    assert sorted(order) == list(range(len(labels)))
    assert [labels[j] for j in order] == labels


def test_a_shuffle_within_classes_can_be_any_of_them():
    labels = torch.tensor([1, 0, 1, 0, 1])
    assert len({tuple(shuffled_within(labels).tolist()) for _ in range(200)}) == 6 * 2


@given(st.lists(st.sets(st.integers(0, 4)), min_size=5, max_size=5))
def test_a_partner_is_an_allowed_row_or_else_the_row_itself(choices):
    allowed = torch.tensor([[j in row for j in range(5)] for row in choices])
    for i, j in enumerate(random_partners(allowed).tolist()):
        assert j in (choices[i] or {i})


def test_allowed_partners_are_equally_likely():
    allowed = torch.tensor([False, True, True, False, True]).repeat(5, 1)
    counts = torch.cat([random_partners(allowed) for _ in range(300)]).bincount()
    assert counts.tolist() == pytest.approx([0, 500, 500, 0, 500], rel=0.15)


def test_in_full_batches_every_row_of_a_larger_domain_can_be_mixups_partner(monkeypatch):
    pairs = mixups_pairs(monkeypatch, [2, 5], full_batches=True)
    assert {j for i, j in pairs if i < 2} == {2, 3, 4, 5, 6}
