import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import LinAlgWarning  # type: ignore[import-untyped]
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge

import dgbench as dg
from dgbench_plugins.estimators.columns import sparse_if_mostly_zero
from dgbench_plugins.estimators.saved import Arrays, SavedAsArrays, numbers


class Linear(SavedAsArrays):
    """Logistic regression, or ridge regression for a numeric label (Hoerl and Kennard, 1970).

    Paper: Ridge Regression: Biased Estimation for Nonorthogonal Problems, Technometrics 12(1).
    Objective: the sum of the training rows' cross-entropies, or of half their squared errors, plus
    |w|² / 2C. The intercept has no penalty.

    Departures from scikit-learn's `LogisticRegression` and `Ridge`: L-BFGS may take up to
    `lbfgs_steps`, where 100 often stop it short. The run logs how many it took, as `iterations`.
    Both models take `C`, so ridge's `alpha` is 1 / C.
    """

    tasks = ("classification", "regression")
    baseline = "linear"
    space = {
        "C": dg.LogUniform(1e-3, 1e2, default=1.0, minimum=1e-12),
        # Not `max_iter`, which a sweep's `[hparams]` would set along with the number of trees.
        "lbfgs_steps": dg.Fixed(1000, minimum=1),
    }

    def fit_model(self, x: NDArray[np.float32], y: NDArray[Any], domain: NDArray[np.int64]) -> Any:
        # Indicators of categories are collinear, which single precision cannot bear.
        inputs, c = sparse_if_mostly_zero(x).astype(np.float64), self.hparams["C"]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.simplefilter("ignore", LinAlgWarning)
            if self.task.is_regression:
                fitted = Ridge(1 / c, copy_X=False, tol=1e-8).fit(inputs, y.astype(np.float64))
            else:
                model = LogisticRegression(C=c, max_iter=self.hparams["lbfgs_steps"])
                fitted = model.fit(inputs, y)
                self.log(iterations=float(fitted.n_iter_.max()))
        return _Affine({"weight": np.atleast_2d(fitted.coef_), "bias": np.ravel(fitted.intercept_)})

    def model_arrays(self) -> Arrays:
        return dict(self.model.arrays)

    def model_from(self, arrays: Arrays) -> Any:
        weight = numbers(arrays, "weight", (self.n_scores, self.n_inputs))
        return _Affine({"weight": weight, "bias": numbers(arrays, "bias", (self.n_scores,))})


@dataclass(frozen=True)
class _Affine:
    arrays: Arrays

    def decision_function(self, x: NDArray[np.float32]) -> NDArray[Any]:
        return np.asarray(x @ self.arrays["weight"].T + self.arrays["bias"])

    predict = decision_function
