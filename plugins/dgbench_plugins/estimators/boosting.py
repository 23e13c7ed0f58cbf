from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

import dgbench as dg
from dgbench_plugins.estimators.columns import worth_splitting
from dgbench_plugins.estimators.saved import Arrays, SavedAsArrays, numbers, require
from dgbench_plugins.estimators.trees import Nodes, Trees

_OF_THE_LIBRARY = (
    *("learning_rate", "max_iter", "max_leaf_nodes"),
    *("min_samples_leaf", "l2_regularization", "max_features"),
)
#: Every node has a histogram of every column, so wide inputs get fewer bins.
_WIDE, _BINS, _BINS_IF_WIDE = 256, 255, 63


class GradientBoosting(SavedAsArrays):
    """Boosted trees on binned inputs (Friedman, 2001), often the best row on a table.

    Paper: Greedy Function Approximation: A Gradient Boosting Machine, Annals of Statistics 29(5).
    Objective: cross-entropy or squared error, lowered by one tree after another. Above 10,000
    training rows, a tenth of them is set aside to say when to stop. The run logs `iterations`.

    Departures from scikit-learn's `HistGradientBoostingClassifier` and its regressor:

    - Columns that are too rarely different to fill a leaf are left out, which changes no tree.
    - Of columns that are zero in over 95% of rows, as words are, only the `max_rare_columns` that
      say most about the training labels are used.
    - With more than 256 columns left, each has 63 bins and not 255.
    - It does not stop early if a class has a single row, where scikit-learn would fail.
    """

    tasks = ("classification", "regression")
    space = {
        "learning_rate": dg.LogUniform(0.02, 0.3, default=0.1, minimum=1e-9),
        "max_iter": dg.LogUniform(50, 400, default=100, integer=True, minimum=1),
        "max_leaf_nodes": dg.LogUniform(3, 63, default=31, integer=True, minimum=2),
        "min_samples_leaf": dg.LogUniform(3, 60, default=20, integer=True, minimum=1),
        "l2_regularization": dg.LogUniform(1e-2, 1e2, default=0.0, minimum=0),
        "max_features": dg.Uniform(0.2, 1, default=1.0, minimum=1e-9, maximum=1),
        "max_rare_columns": dg.Fixed(1000, minimum=0),
    }

    def fit_model(self, x: NDArray[np.float32], y: NDArray[Any], domain: NDArray[np.int64]) -> Any:
        least_rows, most_rare = self.hparams["min_samples_leaf"], self.hparams["max_rare_columns"]
        columns = worth_splitting(x, y, least_rows, most_rare)
        if not len(columns):  # it will answer with a constant, but the library needs an input
            x, columns = np.zeros((len(x), 1), np.float32), np.zeros(1, np.intp)
        regresses = self.task.is_regression
        booster = (HistGradientBoostingRegressor if regresses else HistGradientBoostingClassifier)(
            **{name: self.hparams[name] for name in _OF_THE_LIBRARY},
            max_bins=_BINS if len(columns) <= _WIDE else _BINS_IF_WIDE,
            early_stopping="auto" if regresses or np.bincount(y).min() > 1 else False,
            random_state=self.seed,
        )
        booster.fit(_only(columns, x), y)
        self.log(iterations=booster.n_iter_)
        return _Fitted(booster, columns, regresses)

    def model_arrays(self) -> Arrays:
        # scikit-learn has no public way to its boosted trees.
        booster, columns = self.model.booster, self.model.columns
        tables = (tree.nodes for iteration in booster._predictors for tree in iteration)
        trees = Trees.of(
            Nodes(
                is_leaf=nodes["is_leaf"].astype(bool),
                column=columns[nodes["feature_idx"]],
                threshold=nodes["num_threshold"],
                left=nodes["left"],
                right=nodes["right"],
                value=nodes["value"][:, None],
            )
            for nodes in tables
        )
        return vars(trees) | {"bias": booster._baseline_prediction.ravel()}

    def model_from(self, arrays: Arrays) -> Any:
        trees = Trees.checked(arrays, self.n_inputs, n_outputs=1)
        require(len(trees.roots) % self.n_scores == 0, "roots", "lacks some class's trees")
        return _Loaded(trees, numbers(arrays, "bias", (self.n_scores,)))


def _only(columns: NDArray[np.intp], x: NDArray[np.float32]) -> NDArray[np.float32]:
    return x if len(columns) == x.shape[1] else x.take(columns, axis=1)


@dataclass(frozen=True)
class _Fitted:
    booster: Any
    columns: NDArray[np.intp]
    regresses: bool

    def decision_function(self, x: NDArray[np.float32]) -> Any:
        score = self.booster.predict if self.regresses else self.booster.decision_function
        return score(_only(self.columns, x))

    predict = decision_function


@dataclass(frozen=True)
class _Loaded:
    trees: Trees
    bias: NDArray[np.float64]

    @property
    def arrays(self) -> Arrays:
        return vars(self.trees) | {"bias": self.bias}

    def decision_function(self, x: NDArray[np.float32]) -> NDArray[np.float64]:
        return self.bias + self.trees.sums(x, groups=len(self.bias))

    predict = decision_function
