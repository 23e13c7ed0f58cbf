"""The sweep key `hold_out`: which domains each column of the table is scored on, and leaves out."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from dgbench import names
from dgbench.api.dataset import Dataset
from dgbench.errors import InputError
from dgbench.planning.plan import HoldOut

#: By label: the domains that are scored.
Chosen: TypeAlias = Mapping[str, Sequence[str]]


class Column(NamedTuple):
    label: str
    domains: Sequence[str]
    #: Neither trained on nor scored.
    unused: tuple[str, ...] = ()


def columns(
    hold_out: HoldOut, dataset: Dataset, trial: int, chosen: Chosen | None, coarse: Sequence[str]
) -> list[Column]:
    """`chosen` are the sweep's `targets`, if it names any."""
    exact = [domain for domain in dataset.domains if domain not in coarse]
    if hold_out == "all-but-one":
        return _from_each_source(dataset, exact, chosen)
    found = [Column(*target) for target in (chosen or dataset.targets(trial)).items()]
    return _in_time(dataset, exact, found, bool(chosen)) if hold_out == "later" else found


def _in_time(
    dataset: Dataset, exact: Sequence[str], found: Sequence[Column], were_typed: bool
) -> list[Column]:
    order = list(dataset.in_time_order())
    if sorted(order) != sorted(dataset.domains):
        raise InputError("`in_time_order` should give each of its domains once")
    starts = {
        each.label: min(order.index(names.match(d, order, "domain")) for d in each.domains)
        for each in found
    }
    first_source = min(map(order.index, exact))
    too_early = [label for label, start in starts.items() if start <= first_source]
    if too_early and (were_typed or len(too_early) == len(found)):
        raise InputError(f"no domain comes before {too_early[0]}, so it has nothing to train on")
    return [
        each._replace(unused=tuple(sorted({*order[starts[each.label] :]} - {*each.domains})))
        for each in sorted(found, key=lambda each: starts[each.label])
        if each.label not in too_early
    ]


def _from_each_source(
    dataset: Dataset, exact: Sequence[str], chosen: Chosen | None
) -> list[Column]:
    """Without `chosen`, a source's column scores all the other domains as one set."""
    allowed = [domain for domain in exact if domain in (dataset.allowed_targets or exact)]
    found = []
    for label, domains in (chosen or {"": allowed}).items():
        for source in exact:
            scored = [domain for domain in domains if domain != source]
            if scored and not (chosen and source in domains):
                unused = tuple(sorted({*exact} - {source, *scored}))
                found.append(Column(f"{label} from {source}".strip(), scored, unused))
    if not found:
        raise InputError("the targets leave no source domain to train on")
    return found
