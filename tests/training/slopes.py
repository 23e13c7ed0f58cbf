"""A plugin file with a small regression, and methods for it."""

import numpy as np
import torch.nn.functional as F

import dgbench as dg
from dgbench_plugins.algorithms.erm import ERM


class Slopes(dg.Dataset):
    """A price that is linear in two inputs, in four years."""

    class Options(dg.Options):
        unit: float = 1.0
        offset: float = 0.0
        #: Domains whose labels and inputs are replaced by noise.
        scramble: list[str] = []

    task = "regression"
    domains = ("2001", "2002", "2003", "2004")
    classes = ("price",)
    input_shape = (2,)
    backbone = "mlp"
    steps = 30
    eval_every = 10
    space = {"batch_size": 16, "lr": dg.LogUniform(1e-3, 1e-2, default=3e-3)}

    def examples(self, domain, trial):
        generator = np.random.default_rng(int(domain))
        x = generator.normal(size=(50, 2))
        y = x @ [3, -2] + 0.3 * generator.normal(size=50) + 0.5 * self.domains.index(domain)
        if domain in self.options.scramble:
            x, y = 9 * generator.normal(size=x.shape), 1000 * generator.normal(size=50)
        return dg.Examples(x, y * self.options.unit + self.options.offset)

    def fit_preprocessing(self, x):
        return dg.Scaling.standardizing(x)


class Heir(ERM):
    def loss(self, batch):
        return F.cross_entropy(self(batch.x), batch.y)


class Renamed(ERM):
    space = {"unused": 1}


class LeastSquares(dg.Estimator):
    tasks = ("regression",)
    space = {"ridge": dg.LogUniform(1, 100, default=0.0)}

    def fit(self, x, y, domain):
        x = np.c_[x, np.ones(len(x))]
        self.weights = np.linalg.solve(x.T @ x + self.hparams["ridge"] * np.eye(3), x.T @ y)

    def predict(self, x):
        return np.c_[x, np.ones(len(x))] @ self.weights


class Saved(LeastSquares):
    tasks = ("regression",)

    def to_arrays(self):
        return {"weights": self.weights}

    def from_arrays(self, arrays):
        self.weights = arrays["weights"]
