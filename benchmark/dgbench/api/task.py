"""What an algorithm is told about its training data."""

from dataclasses import dataclass

import torch

from dgbench.api.hierarchy import Hierarchy


@dataclass(frozen=True, kw_only=True)
class Task:
    """Describes one run's training data. It says nothing about the held-out domains."""

    input_shape: tuple[int, ...]
    classes: tuple[str, ...]
    #: The exactly labelled sources. `Batch.domain` indexes this.
    domains: tuple[str, ...]
    #: How many times `update` will be called.
    steps: int
    #: How many training examples there are. `Batch.index` is below this.
    n_examples: int
    #: p(domain, class) as the sampler draws it: [domains, classes], float64, on the CPU.
    joint: torch.Tensor
    #: The groups of classes, if any, and the sources that have only group labels.
    hierarchy: Hierarchy | None = None
    #: Whether each batch is all of the training data, and not a sample of it.
    full_batches: bool = False

    @property
    def n_classes(self) -> int:
        return len(self.classes)

    @property
    def n_domains(self) -> int:
        return len(self.domains)
