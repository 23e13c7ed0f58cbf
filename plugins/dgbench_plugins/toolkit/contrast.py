"""Sums over some of a row's neighbours, for contrastive losses. None of it waits for a GPU."""

import torch


def same(values: torch.Tensor) -> torch.Tensor:
    """[rows, rows]: whether two different rows have the same value."""
    return (values[:, None] == values) & others(values)


def others(rows: torch.Tensor) -> torch.Tensor:
    """[rows, rows]: false on the diagonal alone."""
    return ~torch.eye(len(rows), dtype=torch.bool, device=rows.device)


def log_mass(scores: torch.Tensor, among: torch.Tensor) -> torch.Tensor:
    """log Σ exp(score) over each row's entries in `among`.

    A row with none gets a finite value that means nothing, since −∞ would spoil the gradient.
    """
    left_out = ~among & among.any(dim=1, keepdim=True)
    return scores.masked_fill(left_out, -torch.inf).logsumexp(dim=1)
