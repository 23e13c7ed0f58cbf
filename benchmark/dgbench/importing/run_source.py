"""What differs between a sweep that dgbench trains here, and one that was imported or merged.

The rest of the engine asks `source_of(plan)`, and never looks at `Plan.imported_from`.
"""

import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterable

from dgbench import names
from dgbench.api.metric import Metric, Scores, Sums
from dgbench.api.selection import SelectionRule
from dgbench.caller import flag
from dgbench.errors import InputError
from dgbench.importing import known
from dgbench.planning.datasets import extra_runs
from dgbench.planning.plan import DatasetPlan, Plan
from dgbench.store.results import RECORDED_SUMS

_NO_COUNTS = "record each split's accuracy alone, and no counts, classes, losses or features"
_MOST_NAMED = 8


class RecordedAccuracy(Metric):
    """The accuracy that another tool recorded."""

    needs = RECORDED_SUMS

    def compute(self, sums: Sums) -> Scores:
        accuracy, splits = (sums[name][:, 0] for name in RECORDED_SUMS)
        if (splits != 1).any():
            raise InputError(f"splits cannot be pooled, since imported runs {_NO_COUNTS}")
        return accuracy


class RunSource:
    """Runs that dgbench launches itself. This base class refuses nothing and adds no notes."""

    #: The tool that trained the runs, if it was not dgbench.
    tool: str | None = None
    can_launch = True
    #: The sums that every table reads, besides those of its metrics and rules.
    basic_sums: tuple[str, ...] = ("examples",)
    #: What plans and statuses call a run that has no result.
    word_for_unfinished = "new"
    #: True if runs record their device. Without it, their times cannot be compared.
    records_device = True
    time_per_run = (
        "the median wall-clock time of those that did not diverge. It depends on the drawn batch "
        "size, and on what else the machine was doing. Updates that runs shared count in each."
    )
    #: Sentences to add to the description of the tests, to the verdict, and to a report's
    #: provenance.
    test_notes: tuple[str, ...] = ()
    verdict_notes: tuple[str, ...] = ()
    provenance_notes: tuple[str, ...] = ()

    def require_launchable(self, consequence: str) -> None:
        """Raises InputError, with `consequence`, if dgbench cannot train these runs."""

    def require_counts(self, wanted: str) -> None:
        """Raises InputError if the runs have only accuracies. `wanted` names what needs counts."""

    def require_rule_applies(self, name: str, rule: SelectionRule) -> None:
        """Raises InputError if the rule needs something that no launch can add."""

    def metric_for(self, metric: Metric) -> Metric:
        """Returns a metric that computes `metric` from the sums that these runs have."""
        return metric

    def never_held_out(self, datasets: Iterable[tuple[DatasetPlan, Collection[str]]]) -> list[str]:
        """A note on domains that are not targets, although the user did not leave them out.

        `datasets` pairs each dataset with its targets.
        """
        return []

    def counted_twice(self, datasets: Iterable[DatasetPlan]) -> list[str]:
        """A note on each dataset that a summary counts more than once, unintended by the user."""
        return []

    def import_command(self, with_folders: bool) -> str | None:
        """The command that imports the sweep again. None for a launched sweep."""
        return None


class _Imported(RunSource):
    tool: str
    can_launch = records_device = False
    basic_sums = ()
    word_for_unfinished = "lacking"

    def __init__(self, plan: Plan, tool: str) -> None:
        self._plan, self._name, self.tool = plan, plan.origin.name, tool
        self.time_per_run = (
            f"the median time of the updates, without evaluation. {tool} records no device, so "
            "the times get no ratio."
        )
        self.test_notes = (
            "These runs were not seeded in pairs, and are paired by each trial's split alone.",
        )
        self.verdict_notes = (f"The runs come from {tool}, and were not seeded in pairs.",)
        self.provenance_notes = (f"Imported from {tool}, which trained the runs.",)

    def require_launchable(self, consequence: str) -> None:
        raise InputError(
            f"{self._name} was imported from {self.tool}, so {consequence}. "
            "To train its methods here, name them in a sweep file"
        )

    def require_counts(self, wanted: str) -> None:
        raise InputError(
            f"{wanted} is not available for {self._name}: it was imported from {self.tool}, "
            f"whose runs {_NO_COUNTS}"
        )

    def require_rule_applies(self, name: str, rule: SelectionRule) -> None:
        if rule.needs:
            self.require_counts(f"the rule {name}")
        for dataset in self._plan.datasets if name not in self._plan.rules else ():
            if extra_runs(name, rule, dataset.roles(dataset.targets[0][0].domains)):
                raise InputError(
                    f"the rule {name} needs extra runs, such as ones that hold out a pair of "
                    f"domains, and none were imported into {self._name}"
                )

    def metric_for(self, metric: Metric) -> Metric:
        return RecordedAccuracy()

    def never_held_out(self, datasets: Iterable[tuple[DatasetPlan, Collection[str]]]) -> list[str]:
        # The targets are those that the import found runs for, and some runs may have been lost.
        never = [
            f"{domain} ({dataset.label})"
            for dataset, targets in datasets
            for domain in dataset.domains
            if domain not in targets
        ]
        text = f"Never held out, and so not in the average: {names.listing(never, _MOST_NAMED)}."
        return [text] if never else []

    def counted_twice(self, datasets: Iterable[DatasetPlan]) -> list[str]:
        # An import makes a table for each of a dataset's settings.
        tables = Counter(dataset.components[0].name for dataset in datasets)
        return [
            f"{name} counts {count} times in the average, once for each of its settings; "
            f"{flag('dataset')} chooses among them."
            for name, count in tables.items()
            if count > 1
        ]

    def import_command(self, with_folders: bool) -> str:
        command = self._plan.origin.text
        if with_folders:
            return command
        # The folders are absolute, so only a flag starts with a dash.
        given = [word for word in shlex.split(command) if re.match("--(?!name=)", word)]
        words = ["dgbench", "import", self.tool.casefold(), "DIR", "--name", self._name]
        return shlex.join([*words, *given])


class _Merged(RunSource):
    """dgbench trained its runs, and a sweep file of the user's can add to them. Its own cannot."""

    word_for_unfinished = "lacking"
    provenance_notes = ("Merged from a pack or another store.",)

    def __init__(self, plan: Plan) -> None:
        self._name = plan.origin.name

    def require_launchable(self, consequence: str) -> None:
        raise InputError(
            f"{self._name} was merged from a pack or another store, without its code and data, so "
            f"{consequence}. Launch it from a sweep file or script here; that reuses its results"
        )


def published_domain(dataset: DatasetPlan, domain: str) -> str:
    """DomainBed's name for a domain, such as A for PACS's art_painting. Other names are kept."""

    def plain(name: str) -> str:
        return re.sub(r"[\W_]", "", name.casefold())

    spellings = {plain(dataset.label), plain(dataset.components[0].name)}
    for name, folders in known.FOLDER_NAMES.items():
        if plain(name) in spellings:
            short = dict(zip(map(plain, folders), known.DOMAINS[name], strict=True))
            return short.get(plain(domain), domain)
    return domain


def published_backbone(title: str) -> str:
    return known.PUBLISHED_BACKBONES.get(title, title)


def source_of(plan: Plan) -> RunSource:
    if plan.imported_from:
        return _Imported(plan, plan.imported_from)
    return _Merged(plan) if plan.merged else RunSource()
