"""Masks and masked sums for contrastive losses. None of these functions waits for the GPU."""

import torch


def same(values: torch.Tensor) -> torch.Tensor:
    """A [rows, rows] mask: true where two different rows have the same value."""
    return (values[:, None] == values) & others(values)


def others(rows: torch.Tensor) -> torch.Tensor:
    """A [rows, rows] mask: true everywhere except on the diagonal."""
    return ~torch.eye(len(rows), dtype=torch.bool, device=rows.device)


def log_mass(scores: torch.Tensor, among: torch.Tensor) -> torch.Tensor:
    """log Σ exp(score) over each row's entries in `among`.

    A row with no such entry gets a meaningless finite value, because −∞ would make gradients NaN.
    """
    left_out = ~among & among.any(dim=1, keepdim=True)
    return scores.masked_fill(left_out, -torch.inf).logsumexp(dim=1)
