"""Tasks that any sound method learns in seconds, and a small network for them."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from torch import nn

from dgbench.api.backbone import Backbone
from dgbench.api.dataset import Dataset, Examples
from dgbench.api.options import Options

TARGET = "target"
#: In the order in which they are offered to an algorithm.
INPUT_SHAPES = {
    "images": (1, 4, 4),
    "vectors": (8,),
    "signals": (2, 8),
    "colour images": (3, 12, 12),
}
_SEED, _COARSE_SIZE, _TARGET_SIZE = 0, 80, 100


class Easy(Dataset):
    """Each class is a fixed pattern under light noise. The domains differ by a small shift."""

    classes = ("a", "b", "c", "d")
    space = {"batch_size": 16}

    def __init__(self, shape: tuple[int, ...], sizes: Sequence[int], hierarchy: bool) -> None:
        super().__init__(Options(), Path())
        self.input_shape = shape
        self._sizes = {f"source {number}": size for number, size in enumerate(sizes)}
        if hierarchy:
            self.class_groups = {"ab": ["a", "b"], "cd": ["c", "d"]}
            self.coarse_domains = ("coarse 0", "coarse 1")
            self._sizes |= dict.fromkeys(self.coarse_domains, _COARSE_SIZE)
        self._sizes[TARGET] = _TARGET_SIZE
        self.domains = tuple(self._sizes)

    def examples(self, domain: str, trial: int) -> Examples:
        shape = self.input_shape
        patterns = np.random.default_rng(_SEED).normal(size=(len(self.classes), *shape))
        generator = np.random.default_rng([_SEED, self.domains.index(domain) + 1])
        y = np.arange(self._sizes[domain]) % len(self.classes)
        shift, noise = generator.normal(0, 0.1, shape), generator.normal(0, 0.2, (len(y), *shape))
        return Examples(patterns[y] + shift + noise, y)


class SmallNetwork(Backbone):
    """A network with batch norm and dropout, since many bugs show only with those.

    On signals its head has two layers.
    """

    def build(self) -> None:
        channels, *size = self.input_shape
        # Many features, because the default penalty weights assume as many as real networks have.
        width, self.feature_dim = 16, 256
        first, normalisation = {
            0: (nn.Linear(channels, width), nn.BatchNorm1d(width)),
            1: (nn.Conv1d(channels, width, 3, padding=1), nn.BatchNorm1d(width)),
            2: (nn.Conv2d(channels, width, 3, padding=1), nn.BatchNorm2d(width)),
        }[len(size)]
        last = nn.Linear(width * math.prod(size), self.feature_dim)
        self.stages = nn.Sequential(
            nn.Sequential(first, nn.ReLU(), normalisation),
            # Not a ReLU, which a strong penalty on the features would switch off permanently.
            nn.Sequential(nn.Flatten(), nn.Dropout(0.05), last, nn.Tanh()),
        )
        self.head = nn.Linear(self.feature_dim, self.n_classes)
        if len(size) == 1:
            hidden = nn.Linear(self.feature_dim, self.feature_dim)
            self.head = nn.Sequential(hidden, nn.ReLU(), self.head)
