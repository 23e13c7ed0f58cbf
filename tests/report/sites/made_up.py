"""Made-up sites, each with its rows' sums and its true score."""

import numpy as np
from scipy import special

from dgbench.api.metric import SCORE_BINS


def class_sums(labels, answers, classes=2):
    sums = {
        "examples": np.bincount(labels, minlength=classes),
        "correct": np.bincount(labels, labels == answers, classes),
        "predicted": np.bincount(answers, minlength=classes),
    }
    return {name: values[None].astype(float) for name, values in sums.items()}


def ranking_sums(labels, scores, bins=SCORE_BINS):
    """`scores` has a column for each class, between -5 and 5."""
    classes = scores.shape[1]
    cells = ((scores.clip(-4.99, 4.99) + 5) / 10 * bins).astype(int)
    positive, negative = (
        [np.bincount(cells[(labels == c) == own, c], minlength=bins) for c in range(classes)]
        for own in (True, False)
    )
    return class_sums(labels, scores.argmax(axis=1), classes) | {
        "positive_scores": np.array([positive], float),
        "negative_scores": np.array([negative], float),
    }


def error_sums(labels, predictions):
    errors = predictions - labels
    terms = {
        "examples": np.ones_like(errors),
        "loss": errors**2,
        "error": errors,
        "absolute_error": abs(errors),
        "squared_error": errors**2,
        "quartic_error": errors**4,
        "label": labels,
        "squared_label": labels**2,
        "label_times_error": labels * errors,
    }
    return {name: np.full((1, 1), values.sum()) for name, values in terms.items()}


def _labels(random, rows, share):
    labels = (random.random(rows) < share).astype(int)
    labels[:2] = 0, 1
    return labels


def accuracy_site(random, rows, effect, usual=0.8, share=None, repeats=1):
    """Each class has the same recall, so it serves for balanced accuracy too."""
    true, distinct = special.expit(special.logit(usual) + effect), max(rows // repeats, 2)
    labels = _labels(random, distinct, share or random.uniform(0.15, 0.85))
    answers = np.where(random.random(distinct) < true, labels, 1 - labels)
    return class_sums(labels.repeat(repeats), answers.repeat(repeats)), true


def three_trials_site(random, rows, effect):
    """Each trial scores another 80% of the same rows."""
    true, every = special.expit(special.logit(0.8) + effect), round(rows / 0.8)
    labels = _labels(random, every, 0.5)
    answers = np.where(random.random(every) < true, labels, 1 - labels)
    splits = [random.permutation(every)[:rows] for _ in range(3)]
    return [class_sums(labels[split], answers[split]) for split in splits], true


def auroc_site(random, rows, effect, usual=0.8, share=None):
    true = special.expit(special.logit(usual) + effect)
    labels = _labels(random, rows, share or random.uniform(0.1, 0.9))
    scores = random.normal((labels - 0.5) * np.sqrt(2) * special.ndtri(true))
    return ranking_sums(labels, np.stack([-scores, scores], axis=1), bins=64), true


def five_class_site(random, rows, effect):
    labels = random.integers(5, size=rows)
    scores = random.normal(size=(rows, 5)) + (1.2 + effect) * np.eye(5)[labels]
    scores -= scores.mean(axis=1, keepdims=True)
    true = special.ndtr((1.2 + effect) / np.sqrt(2 * 0.8))
    return ranking_sums(labels, scores, bins=64), true


def error_site(random, rows, effect, metric="rmse", skewed=False):
    """The label is the prediction plus noise, and both are normal or both exponential."""
    size = np.exp(effect)
    signal, noise = (
        random.exponential(size=(2, rows)) - 1 if skewed else random.normal(size=(2, rows))
    )
    true = {
        "rmse": size,
        "mae": size * (2 / np.e if skewed else np.sqrt(2 / np.pi)),
        "r2": 1 / (1 + size**2),
    }
    return error_sums(10 + signal + size * noise, 10 + signal), true[metric]
