"""The invariance probe: how well a fresh network tells the source domains apart by their features.

An algorithm's own discriminator cannot answer that, since the features were trained to fool it.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from dgbench.api.algorithm import Algorithm
from dgbench.dependence import Dependence
from dgbench.store.results import Probe
from dgbench.training import randomness
from dgbench.training.data import RunData
from dgbench.training.evaluation import in_batches
from dgbench.training.splits import Rows
from dgbench.training.undo import Undo

# The network and its training are those of the AFLAC authors' probe.
WIDTH, DROPOUT, LEARNING_RATE, BATCH_SIZE = 400, 0.5, 1e-3, 128


def probe(algorithm: Algorithm, data: RunData, steps: int, seed: int) -> Probe | None:
    """Learns from the run's training examples and is scored on its validation examples.

    None if the features are not finite.
    """
    training = list(data.training.values())
    scored = [data.evaluated[domain, "out"] for domain in data.training]
    with randomness.isolated(seed, data.device):
        x, d = _features(algorithm, data, training)
        x_scored, d_scored = _features(algorithm, data, scored)
        if not (x.isfinite().all() and x_scored.isfinite().all()):
            return None
        accuracy = held_out_accuracy(x, d, x_scored, d_scored, steps)
    counts = [
        np.bincount(data.labels[np.concatenate(rows)], minlength=data.task.n_classes)
        for rows in zip(training, scored, strict=True)
    ]
    return Probe(accuracy=accuracy, floor=Dependence.of(counts).accuracy_given_class)


def held_out_accuracy(
    x: torch.Tensor, d: torch.Tensor, x_scored: torch.Tensor, d_scored: torch.Tensor, steps: int
) -> float:
    # Standardised, or a method could pass for invariant by shrinking or inflating its features.
    # The lower bound keeps a unit that is all but dead from being blown up into noise.
    mean, spread = x.mean(dim=0), x.std(dim=0, correction=0)
    spread = spread.clamp(min=max(1e-3 * float(spread.mean()), 1e-30))
    x, x_scored = (x - mean) / spread, (x_scored - mean) / spread
    network = nn.Sequential(
        nn.Linear(x.shape[1], WIDTH),
        nn.ReLU(),
        nn.Dropout(DROPOUT),
        nn.Linear(WIDTH, int(d.max()) + 1),
    ).to(x.device)
    optimizer = torch.optim.RMSprop(network.parameters(), LEARNING_RATE)
    for _ in range(steps):
        rows = torch.randint(len(x), (BATCH_SIZE,), device=x.device)
        optimizer.zero_grad()
        F.cross_entropy(network(x[rows]), d[rows]).backward()
        optimizer.step()
    with torch.no_grad():
        return int((network.eval()(x_scored).argmax(dim=1) == d_scored).sum()) / len(d_scored)


def _features(
    algorithm: Algorithm, data: RunData, by_domain: list[Rows]
) -> tuple[torch.Tensor, torch.Tensor]:
    """The features of these rows, and the domain of each."""
    domains = np.repeat(np.arange(len(by_domain)), [len(rows) for rows in by_domain])
    # Mixed, so that features which depend on their batch do not give its domain away.
    order = np.random.permutation(len(domains))
    undo = Undo(algorithm)
    with torch.no_grad():
        algorithm.eval()
        batches = in_batches(np.concatenate(by_domain)[order])
        features = torch.cat([algorithm.probed_features(data.inputs(rows)) for rows in batches])
    undo()
    return features.flatten(1).float(), torch.from_numpy(domains[order]).to(data.device)
