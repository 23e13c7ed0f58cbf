"""What one model's sums say about one site. A site's figure is the mean over its models."""

import math

import numpy as np

from dgbench.api.metric import SCORE_BINS, Metric, Sums
from dgbench.report.sites import class_sums
from dgbench.report.sites.error_sums import Moments
from dgbench.report.sites.sampling import score_of

#: The middle of each bin of a score histogram, as a probability. Stored bins never change.
_MIDDLES = (2 * np.arange(SCORE_BINS) + 1) / SCORE_BINS - 1
_PROBABILITIES = (1 + np.tanh(0.25 * np.sinh(_MIDDLES * np.arcsinh(40_000)) / 2)) / 2
_ROUNDING = 1e-5


def of_metric(metric: Metric, site: Sums, sources: Sums, within: float) -> dict[str, float]:
    """`sources` is the model's `sources_as_one`."""
    examples = site["examples"]
    is_varied = np.count_nonzero(examples) >= min(2, examples.size)
    constant = metric.constant_score(site) if is_varied else None
    return {
        "score": score_of(metric, site),
        "within_sources": within,
        "constant": math.nan if constant is None else float(constant),
        "from_class_shares": _from_class_shares(metric, site, sources),
    }


def _from_class_shares(metric: Metric, site: Sums, sources: Sums) -> float:
    """How the sources' score would change if they had the site's class shares."""
    own, wanted = sources["examples"], site["examples"]
    if own.size < 2 or not class_sums.REWEIGHTED.issuperset(metric.needs):
        return math.nan
    if ((wanted > 0) & (own == 0)).any():  # the sources do not show how that class fares
        return math.nan
    # No row may weigh less than 1, since metrics divide by at least that.
    rows = wanted.sum() * max(
        (own[wanted > 0] / wanted[wanted > 0]).max(), own.sum() / wanted.sum()
    )
    with np.errstate(all="ignore"):
        before, after = (
            metric(class_sums.reweighted(sources, metric.needs, rows * each / each.sum())).item()
            for each in (own, wanted)
        )
    return 0.0 if math.isclose(before, after, rel_tol=_ROUNDING) else float(after - before)


def of_classifier(site: Sums) -> dict[str, float]:
    """With two classes, it predicts the second's share. With more, it predicts its own accuracy."""
    if "confidence_total" not in site:
        return {}
    rows = site["examples"].sum()
    in_bin, right, confidence = (
        site[f"confidence_{name}"][0].sum(axis=0) for name in ("examples", "correct", "total")
    )
    if site["examples"].size == 2:
        # By confidence, too few of one class and too many of the other would cancel out.
        positive = site["positive_scores"][0, 1]
        both, bins = positive + site["negative_scores"][0, 1], len(in_bin)
        ranges = np.minimum(_PROBABILITIES * bins, bins - 1).astype(int)
        in_bin, right, confidence = (
            np.bincount(ranges, each) for each in (both, positive, both * _PROBABILITIES)
        )
    variances = (confidence * (1 - confidence / np.maximum(in_bin, 1))).clip(0)
    return {
        "predicted": confidence.sum() / rows,
        "observed": right.sum() / rows,
        "ece": abs(right - confidence).sum() / rows,
        "ece_by_chance": np.sqrt(2 / np.pi * variances).sum() / rows,
    }


def of_regressor(site: Sums) -> dict[str, float]:
    own = Moments.of(site)
    return {
        "predicted": own.label_mean + own.bias,
        "observed": own.label_mean,
        "bias": own.bias,
        "slope": own.slope,
        "shift_share": own.bias**2 / own.mean_square if own.mean_square else 0,
        "rmse": math.sqrt(own.mean_square),
        "rmse_without_shift": math.sqrt(own.error_variance),
    }
