from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import dgbench as dg
from dgbench_plugins.estimators.columns import sparse_if_mostly_zero
from dgbench_plugins.estimators.saved import Arrays, SavedAsArrays, require
from dgbench_plugins.estimators.trees import Nodes, Trees


def _power(default: float) -> dg.Uniform:
    return dg.Uniform(0.3, 0.9, default=default, minimum=0, maximum=1)


class RandomForest(SavedAsArrays):
    """The mean of deep trees, each grown on a bootstrap sample (Breiman, 2001).

    Paper: Random Forests, Machine Learning 45(1).
    Objective: each split lowers the Gini impurity, or the squared error, as far as one of a random
    few columns can. Of d columns it tries d to the power of `max_features_power`.

    Departures from scikit-learn's `RandomForestClassifier` and `RandomForestRegressor`: the power
    replaces `max_features`, so that one range suits ten columns and ten thousand. Its default is
    theirs: 0.5 for classes, and 1 in regression.
    """

    tasks = ("classification", "regression")
    space = {
        "n_estimators": dg.Fixed(100, minimum=1),
        "min_samples_leaf": dg.LogUniform(1, 30, default=1, integer=True, minimum=1),
        "max_features_power": _power(0.5),
    }

    @classmethod
    def search_space(cls, dataset: dg.Dataset) -> dg.Space:
        if dataset.task == "regression" and cls.space is RandomForest.space:
            return {**cls.space, "max_features_power": _power(1.0)}
        return cls.space

    def fit_model(self, x: NDArray[np.float32], y: NDArray[Any], domain: NDArray[np.int64]) -> Any:
        forest = (RandomForestRegressor if self.task.is_regression else RandomForestClassifier)(
            n_estimators=self.hparams["n_estimators"],
            min_samples_leaf=self.hparams["min_samples_leaf"],
            max_features=int(x.shape[1] ** self.hparams["max_features_power"]),
            n_jobs=self.threads,
            random_state=self.seed,
        )
        forest.fit(sparse_if_mostly_zero(x), y)
        # Threads would add up the trees' answers in an order that varies.
        return forest.set_params(n_jobs=1)

    def model_arrays(self) -> Arrays:
        return vars(
            Trees.of(
                Nodes(
                    is_leaf=tree.children_left < 0,
                    column=tree.feature,
                    threshold=tree.threshold,
                    left=tree.children_left,
                    right=tree.children_right,
                    value=tree.value[:, 0],
                )
                for tree in (each.tree_ for each in self.model.estimators_)
            )
        )

    def model_from(self, arrays: Arrays) -> Any:
        trees = Trees.checked(arrays, self.n_inputs, n_outputs=len(self.present))
        are_shares = trees.values.min() >= 0 and np.allclose(trees.values.sum(axis=1), 1)
        require(self.task.is_regression or are_shares, "values", "should be shares of 1")
        return _Loaded(trees)


@dataclass(frozen=True)
class _Loaded:
    trees: Trees

    @property
    def arrays(self) -> Arrays:
        return vars(self.trees)

    def predict_proba(self, x: NDArray[np.float32]) -> NDArray[np.float64]:
        return self.trees.sums(x) / len(self.trees.roots)

    predict = predict_proba
