from typing import Any

import numpy as np
from numpy.typing import NDArray

import dgbench as dg
from dgbench_plugins.estimators.saved import Arrays, numbers, require


class Constant(dg.Estimator):
    """The same answer for every row: the score to beat before any input has been of use.

    Paper: none. It is scikit-learn's `DummyClassifier` and `DummyRegressor`.
    Objective: the least cross-entropy or squared error that ignores the inputs. It answers with
    the classes' shares of the training rows, or with their mean label.
    Departures: none. It never sees a target's labels, so it can miss that target's commonest class.
    """

    tasks = ("classification", "regression")
    baseline = "constant"

    def fit(self, x: NDArray[np.float32], y: NDArray[Any], domain: NDArray[np.int64]) -> None:
        if self.task.is_regression:
            self.answer = np.array([y.mean(dtype=np.float64)])
        else:
            self.answer = np.bincount(y, minlength=self.task.n_classes) / len(y)

    def predict(self, x: NDArray[np.float32]) -> NDArray[Any]:
        answers = np.tile(self.answer, (len(x), 1))
        return answers[:, 0] if self.task.is_regression else answers

    def to_arrays(self) -> Arrays:
        return {"answer": self.answer}

    def from_arrays(self, arrays: Arrays) -> None:
        self.answer = numbers(arrays, "answer", (self.task.n_classes,))
        are_shares = self.answer.min() >= 0 and np.isclose(self.answer.sum(), 1)
        require(self.task.is_regression or are_shares, "answer", "should be shares of 1")
