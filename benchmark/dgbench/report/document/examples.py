"""A report's account of where two algorithms differ, and how much of the data it may show.

Reports get passed on, so unless asked it shows no file name and no picture of a user's own data.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from dgbench import names
from dgbench.planning.plan import DatasetPlan, Plan
from dgbench.registry import Registry
from dgbench.report.document.markup import Heading, Part
from dgbench.report.document.portable import without_folders
from dgbench.report.layout import Table
from dgbench.report.plots import example_plots
from dgbench.report.plots.example_plots import Pixels
from dgbench.report.plots.figures import Block, short
from dgbench.report.scores.answers import NoAnswersError, ReadPredictions
from dgbench.report.scores.notes import Note
from dgbench.report.statistics.disagreement import (
    MOST_PAIRS,
    Disagreement,
    Example,
    disagreement,
    pairs_of,
)
from dgbench.report.statistics.standings import Standings

#: "auto" is "all" for a built-in benchmark, and "rows" for any other data.
Detail: TypeAlias = Literal["auto", "all", "rows", "counts", "none"]
#: Gives the pictures of examples of trial 0, or None if they are not images.
ReadPictures: TypeAlias = Callable[[Plan, DatasetPlan, Sequence[Example]], list[Pixels] | None]

_MOST_TARGETS, _LONGEST_NAME = 30, 80


class NoPicturesError(Exception):
    """Its text is a clause that says why, and names no path."""


@dataclass(frozen=True)
class ExampleSections:
    detail: Detail
    predictions: ReadPredictions
    #: None leaves the pictures out.
    pictures: ReadPictures | None

    def of(self, standings: Standings) -> Iterator[Part | Block]:
        pairs = pairs_of(standings) if self.detail != "none" else []
        for pair in pairs[:MOST_PAIRS]:
            subject = f"where {standings.marked(pair[0])} and {standings.marked(pair[1])} differ"
            try:
                found = disagreement(standings, pair, self.predictions)
            except NoAnswersError as error:
                yield f"There are no examples of {subject}: {error}."
                continue
            yield Heading(3, f"W{subject[1:]}")
            yield _counts_table(standings, found)
            if self.detail != "counts" and any(found.examples):
                yield from self._examples(standings, subject, found)
        if left := len(pairs[MOST_PAIRS:]):
            yield f"Examples are left out for {names.count(left, 'further declared pair')}."

    def _examples(
        self, standings: Standings, subject: str, found: Disagreement
    ) -> Iterator[Part | Block]:
        dataset = standings.rows[found.pair[0]].dataset
        is_benchmark = _is_read_by_built_in(dataset) and "path" not in dataset.options
        shows_all = self.detail == "all" or (self.detail == "auto" and is_benchmark)
        yield _examples_table(dataset, found, shows_all)
        if not (shows_all and self.pictures):
            return
        every = [*found.examples[0], *found.examples[1]]
        try:
            pixels = self.pictures(standings.measure.plan, dataset, every)
        except NoPicturesError as error:
            yield f"Any pictures of these examples are left out, since {error}."
            return
        if pixels:
            yield example_plots.sheet(standings, subject, _captioned(dataset, found, pixels))


def _is_read_by_built_in(dataset: DatasetPlan) -> bool:
    is_outside = any(each.role == "dataset" for each in dataset.algorithms[0].code or ())
    return not is_outside and Registry.of_built_ins().has("dataset", dataset.components[0].name)


def _counts_table(standings: Standings, found: Disagreement) -> Table:
    counts, total = found.counts, np.sum(list(found.counts.values()), axis=0)
    shown = counts if len(counts) <= _MOST_TARGETS else {}
    labels = names.apart_from(["All"], list(shown), "target")
    rows = [*zip(labels, shown.values(), strict=True), *[("All", total)] * (len(counts) > 1)]
    header = ["Target", "Both right", *(f"Only {each}" for each in found.pair), "Both wrong"]
    trials = names.count(standings.measure.plan.trials, "trial")
    return Table(
        f"How many target examples the selected models get right, added up over {trials}.",
        header,
        [[label, *(f"{count:,}" for count in each)] for label, each in rows],
        [Note("These counts are no test: two trainings of one algorithm disagree too.")],
    )


def _examples_table(dataset: DatasetPlan, found: Disagreement, shows_all: bool) -> Table:
    every, answers = [*found.examples[0], *found.examples[1]], [*dataset.classes, "no answer"]
    # A plugin's numbers may be those of patients, and a built-in's are rows.
    is_named = shows_all or (
        _is_read_by_built_in(dataset) and all(isinstance(each.name, int) for each in every)
    )
    body = [
        [
            str(number),
            each.domain,
            _shown(each.name if is_named else each.position),
            *(answers[i] for i in (each.label, *each.predictions)),
        ]
        for number, each in enumerate(every, 1)
    ]
    own = ["No.", "Domain", "Example" if is_named else "Position", "Class"]
    notes = [Note("In each domain, the two differ most on these in the class's probability.")]
    if not is_named or all(each.name == each.position for each in every):
        notes.append(Note("An example's number is its position in its domain, counted from 0."))
    elif "path" in dataset.options and isinstance(every[0].name, int):
        notes.append(Note("An example's number is its row in the data's file."))
    if not shows_all:
        notes.append(
            Note("Any file names and pictures are left out. To add them:", "--examples all")
        )
    return Table(
        "The clearest examples of trial 0 that only one gets right. The right answer is in bold.",
        [*own, *names.apart_from(own, found.pair, "algorithm")],
        body,
        notes,
        bold=frozenset((i, len(own) + (i >= len(found.examples[0]))) for i in range(len(body))),
        name_columns=len(own) + 2,
    )


def _shown(name: str | int) -> str:
    """A plugin may name its examples by their whole paths."""
    return short(without_folders(f"={name}")[1:], _LONGEST_NAME)


def _captioned(
    dataset: DatasetPlan, found: Disagreement, pixels: Sequence[Pixels]
) -> list[tuple[str, list[tuple[Pixels, str]]]]:
    answers = [short(name, 12) for name in (*dataset.classes, "no answer")]
    numbered, rows = enumerate(pixels, 1), []
    for side, examples in enumerate(found.examples):
        pictures = [
            (picture, f"No. {n}: {answers[each.label]}\nnot {answers[each.predictions[1 - side]]}")
            for each, (n, picture) in zip(examples, numbered, strict=False)
        ]
        if pictures:
            rows.append((f"Only {short(found.pair[side], 60)} is right", pictures))
    return rows
