"""Finding the domains in which a column is in other units.

An honest shift moves a column's centre. A change of unit moves it by a known factor, far from where
the other domains agree, and changes its spread by that factor too.
"""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import dgbench as dg

_FACTORS = {
    2.2046: "kg and lb",
    2.54: "inches and cm",
    3.281: "metres and feet",
    4.184: "kcal and kJ",
    7.5: "kPa and mmHg",
    10: "cm and mm, or g/dL and g/L",
    12: "years and months",
    18: "mmol/L and mg/dL of glucose",
    38.67: "mmol/L and mg/dL of cholesterol",
    60: "hours and minutes",
    88.4: "mg/dL and µmol/L of creatinine",
    100: "fractions and percents, or m and cm",
    365.25: "years and days",
    1000: "kg and g",
}
#: From °C: the factor and the offset.
_TEMPERATURES = {"°C and °F": (1.8, 32.0), "°C and kelvin": (1.0, 273.15)}
#: From here on, a factor need not be a known one.
_ANY_FACTOR = 6
#: A domain has to lie this many times further out than domains do in the other columns.
_BEYOND_SHIFTS = 5
_LEAST_ROWS, _LEAST_VALUES = 8, 8


class _Profile(NamedTuple):
    """The domains that have enough values: their numbers, medians, robust deviations and sizes."""

    domain: NDArray[Any]
    centre: NDArray[Any]
    spread: NDArray[Any]
    size: NDArray[Any]


class _Apart(NamedTuple):
    """The domains that lie apart, and what is usual in the rest."""

    these: _Profile
    centre: float
    spread: float
    #: The standard deviation of the rest's centres.
    scatter: float

    def fits(self, centre: NDArray[Any] | float, spread: NDArray[Any] | float) -> NDArray[np.bool_]:
        """Whether domains with this centre and spread would pass for one of the rest."""
        error = 1 / np.sqrt(self.these.size)
        leeway = self.spread * (0.75 + 2.5 * error) + 2 * self.scatter
        return np.asarray((abs(centre - self.centre) < leeway) & self.has_spread(spread))

    def has_spread(self, spread: NDArray[Any] | float) -> NDArray[np.bool_]:
        leeway = 1.3 * np.exp(2.5 / np.sqrt(self.these.size))
        return np.asarray((spread < self.spread * leeway) & (spread > self.spread / leeway))


class _Suspect(NamedTuple):
    domains: NDArray[Any]
    #: The first domain's median, and the usual one.
    there: float
    elsewhere: float
    units: str
    #: How far apart the two are, in standard deviations within a domain.
    distance: float


class Units:
    """Judges the columns together: where domains differ much in all of them, one says less."""

    def __init__(self, domains: Sequence[str]) -> None:
        self._domains = domains
        self._suspects: dict[str, _Suspect] = {}
        #: Of the other columns: how the domains' medians scatter, in standard deviations.
        self._shifts: list[float] = []

    def look_at(self, name: str, values: NDArray[Any]) -> None:
        """`values` is [domains, rows], filled up with NaN."""
        each = _profile(values)
        if len(each.domain) < 2:
            return
        if suspect := _temperature(name, each) or _scaled(values):
            self._suspects[name] = suspect
        else:
            self._shifts.append(each.centre.std(ddof=1) / each.spread.mean())

    def found(self) -> Iterator[str]:
        least = _BEYOND_SHIFTS * np.quantile(self._shifts, 0.75) if len(self._shifts) > 2 else 0
        for name, each in self._suspects.items():
            if each.distance > least:
                where = dg.listing((self._domains[i] for i in each.domains), 5)
                units = f", as with {each.units}" if each.units else ""
                yield (
                    f"{name} in {where} (about {_rounded(each.there)}, against "
                    f"{_rounded(each.elsewhere)} elsewhere{units})"
                )


def _temperature(name: str, each: _Profile) -> _Suspect | None:
    if (apart := _apart(each, 0)) is None:
        return None
    _, centre, spread, _ = apart.these
    celsius = np.minimum(centre, apart.centre)
    is_temperature = bool(re.search("temp|°|celsius|fahrenheit", name.casefold()))
    is_likely = is_temperature | ((abs(celsius - 37) < 2) & (apart.spread < 3))
    for units, (factor, offset) in _TEMPERATURES.items():
        fits = apart.fits((centre - offset) / factor, spread / factor)
        fits |= apart.fits(centre * factor + offset, spread * factor)
        if (fits := fits & is_likely).any():
            there = centre[fits][0]
            distance = abs(there - apart.centre) / min(apart.spread, spread[fits][0])
            return _Suspect(apart.these.domain[fits], there, apart.centre, units, distance)
    return None


def _scaled(values: NDArray[Any]) -> _Suspect | None:
    """On a log scale a factor is a shift, which leaves the spread as it is. A 0 has no unit."""
    logs = np.log(abs(np.where(values == 0, np.nan, values)))
    if (apart := _apart(_profile(logs), math.log(1.8))) is None:
        return None
    _, centre, spread, size = apart.these
    distance = abs(centre - apart.centre)
    misfit = abs(distance[:, None] - np.log(list(_FACTORS)))
    error = np.hypot(1.25 * apart.spread / np.sqrt(size), apart.scatter)
    is_known = misfit.min(axis=1) < 0.12 + error
    fits = apart.has_spread(spread) & (is_known | (distance > math.log(_ANY_FACTOR)))
    if not fits.any():
        return None
    first = fits.argmax()
    units = list(_FACTORS.values())[misfit[first].argmin()] if misfit[first].min() < 0.15 else ""
    medians = math.exp(centre[first]), math.exp(apart.centre)
    return _Suspect(apart.these.domain[fits], *medians, units, distance[fits].max() / apart.spread)


def _apart(each: _Profile, least: float) -> _Apart | None:
    """Finds the domains that hardly overlap with the middle one, and are `least` away from it."""
    if len(each.domain) < 2:
        return None
    order = np.argsort(each.centre, kind="stable")
    middle = max(order[(len(order) - 1) // 2], order[len(order) // 2], key=each.size.__getitem__)
    distance = abs(each.centre - each.centre[middle])
    overlap = each.spread[middle] + each.spread
    is_far = distance > np.maximum(least, overlap * (1.1 + 1.5 / np.sqrt(each.size)))
    if not is_far.any():
        return None
    rest = _Profile(*(field[~is_far] for field in each))
    centre, spread = (np.average(field, weights=rest.size) for field in (rest.centre, rest.spread))
    scatter = rest.centre.std(ddof=1) if len(rest.centre) > 1 else 0.0
    is_far &= abs(each.centre - centre) > abs(rest.centre - centre).max() + 3 * scatter
    if not is_far.any():
        return None
    return _Apart(_Profile(*(field[is_far] for field in each)), centre, spread, scatter)


def _profile(values: NDArray[Any]) -> _Profile:
    ordered = np.sort(values, axis=1)
    distinct = 1 + (ordered[:, 1:] > ordered[:, :-1]).sum(axis=1)
    size = (~np.isnan(ordered)).sum(axis=1)
    domain = np.flatnonzero(
        (size >= _LEAST_ROWS) & (distinct >= np.minimum(size / 3, _LEAST_VALUES))
    )
    places = np.multiply.outer([0.1, 0.5, 0.9], size[domain]).astype(int)
    low, centre, high = ordered[domain, places].astype(float)
    each = _Profile(domain, centre, (high - low) / 2.56, size[domain])
    return _Profile(*(field[high > low] for field in each))


def _rounded(value: float) -> str:
    return np.format_float_positional(value, 3, fractional=False, trim="-")
