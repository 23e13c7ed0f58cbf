"""What an algorithm is told about its training data."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F

from dgbench.api.dataset import TaskKind
from dgbench.api.hierarchy import Hierarchy


@dataclass(frozen=True, kw_only=True)
class Task:
    """Describes one run's training data. It says nothing about the held-out domains."""

    input_shape: tuple[int, ...]
    #: One for each of the network's outputs. Regression has one, named after the label.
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
    #: Whether the sampler draws each class of a domain equally often.
    class_balanced: bool = False
    #: Whether the inputs of training batches are randomly augmented.
    augmented: bool = False
    kind: TaskKind = "classification"

    @property
    def is_regression(self) -> bool:
        return self.kind == "regression"

    def loss(self, outputs: torch.Tensor, y: torch.Tensor, reduction: str = "mean") -> torch.Tensor:
        """Cross-entropy or, in regression, squared error. With "none", one value for each row."""
        if self.is_regression:
            return F.mse_loss(outputs.float().squeeze(-1), y, reduction=reduction)
        return F.cross_entropy(outputs, y, reduction=reduction)

    @property
    def n_classes(self) -> int:
        return len(self.classes)

    @property
    def n_domains(self) -> int:
        return len(self.domains)
