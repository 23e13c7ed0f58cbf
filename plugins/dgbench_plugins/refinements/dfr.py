from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import dgbench as dg
from dgbench_plugins.toolkit.networks import last_hidden, last_linear

Array: TypeAlias = NDArray[Any]

#: In the authors' order, which decides ties.
C_VALUES = (1.0, 0.7, 0.3, 0.1, 0.07, 0.03, 0.01)


class DFR(dg.Refinement):
    """Refits the last layer on group-balanced validation rows (Kirichenko et al., 2023).

    Paper: Last Layer Re-Training is Sufficient for Robustness to Spurious Correlations, ICLR.
    Objective: L1-penalised logistic regression, by liblinear, on features that are standardised
    over the training rows. It is fitted `dfr_fits` times, each on a random subsample in which every
    group is cut to the smallest, and the coefficients are averaged. A group is a class in a
    subgroup or, if the data have no subgroups, in a domain. Unless `dfr_c` sets it, C is the one of
    1, 0.7, 0.3, 0.1, 0.07, 0.03 and 0.01 that, fitted on half of the rows, has the best worst-group
    accuracy on the others.

    Departures from the authors' code: the halves are drawn within each group, so that neither
    lacks one. Their code is written for two classes. With more, each is fitted against the rest.
    """

    needs = "backbone"
    fits_on_validation = True
    space = {"dfr_c": dg.Fixed(0.0, minimum=0), "dfr_fits": dg.Fixed(20, minimum=1)}

    model: dg.Backbone

    @classmethod
    def check(cls, base: dg.Base) -> None:
        if any(last_linear(network).bias is None for network in base.networks()):
            raise dg.InputError("it needs a backbone whose last layer has a bias")

    @classmethod
    def check_validation(cls, labels: dg.Labels) -> None:
        _groups(labels)

    def fit(self, members: Sequence[dg.Member], sources: dg.Sources) -> None:
        rows, scaler = sources.validation, StandardScaler()
        x, y, groups = rows.x.apply(self._features).double().numpy(), rows.y.numpy(), _groups(rows)
        with torch.no_grad():  # a batch at a time, since there may be millions
            for batch in sources.training.x.batches():
                scaler.partial_fit(self._features(batch).cpu().double().numpy())
        c, standardised = self.hparams["dfr_c"] or _best_c(x, y, groups), scaler.transform(x)
        subsamples = [_balanced(groups) for _ in range(self.hparams["dfr_fits"])]
        fitted = np.mean([_regression(standardised[i], y[i], c) for i in subsamples], axis=0)
        # The scaling goes into the layer, so that the result is a network like the run's own.
        weight, layer = fitted[:, :-1] / scaler.scale_, last_linear(self.model)
        layer.weight.detach().copy_(torch.from_numpy(weight))
        layer.bias.detach().copy_(torch.from_numpy(fitted[:, -1] - weight @ scaler.mean_))

    def _features(self, x: torch.Tensor) -> torch.Tensor:
        return last_hidden(self.model, x)


def _groups(labels: dg.Labels) -> list[Array]:
    """The positions of each group's rows. A subgroup that the sources lack has no groups."""
    y, subgroup, groups = labels.y.numpy(), labels.subgroup.numpy(), []
    for present in np.unique(subgroup):
        for label, name in enumerate(labels.classes):
            groups.append(rows := np.flatnonzero((y == label) & (subgroup == present)))
            if len(rows) < 2:
                raise dg.InputError(
                    f"it cuts every group to the smallest, and the class {name!r} in "
                    f"{labels.subgroups[present]!r} has {'only one' if len(rows) else 'no'} "
                    "validation row to fit on; merge or drop rare classes or subgroups"
                )
    return groups


def _balanced(groups: Sequence[Array]) -> Array:
    smallest = min(map(len, groups))
    return np.concatenate([np.random.permutation(rows)[:smallest] for rows in groups])


def _best_c(x: Array, y: Array, groups: Sequence[Array]) -> float:
    halves = [np.array_split(np.random.permutation(rows), 2) for rows in groups]
    fitted_on = _balanced([first for first, _ in halves])
    x = StandardScaler().fit(x[fitted_on]).transform(x)

    def worst_group_accuracy(c: float) -> float:
        fitted = _regression(x[fitted_on], y[fitted_on], c)
        correct = (x @ fitted[:, :-1].T + fitted[:, -1]).argmax(axis=1) == y
        return float(min(correct[second].mean() for _, second in halves))

    return max(C_VALUES, key=worst_group_accuracy)


def _regression(x: Array, y: Array, c: float) -> Array:
    """For each class, its weights and then its bias."""

    def against_the_rest(label: int) -> Array:
        model = LogisticRegression(C=c, l1_ratio=1, solver="liblinear").fit(x, y == label)
        return np.append(model.coef_, model.intercept_)

    if y.max() == 1:  # the softmax of these two is the regression's own probability
        return np.outer([-0.5, 0.5], against_the_rest(1))
    return np.stack([against_the_rest(label) for label in range(y.max() + 1)])
