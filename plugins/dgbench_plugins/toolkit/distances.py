"""Distances between samples of vectors. Each is the mean over all pairs of the samples given."""

from collections.abc import Sequence

import torch

MMD_SCALES = (1e-3, 1e-2, 0.1, 1.0, 10.0, 100.0, 1e3)


def moment_distance(domains: Sequence[torch.Tensor]) -> torch.Tensor:
    """CORAL's distance: the mean squared difference of the means, plus that of the covariances."""
    means = torch.stack([rows.mean(dim=0) for rows in domains])
    centred = [rows - mean for rows, mean in zip(domains, means, strict=True)]
    covariances = torch.stack([rows.T @ rows / (len(rows) - 1) for rows in centred])
    return _mean_squared_difference(means) + _mean_squared_difference(covariances)


def kernel_distance(domains: Sequence[torch.Tensor]) -> torch.Tensor:
    """The squared maximum mean discrepancy under `gaussian_kernel`, by the biased estimator."""
    rows, count = torch.cat(list(domains)), len(domains)
    averager = torch.block_diag(*(rows.new_full((1, len(d)), 1 / len(d)) for d in domains))
    means: torch.Tensor = averager @ gaussian_kernel(rows) @ averager.T
    # This equals the mean of K_ii + K_jj − 2·K_ij over pairs, without a loop over them.
    return (count * means.diagonal().sum() - means.sum()) / (count * (count - 1) / 2)


def gaussian_kernel(rows: torch.Tensor, scales: Sequence[float] = MMD_SCALES) -> torch.Tensor:
    """K(u, v) = Σ_g exp(−g · ‖u − v‖²) over the scales g, for every two rows."""
    products = rows @ rows.T
    lengths = products.diagonal()  # so that a row is at exactly 0 from itself
    squared = (lengths[:, None] + lengths - 2 * products).clamp(min=1e-30)
    # Below e⁻⁵⁰ a term is negligible, and its subnormal gradient would slow a CPU tenfold.
    terms = ((-scale * squared).clamp(min=-50).exp() for scale in scales)
    return sum(terms, torch.zeros_like(squared))


def _mean_squared_difference(values: torch.Tensor) -> torch.Tensor:
    # The mean of (a_i − a_j)² over pairs is twice the (n − 1) variance, so no loop is needed.
    return 2 * (values - values.mean(dim=0)).square().mean() * len(values) / (len(values) - 1)
