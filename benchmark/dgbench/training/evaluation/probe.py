"""The invariance probe: how well a fresh network tells the source domains apart by their features.

An algorithm's own discriminator cannot answer that, since the features were trained to fool it.
"""

import copy
import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import nn

from dgbench.api.algorithm import Algorithm
from dgbench.dependence import Dependence
from dgbench.store.results import Probe
from dgbench.training import randomness
from dgbench.training.data.run_data import RunData
from dgbench.training.data.splits import Rows
from dgbench.training.evaluation.evaluate import in_batches
from dgbench.training.state.undo import Undo

# The network and its optimizer are those of the AFLAC authors' probe.
WIDTH, DROPOUT, LEARNING_RATE, BATCH_SIZE = 400, 0.5, 1e-3, 128
# Without early stopping, the probe memorises its examples and scores below `Probe.floor`.
CHECK_EVERY, PATIENCE, STOPPING_SHARE = 20, 500, 5


class Sample(NamedTuple):
    features: torch.Tensor
    domains: torch.Tensor
    items: Rows

    def where(self, mask: NDArray[np.bool_]) -> "Sample":
        rows = torch.from_numpy(np.flatnonzero(mask)).to(self.features.device)
        return Sample(self.features[rows], self.domains[rows], self.items[mask])


def probe(algorithm: Algorithm, data: RunData, steps: int, seed: int) -> Probe | None:
    """Trains a probe on the run's training examples, and scores it on the validation examples.

    Returns None if the features are not finite.
    """
    training = list(data.training.values())
    scored = [data.evaluated[domain, "out"] for domain in data.training]
    with randomness.isolated(seed, data.device):
        samples = _sample(algorithm, data, training), _sample(algorithm, data, scored)
        if not all(sample.features.isfinite().all() for sample in samples):
            return None
        accuracy = held_out_accuracy(*samples, steps)
    counts = [
        np.bincount(data.labels[np.concatenate(rows)], minlength=data.task.n_classes)
        for rows in zip(training, scored, strict=True)
    ]
    return Probe(accuracy=accuracy, floor=Dependence.of(counts).accuracy_given_class)


def held_out_accuracy(training: Sample, scored: Sample, steps: int) -> float:
    """Trains a probe on `training`, and returns its accuracy on `scored`.

    If both contain views of the same items, two probes each train on half of the items and score
    the other half. A probe that had seen an item in other domains would predict those domains, and
    so do worse than chance.
    """
    # Standardised, or a method could look invariant by shrinking or inflating its features.
    # The lower bound stops a nearly constant feature from being amplified into noise.
    mean, spread = training.features.mean(dim=0), training.features.std(dim=0, correction=0)
    spread = spread.clamp(min=max(1e-3 * float(spread.mean()), 1e-30))
    training, scored = (
        s._replace(features=(s.features - mean) / spread) for s in (training, scored)
    )
    pairs = [(training, scored)]
    if np.isin(scored.items, training.items).any() and (half := _some_items(training, 2)).size:
        learnt, asked = np.isin(training.items, half), np.isin(scored.items, half)
        pairs = [
            (training.where(learnt), scored.where(~asked)),
            (training.where(~learnt), scored.where(asked)),
        ]
    n_domains, correct = int(training.domains.max()) + 1, 0
    for own, unseen in pairs:
        network = _fit(own, n_domains, steps)
        with torch.no_grad():
            correct += int((network(unseen.features).argmax(dim=1) == unseen.domains).sum())
    return correct / len(scored.items)


def _fit(sample: Sample, n_domains: int, steps: int) -> nn.Module:
    """Trains a probe, and returns it as it was at its lowest loss on some held-back items."""
    is_kept_back = np.isin(sample.items, _some_items(sample, STOPPING_SHARE))
    x, d, _ = sample.where(~is_kept_back)
    stopping = sample.where(is_kept_back) if is_kept_back.any() else sample
    network = nn.Sequential(
        nn.Linear(x.shape[1], WIDTH), nn.ReLU(), nn.Dropout(DROPOUT), nn.Linear(WIDTH, n_domains)
    ).to(x.device)
    optimizer = torch.optim.RMSprop(network.parameters(), LEARNING_RATE)
    best, best_step, lowest = network, 0, math.inf
    for step in range(1, steps + 1):
        rows = torch.randint(len(x), (BATCH_SIZE,), device=x.device)
        optimizer.zero_grad()
        F.cross_entropy(network.train()(x[rows]), d[rows]).backward()
        optimizer.step()
        if step % CHECK_EVERY == 0 or step == steps:
            with torch.no_grad():
                loss = float(F.cross_entropy(network.eval()(stopping.features), stopping.domains))
            if loss < lowest:
                best, best_step, lowest = copy.deepcopy(network), step, loss
            elif step - best_step >= PATIENCE:
                break
    return best.eval()


def _some_items(sample: Sample, one_in: int) -> Rows:
    items = np.unique(sample.items)
    return np.random.permutation(items)[: len(items) // one_in]


def _sample(algorithm: Algorithm, data: RunData, by_domain: list[Rows]) -> Sample:
    domains = np.repeat(np.arange(len(by_domain)), [len(rows) for rows in by_domain])
    # Shuffled, so that features which depend on their batch do not reveal the batch's domain.
    order = np.random.permutation(len(domains))
    rows, undo = np.concatenate(by_domain)[order], Undo(algorithm)
    with torch.no_grad():
        algorithm.eval()
        features = torch.cat([algorithm.probed_features(data.inputs(b)) for b in in_batches(rows)])
    undo()
    of_rows = torch.from_numpy(domains[order]).to(data.device)
    return Sample(features.flatten(1).float(), of_rows, data.items[rows])
