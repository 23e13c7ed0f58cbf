"""Checks published figures against a sweep's datasets, and puts them in the sweep's terms."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from dgbench import names
from dgbench.errors import InputError
from dgbench.importing.run_source import published_domain
from dgbench.planning.plan import DatasetPlan
from dgbench.progress import Reporter
from dgbench.report.joining.protocol import loosely
from dgbench.report.reported.published import AVERAGE, Published
from dgbench.report.reported.sources import bundled_tables
from dgbench.report.scores.joint import Figure
from dgbench.report.scores.measures import Measure


def matched(
    source: str,
    lines: Sequence[Published],
    datasets: Sequence[DatasetPlan],
    measure: Measure,
    reporter: Reporter,
) -> list[Published]:
    """The lines on these datasets and in this metric.

    Each has its dataset's label, and its figures by target or domain, in the metric's own units.
    """
    if not (lines := [line for line in lines if line.figures]):
        raise InputError(f"{source} has no figures")
    labels = list(dict.fromkeys(dataset.label for dataset in datasets))
    if len(labels) > 1 and (unplaced := [line for line in lines if not line.dataset]):
        problem = f"{unplaced[0].place} has no dataset; name one of {names.listing(labels)}"
        raise InputError(f"{source}: {problem}")
    named = [(_name_in(lines, dataset), dataset) for dataset in datasets]
    placed = [(e, [d for name, d in named if loosely(e.dataset) in ("", name)]) for e in lines]
    others = dict.fromkeys(line.dataset for line, on in placed if not on)
    if not any(on for _, on in placed):
        raise InputError(
            f"{source} has figures for {names.listing(others)}, and none for "
            f"{names.listing(labels)}"
        )
    if others and not names.find(source, bundled_tables()):
        reporter.warn(
            f"{source}: no sweep has {names.listing(others)}, so those lines are not used"
        )
    metrics = dict.fromkeys(line.metric for line, on in placed if on)
    found = [
        replace(line, dataset=dataset.label, figures=_by_target(source, line, dataset))
        for line, on in placed
        for dataset in on
        if loosely(line.metric) == loosely(measure.name)
    ]
    if not found:
        raise InputError(f"{source} gives {names.listing(metrics)}, and not {measure.name}")
    return _joined(source, _in_fractions(source, found, reporter) if measure.percent else found)


def refuse_repeats(lines: Sequence[Published]) -> None:
    """Takes what `matched` returned for all sources."""
    for (dataset, citation, algorithm, _), count in Counter(map(_row, lines)).items():
        if count > 1:
            raise InputError(f"two sources give {algorithm} on {dataset}, citing {citation}")


def _row(line: Published) -> tuple[str, str, str, str]:
    return line.dataset, line.citation, line.algorithm, loosely(line.rule)


def _name_in(lines: Sequence[Published], dataset: DatasetPlan) -> str:
    """Its label or, if no line has that, the dataset that it is a variant of."""
    label = loosely(dataset.label)
    is_named = any(loosely(line.dataset) == label for line in lines)
    return label if is_named else loosely(dataset.components[0].name)


def _by_target(source: str, line: Published, dataset: DatasetPlan) -> dict[str, Figure]:
    own = [*(target.label for target in dataset.targets[0]), *dataset.domains]
    known = {loosely(published_domain(dataset, name)): name for name in own[::-1]}
    found = {}
    for typed, figure in line.figures.items():
        name = known.get(loosely(published_domain(dataset, typed)))
        name = typed if typed in (AVERAGE, *own) else name
        if name is None:
            problem = names.unknown(typed, [*own, AVERAGE], f"domain of {dataset.label}")
            raise InputError(f"{source}: {line.place}: {problem}")
        if name in found:
            raise InputError(f"{source}: {line.place} has two figures for {name}")
        found[name] = figure
    return found


def _in_fractions(source: str, lines: Sequence[Published], reporter: Reporter) -> list[Published]:
    """Papers give percentages. An accuracy of 1% or less in every cell can only be a fraction."""
    largest, line = max(
        ((abs(figure.mean), line) for line in lines for figure in line.figures.values()),
        key=lambda each: each[0],
    )
    if largest > 100:
        raise InputError(f"{source}: {line.place}: {largest:g} is over 100%")
    if largest <= 1 and loosely(line.metric) == "accuracy":
        reporter.warn(f"{source}: no figure is over 1, so they are read as fractions of 1")
        return list(lines)
    if largest <= 1:
        reporter.warn(f"{source}: no figure is over 1, but they are read as percentages")
    return [
        replace(e, figures={k: Figure(*map(_hundredth, f)) for k, f in e.figures.items()})
        for e in lines
    ]


def _hundredth(value: float) -> float:
    """93.1 gives 0.931, and not 0.9309999999999999."""
    return float(f"{value / 100:.15g}")


def _joined(source: str, lines: Sequence[Published]) -> list[Published]:
    """Makes one of the lines that give different targets of the same row."""
    found: dict[tuple[str, ...], Published] = {}
    for line in lines:
        key = _row(line)
        if first := found.get(key):
            both = f"{source}: {first.place} and {line.place} both give {line.algorithm}"
            if twice := [name for name in line.figures if name in first.figures]:
                raise InputError(f"{both} on {twice[0]}; give each row a name of its own")
            if line.protocol and line.protocol != first.protocol:
                raise InputError(f"{both}, with different protocols")
            line = replace(first, figures={**first.figures, **line.figures})
        found[key] = line
    return list(found.values())
