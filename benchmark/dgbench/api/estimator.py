"""The base class of methods that are fitted in one call, such as linear models and trees."""

import sys
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

from dgbench.api.algorithm import Algorithm, Setup
from dgbench.api.batch import Batch
from dgbench.errors import InputError

#: Stands for a probability of 0, so that logits, losses and ensembles stay finite.
_LEAST_PROBABILITY = 1e-15


class Estimator(Algorithm):
    """A method with no network, optimizer or steps. Define `space`, `fit` and `predict`.

    A run calls `fit` once, on the rows that a network would train on, after the same
    preprocessing. It is then evaluated and selected like any other run. Its search space is its
    own alone, and its runs do not depend on the sweep's `backbone`, `steps` or `sampler`.
    """

    is_fitted_at_once = True
    #: The simple model that it is, if any. A report says whether anything beats such a row.
    baseline: ClassVar[Literal["constant", "linear"] | None] = None
    #: Large, since a call to a library costs more than its rows do.
    evaluation_batch_size: ClassVar[int] = 2**14

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        #: For the library's `random_state`. It is the same for every candidate in a trial.
        self.seed = int(np.random.randint(2**31 - 1))

    @classmethod
    def check_definition(cls) -> None:
        for name in ("fit", "predict"):
            if getattr(cls, name) is getattr(Estimator, name):
                raise InputError(f"it does not define `{name}`")
        if (cls.to_arrays is Estimator.to_arrays) != (cls.from_arrays is Estimator.from_arrays):
            raise InputError("it should define both `to_arrays` and `from_arrays`, or neither")
        if cls.averaging or cls.warmup or cls.uses_hierarchy:
            raise InputError("an estimator has no averaging, warm-up or coarse rows")
        cls._check_declarations()

    @classmethod
    def can_be_saved(cls) -> bool:
        return cls.to_arrays is not Estimator.to_arrays

    @property
    def threads(self) -> int:
        """The sweep's `threads`, for a library's `n_jobs`. OpenMP and BLAS are held to it."""
        return torch.get_num_threads()

    def fit(self, x: NDArray[np.float32], y: NDArray[Any], domain: NDArray[np.int64]) -> None:
        """`x` is [rows, inputs], and may be changed. `domain` indexes `task.domains`.

        `y` indexes `task.classes`, some of which may have no row. In regression it holds the
        standardised labels.
        """
        raise NotImplementedError

    def predict(self, x: NDArray[np.float32]) -> NDArray[Any]:
        """Probabilities as [rows, classes] or, in regression, standardised values as [rows]."""
        raise NotImplementedError

    def to_arrays(self) -> Mapping[str, NDArray[Any]]:
        """What `fit` learnt, as arrays of numbers. Without this, a model cannot be exported."""
        raise NotImplementedError

    def from_arrays(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        """Takes the place of `fit`. The arrays come from a file, so raise InputError if unsound."""
        raise NotImplementedError

    def configure_optimizers(self) -> Mapping[str, torch.optim.Optimizer]:
        return {}

    def update(self, batch: Batch) -> None:
        with _thread_pools(len(sys.modules)).limit(limits=self.threads):
            self.fit(_matrix(batch.x), batch.y.cpu().numpy(), batch.domain.cpu().numpy())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        with _thread_pools(len(sys.modules)).limit(limits=self.threads):
            predicted = np.asarray(self.predict(_matrix(x)))
        regresses = self.task.is_regression
        expected = (len(x),) if regresses else (len(x), self.task.n_classes)
        if predicted.shape != expected:
            raise ValueError(f"`predict` should return the shape {expected}, not {predicted.shape}")
        if regresses:
            outputs = predicted[:, None]
        elif (predicted < 0).any() or (abs(predicted.sum(axis=1) - 1) > 1e-3).any():
            raise ValueError("`predict` should return probabilities, which add up to 1 in each row")
        else:
            outputs = np.log(np.maximum(predicted, _LEAST_PROBABILITY))
        return torch.tensor(outputs, dtype=torch.float32, device=x.device)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        if self.step and self.can_be_saved():
            for name, array in self.to_arrays().items():
                destination[f"{prefix}fitted.{name}"] = torch.from_numpy(np.array(array, order="C"))

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *more: Any) -> None:
        """The arrays' shapes are known only after a fit, so they cannot be buffers."""
        start = f"{prefix}fitted."
        own = {k.removeprefix(start): v for k, v in state_dict.items() if k.startswith(start)}
        try:
            self.from_arrays({name: value.cpu().numpy() for name, value in own.items()})
        except KeyError as error:
            raise InputError(f"its weights lack the array {error}") from error


@lru_cache(maxsize=1)
def _thread_pools(n_modules: int) -> ThreadpoolController:
    """Finding them takes milliseconds, so they are found again only after an import."""
    return ThreadpoolController()


def _matrix(x: torch.Tensor) -> NDArray[np.float32]:
    return x.flatten(1).float().cpu().numpy()
