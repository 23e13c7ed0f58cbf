"""A plugin file of estimators, and of plugins for regression. Most break one promise."""

import numpy as np
import torch
import torch.nn.functional as F

import dgbench as dg
from dgbench_plugins.toolkit.scikit import SklearnEstimator

BOTH = ("classification", "regression")


class _Centroids(dg.Estimator):
    def fit(self, x, y, domain):
        self.seen = np.unique(y)
        self.centres = np.stack([x[y == each].mean(axis=0) for each in self.seen])

    def closeness(self, x):
        weights = 1 / (1 + ((x[:, None] - self.centres) ** 2).sum(axis=2))
        return weights / weights.sum(axis=1, keepdims=True)

    def predict(self, x):
        probabilities = np.zeros((len(x), self.task.n_classes))
        probabilities[:, self.seen] = self.closeness(x)
        return probabilities


class Modelless(SklearnEstimator):
    pass


class ReversesItsClasses(_Centroids):
    def predict(self, x):
        return super().predict(x)[:, ::-1]


class PosesAsAConstant(_Centroids):
    baseline = "constant"


class SeedsItself(_Centroids):
    def fit(self, x, y, domain):
        super().fit(x + np.random.default_rng().normal(0, 0.1, x.shape), y, domain)


class CrashesWhenDeep(_Centroids):
    space = {"deep": False}

    def fit(self, x, y, domain):
        assert not self.hparams["deep"]
        super().fit(x, y, domain)


class ValidatesOnTheLastSource(_Centroids):
    def fit(self, x, y, domain):
        super().fit(x[domain < domain.max()], y[domain < domain.max()], domain)


class PadsItsProbabilities(_Centroids):
    def predict(self, x):
        return np.pad(self.closeness(x), [(0, 0), (0, self.task.n_classes - len(self.seen))])


class CentresItsRows(_Centroids):
    def predict(self, x):
        return super().predict(x - x.mean(axis=0))


class KeepsLearning(_Centroids):
    def predict(self, x):
        self.centres += 0.1 * x.mean(axis=0)
        return super().predict(x)


class SavesTooLittle(_Centroids):
    def to_arrays(self):
        return {"centres": self.centres.round()}

    def from_arrays(self, arrays):
        self.centres, self.seen = arrays["centres"], np.arange(self.task.n_classes)


class ClassifiesNumbers(_Centroids):
    tasks = BOTH


class RefusesEverything(_Centroids):
    @classmethod
    def check(cls, dataset):
        raise dg.InputError("it takes only counts")


class KeepsCrossEntropy(dg.Algorithm):
    tasks = BOTH

    def loss(self, batch):
        return F.cross_entropy(self(batch.x), batch.y)


class CastsItsLabels(dg.Algorithm):
    """With one output, this loss is always 0."""

    tasks = ("regression",)

    def loss(self, batch):
        return F.cross_entropy(self(batch.x), batch.y.long().clamp(0, 0))


class OnlyRegresses(dg.Algorithm):
    tasks = ("regression",)

    def loss(self, batch):
        return self.task.loss(self(batch.x), batch.y)


class AveragesProbabilities(dg.Refinement):
    tasks = BOTH

    def forward(self, x):
        return torch.log_softmax(self.model(x), dim=1)


class _SquaredError(dg.Metric):
    needs = ("examples", "squared_error")
    higher_is_better = percent = False

    def compute(self, sums):
        return sums["squared_error"].sum(axis=-1) / sums["examples"].sum(axis=-1)


class PrefersErrors(_SquaredError):
    higher_is_better = True


class ErrorsInPercent(_SquaredError):
    percent = True


class MixesTasks(_SquaredError):
    needs = ("correct", "squared_error")


class RelativeError(_SquaredError):
    needs = ("examples", "squared_error", "label", "squared_label")

    def compute(self, sums):
        n, errors, labels, squares = (sums[name].sum(axis=-1) for name in self.needs)
        return errors / (squares - labels**2 / n)


class LeastBias(dg.SelectionRule):
    needs = ("error", "examples")

    def scores(self, candidate):
        sums = candidate.main.pooled(candidate.sources, "out")
        return dict(zip(candidate.main.steps, -abs(sums["error"][:, 0]), strict=True))


class Prices(dg.Dataset):
    """Made up."""

    task, domains, classes, input_shape = "regression", ("a", "b"), ("price",), (2,)
    backbone, slope = "mlp", 2.5

    def examples(self, domain, trial):
        x = np.random.default_rng(ord(domain)).normal(size=(20, 2))
        return dg.Examples(x, 7 + self.slope * x[:, 0])


class FixedPrices(Prices):
    slope = 0
