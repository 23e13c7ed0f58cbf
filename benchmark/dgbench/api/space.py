"""Search spaces: each hyperparameter's default, how it is drawn, and which values make sense."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypedDict, Unpack

from dgbench import names
from dgbench.errors import InputError

Value: TypeAlias = bool | int | float | str
Space: TypeAlias = Mapping[str, "Hyperparameter | Like | Value"]

_TYPE_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


class Limits(TypedDict, total=False):
    """Bounds on what a sweep file may set. They are usually wider than the search range."""

    minimum: float
    maximum: float


class Hyperparameter(ABC):
    """The default sets a hyperparameter's type: `1.0` takes any number, and `1` only whole ones."""

    def __init__(self, default: Value, **limits: Unpack[Limits]) -> None:
        if type(default) not in _TYPE_NAMES:
            raise InputError(f"{default!r} is not a plain bool, int, float or str")
        self.default = default
        self.minimum = limits.get("minimum", -math.inf)
        self.maximum = limits.get("maximum", math.inf)

    @abstractmethod
    def at(self, quantile: float) -> Value:
        """The value drawn when a uniform draw from [0, 1) comes out as `quantile`."""

    def accept(self, value: object) -> Value:
        """Checks a user's value and gives it this type, so that 1 and 1.0 name the same run."""
        kind = type(self.default)
        if kind is bool and isinstance(value, bool):
            return value
        if kind is str and isinstance(value, str):
            return value
        if kind in (int, float) and isinstance(value, int | float) and not isinstance(value, bool):
            if not abs(value) < 1e300:
                raise InputError(f"should be a finite number (got {value})")
            if value < self.minimum:
                raise InputError(f"should be at least {self.minimum:g} (got {value})")
            if value > self.maximum:
                raise InputError(f"should be at most {self.maximum:g} (got {value})")
            if kind is float:
                return float(value) + 0.0  # turns -0.0 into 0.0
            if value == int(value):
                return int(value)
        raise InputError(f"should be {_TYPE_NAMES[kind]} (got {value!r})")


class Fixed(Hyperparameter):
    """Never searched, though a sweep file may set it. A plain value in a space means this."""

    def at(self, quantile: float) -> Value:
        return self.default


class Choice(Hyperparameter):
    """One of `values`, each equally likely."""

    def __init__(
        self, values: Sequence[Value], *, default: Value, **limits: Unpack[Limits]
    ) -> None:
        if not values:
            raise InputError("a choice needs at least one value")
        if type(default) is int and any(isinstance(value, float) for value in values):
            default = float(default)
        super().__init__(default, **limits)
        self.values = [Hyperparameter.accept(self, value) for value in values]

    def at(self, quantile: float) -> Value:
        return self.values[int(quantile * len(self.values))]

    def accept(self, value: object) -> Value:
        value = super().accept(value)
        if isinstance(value, str):
            return names.match(value, {str(v): v for v in [*self.values, self.default]}, "value")
        return value


class Uniform(Hyperparameter):
    """Uniform from `low` to `high`. With `integer`, whole numbers with both ends included."""

    def __init__(
        self,
        low: float,
        high: float,
        *,
        default: float,
        integer: bool = False,
        **limits: Unpack[Limits],
    ) -> None:
        super().__init__(int(default) if integer else float(default), **limits)
        if not -math.inf < low < high < math.inf:
            raise InputError(f"[{low}, {high}] is an impossible range: low must be below high")
        self.low, self.high, self.integer = low, high, integer

    def at(self, quantile: float) -> Value:
        if self.integer:
            low, high = math.ceil(self.low), math.floor(self.high)
            return min(max(math.floor(self._between(low, high + 1, quantile)), low), high)
        # Six digits: exp and log differ in the last bit between machines, and run ids must not.
        value = float(f"{self._between(self.low, self.high, quantile):.6g}")
        return float(min(max(value, self.low), self.high))

    def _between(self, low: float, high: float, quantile: float) -> float:
        return low + quantile * (high - low)


class LogUniform(Uniform):
    """Uniform in the logarithm from `low` to `high`, which are values and not exponents."""

    def __init__(
        self,
        low: float,
        high: float,
        *,
        default: float,
        integer: bool = False,
        **limits: Unpack[Limits],
    ) -> None:
        super().__init__(low, high, default=default, integer=integer, **limits)
        if low <= 0:
            raise InputError(f"[{low}, {high}] is an impossible range: a log scale starts above 0")

    def _between(self, low: float, high: float, quantile: float) -> float:
        return math.exp(super()._between(math.log(low), math.log(high), quantile))


@dataclass(frozen=True)
class Like:
    """Takes the value of another hyperparameter, unless a sweep file sets this one itself.

    With `redraw` it is drawn independently, whenever the other is drawn at random.
    """

    other: str
    redraw: bool = False


#: Hyperparameters of every algorithm. A dataset, a backbone and then the algorithm may each
#: redefine them.
SHARED_SPACE: Mapping[str, Hyperparameter] = {
    "lr": LogUniform(10**-4.5, 10**-2.5, default=1e-3, minimum=0),
    "batch_size": Fixed(64, minimum=1, maximum=2**24),
    "weight_decay": Fixed(0.0, minimum=0),
}
