"""What an algorithm is told about its training data."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True, kw_only=True)
class Task:
    """The problem that one run faces. It says nothing of the held-out domains."""

    input_shape: tuple[int, ...]
    classes: tuple[str, ...]
    #: The source domains. `Batch.domain` indexes this.
    domains: tuple[str, ...]
    #: How many times `update` will be called.
    steps: int
    #: How many training examples there are. `Batch.index` is below this.
    n_examples: int
    #: p(domain, class) as the sampler draws it: [domains, classes], float64, on the CPU.
    joint: torch.Tensor

    @property
    def n_classes(self) -> int:
        return len(self.classes)

    @property
    def n_domains(self) -> int:
        return len(self.domains)
