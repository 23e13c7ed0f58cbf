"""Writing a sweep's report to a folder."""

import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from dgbench import names
from dgbench.caller import flag
from dgbench.errors import InputError
from dgbench.files import write_atomically
from dgbench.planning.plan import Plan, Run
from dgbench.progress import SILENT, Reporter
from dgbench.report.document import folder, portable
from dgbench.report.document.examples import Detail, ExampleSections
from dgbench.report.plots import charts
from dgbench.report.scores.answers import predictions_reader
from dgbench.report.scores.measures import pools_domains
from dgbench.selection import selector
from dgbench.store import Store
from dgbench.store.results import Result
from dgbench.workflow.leaderboards import read_leaderboards
from dgbench.workflow.pictures import read_pictures
from dgbench.workflow.scores import Query
from dgbench.workflow.sites import read_answers


def write_report(
    plan: Plan,
    store: Store,
    query: Query,
    out: Path,
    plots: Sequence[str] = (),
    force: bool = False,
    reporter: Reporter = SILENT,
    examples: Detail = "auto",
) -> Path:
    """Returns the path of its page. It has all plots, unless `plots` names some."""
    layout, kinds = query.layout(), plots or [*charts.KINDS, folder.SITES]
    score_sets = read_leaderboards(
        plan,
        store,
        query,
        reporter,
        to_compare=True,
        keep_scored_runs=any(kind in charts.NEEDING_SCORED_RUNS for kind in kinds),
        launch_command=portable.launch_command,
    )
    by_domain = []
    if pooled := [each.dataset for each in score_sets if pools_domains(each.rows[0].dataset)]:
        divided = replace(query, per_domain=True, reported=())
        by_domain = read_leaderboards(
            plan, store, divided, SILENT, launch_command=portable.launch_command
        )
        by_domain = [each for each in by_domain if each.dataset in pooled]
    readers = {each.dataset: selector.reader(store, each.measure.criteria) for each in score_sets}

    def read(run: Run) -> Result | selector.Gap:
        return readers[run.dataset.label](run)

    plans = query.sweeps(plan)
    sweeps = [each.origin.name for each in plans]
    command = shlex.join(["dgbench", "report", *sweeps, *_flags(query, out, plots, examples)])
    pictures = partial(read_pictures, query.plugins, reporter)
    draws_examples = examples == "all" or not plots
    sections = ExampleSections(
        examples, predictions_reader(store), pictures if draws_examples else None
    )
    try:
        out.mkdir(parents=True, exist_ok=True)  # before the slow part
        _refuse_overwriting(out, folder.TEXTS, force)
        answers = read_answers(score_sets, store, query)
        made = folder.files(
            plans, score_sets, layout, read, kinds, command, sections, by_domain, answers
        )
        _refuse_overwriting(out, made, force)
        stale = [path for path in folder.pictures_in(out) if path not in made]
        for path, content in made.items():
            write_atomically(out / path, content)
        for path in filter(folder.shows_data, stale):  # or they would be shared with the folder
            (out / path).unlink()
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}") from error
    if stale := [path for path in stale if not folder.shows_data(path)]:
        reporter.warn(
            f"left from an earlier report, and not in this one: {names.listing(stale, 3)}"
        )
    members = (member for each in score_sets for member in each.joint.members or [each])
    if any(row.gaps for each in members for row in each.rows):
        reporter.warn("some runs are lacking, so the report has holes; its Coverage counts them")
    return out / folder.PAGE


def _refuse_overwriting(out: Path, paths: Collection[str], force: bool) -> None:
    if not force and (others := folder.not_ours(out, paths)):
        raise InputError(
            f"{out} already has {names.listing(others)}, from no earlier report. Choose another "
            f"folder, or add {flag('force', True)} to overwrite"
        )


def _flags(query: Query, out: Path, plots: Sequence[str], examples: Detail) -> Iterator[str]:
    """Those that make this report again. They name no folder of this machine."""
    given: dict[str, Sequence[object]] = {
        "out": [out],
        "plot": plots,
        "examples": [examples] * (examples != "auto"),
        "rule": query.rules,
        "metric": [query.metric],
        "dataset": query.datasets,
        "target": query.targets,
        "algorithm": query.algorithms,
        "trials": [query.trials],
        "candidates": [query.candidates],
        "plugin": [each for each in query.plugins if isinstance(each, Path)],
        "reported": [Path(each) for each in query.reported],
        "baseline": [query.baseline],
        "detect": [query.detect],
        "order": [query.order],
        "digits": [query.digits],
        "bold": [query.bold],
        "notes": [query.notes],
    }
    for name, values in given.items():
        for value in (each for each in values if each is not None):
            yield f"--{name}"
            yield portable.short_path(value) if isinstance(value, Path) else str(value)
