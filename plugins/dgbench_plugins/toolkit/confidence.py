"""How sure a prediction is."""

import torch


def entropy(logits: torch.Tensor) -> torch.Tensor:
    """The entropy of each row's softmax, in nats."""
    return -(logits.softmax(dim=1) * logits.log_softmax(dim=1)).sum(dim=1)
