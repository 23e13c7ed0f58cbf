"""Any model with scikit-learn's interface, as a row of a sweep."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax  # type: ignore[import-untyped]

import dgbench as dg


class SklearnEstimator(dg.Estimator):
    """Define `fit_model`, and a `space` if the model has hyperparameters to search.

    class Neighbours(SklearnEstimator):
        space = {"k": dg.LogUniform(1, 100, default=5, integer=True, minimum=1)}

        def fit_model(self, x, y, domain):
            return KNeighborsClassifier(self.hparams["k"]).fit(x, y)

    Probabilities come from `predict_proba`. Without that they are the softmax of
    `decision_function`, which ranks rows as the model does but is not calibrated. With neither,
    the class that `predict` names gets all of it.
    """

    #: What `fit_model` returned. It is None if the training rows are all of one class.
    model: Any
    #: The classes that have a training row. The others get a probability of 0.
    present: NDArray[np.int64]

    @classmethod
    def check_definition(cls) -> None:
        if cls.fit_model is SklearnEstimator.fit_model:
            raise dg.InputError("it does not define `fit_model(self, x, y, domain)`")
        super().check_definition()

    def fit_model(self, x: NDArray[np.float32], y: NDArray[Any], domain: NDArray[np.int64]) -> Any:
        """Returns the fitted model. The classes in `y` are two or more, numbered with no gap."""
        raise NotImplementedError

    def fit(self, x: NDArray[np.float32], y: NDArray[Any], domain: NDArray[np.int64]) -> None:
        if self.task.is_regression:
            self.present = np.zeros(1, np.int64)
        else:
            self.present = np.flatnonzero(np.bincount(y))
            y = np.searchsorted(self.present, y)
        self.model = None
        if not self.has_one_answer:
            self.model = self.fit_model(x, y, domain)
            if not hasattr(self.model, "predict"):
                raise TypeError(f"`fit_model` should return the fitted model, not {self.model!r}")

    @property
    def has_one_answer(self) -> bool:
        return len(self.present) == 1 and not self.task.is_regression

    def predict(self, x: NDArray[np.float32]) -> NDArray[Any]:
        if self.task.is_regression:
            return np.reshape(self.model.predict(x), len(x))
        probabilities = np.zeros((len(x), self.task.n_classes))
        probabilities[:, self.present] = 1 if self.has_one_answer else self._probabilities(x)
        return probabilities

    def _probabilities(self, x: NDArray[np.float32]) -> Any:
        if hasattr(self.model, "predict_proba"):
            return self.model.predict_proba(x)
        if hasattr(self.model, "decision_function"):
            return probabilities_of(self.model.decision_function(x))
        answers = np.asarray(self.model.predict(x)).reshape(len(x), 1)
        chosen = answers == np.arange(len(self.present))
        if not chosen.any(axis=1).all():
            raise ValueError("the model's answers are not classes; is it a regressor?")
        return chosen


def probabilities_of(scores: NDArray[Any]) -> NDArray[np.float64]:
    """From a score for each class or, for two classes, the second one's log odds alone."""
    scores = np.asarray(scores, np.float64).reshape(len(scores), -1)
    if scores.shape[1] == 1:
        scores = np.hstack([np.zeros_like(scores), scores])
    return np.asarray(softmax(scores, axis=1))
