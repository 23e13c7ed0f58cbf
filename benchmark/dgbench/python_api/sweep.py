"""A launched sweep in Python: its DataFrames, tables, plots, report and models."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeAlias, Unpack

import pandas as pd
import pydantic
from typing_extensions import TypedDict

from dgbench.errors import InputError
from dgbench.planning.plan import KeptKind, Plan
from dgbench.progress import Reporter
from dgbench.python_api import calls
from dgbench.python_api.calls import Device, Names, PathLike, Plugins, Positive
from dgbench.python_api.frames import Frames, curves_frame
from dgbench.report.layout import Bold, Notes, Order
from dgbench.report.tables.declared_table import declared_frame
from dgbench.selection.criteria import Criteria, load_criteria
from dgbench.store import Store
from dgbench.workflow import curves, logs, lookup, status
from dgbench.workflow.declared import read_declared
from dgbench.workflow.predictions import read_predictions
from dgbench.workflow.scores import Query
from dgbench.workflow.sites import sites_frame
from dgbench.workflow.table import TableStyle, confusion_matrix, make_table
from dgbench.workflow.tensorboard import write_tensorboard

if TYPE_CHECKING:
    from matplotlib.figure import Figure
else:
    Figure = Any  # matplotlib is slow to import

Shown: TypeAlias = Literal[
    "declared", "scores", "summary", "differences", "choices", "cost", "confusion", "sites"
]
PlotKind: TypeAlias = Literal[
    "differences", "heatmap", "curves", "validation", "candidates", "confusion"
]
ReportPlot: TypeAlias = Literal[PlotKind, "sites"]
Pair: TypeAlias = tuple[str | type, str | type]
Sweeps: TypeAlias = PathLike | Frames | Sequence[PathLike | Frames]
Reported: TypeAlias = PathLike | Sequence[PathLike]

#: The keywords that take several values, with their fields of a `Query`.
_REPEATABLE = {
    "rule": "rules",
    "dataset": "datasets",
    "target": "targets",
    "algorithm": "algorithms",
    "classes": "classes",
}


class Part(TypedDict, total=False):
    """The keywords that choose some of a sweep's runs, and a metric."""

    metric: str | None
    dataset: Names
    target: Names
    algorithm: Names
    trials: Positive | None
    candidates: Positive | None


class Scope(Part, total=False):
    """Those that choose which scores a table, a plot or a report has."""

    rule: Names
    baseline: str | type | None
    order: Order | None
    digits: Annotated[int, pydantic.Field(ge=0, le=10)] | None
    detect: Annotated[float, pydantic.Field(ge=1e-9, allow_inf_nan=False)] | None


class Breakdown(Scope, total=False):
    """Those of a table or a plot, which can also divide the scores or report something else."""

    classes: str | Sequence[str]
    per_class: bool
    by: str | None
    probe: bool
    rule_score: bool


@calls.checked
def read_sweep(
    name: PathLike,
    store: PathLike | None = None,
    *,
    rules: Names = (),
    metric: str | None = None,
    plugins: Plugins = (),
) -> "SweepFrames":
    """A launched or imported sweep.

    `name` is the sweep's name or its file. `store` defaults to DGBENCH_STORE, or else to
    results/store, and `rules` to the sweep's own. `plugins` are files or classes with further rules
    or metrics. Without `metric`, DataFrames and CSVs hold accuracy (in regression, rmse), while
    tables, plots and reports show the sweep's `select_metric`. Raises InputError for a name, rule
    or metric that is unknown or does not apply.
    """
    opened = lookup.open_store(store)
    with calls.reporting() as reporter:
        plan = lookup.launched_plan(os.fspath(name), opened, reporter)
    query = Query(
        rules=calls.names_of(rules),
        metric=metric,
        plugins=calls.plugins_of(plugins),
    )
    sweep = SweepFrames(plan, opened, query)
    is_other_metric = metric not in (None, plan.default_metric)
    # A sweep whose rule is in a pickle can still be followed and cancelled without that rule.
    if not (plan.origin.python and plan.origin.python.pickled) or rules or is_other_metric:
        _ = sweep._criteria
    return sweep


class TableText(str):
    """A table's text. Jupyter renders it, if it is markdown or HTML."""

    _format: str

    def __new__(cls, text: str, text_format: str = "") -> Self:
        self = super().__new__(cls, text)
        self._format = text_format
        return self

    def _repr_markdown_(self) -> str | None:
        return str(self) if self._format == "markdown" else None

    def _repr_html_(self) -> str | None:
        # Without these classes, Jupyter would typeset what stands between two dollar signs.
        text = f'<div class="tex2jax_ignore mathjax_ignore">\n{self}</div>'
        return text if self._format == "html" else None

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


class SweepFrames(Frames):
    """A launched sweep, from `launch_sweep` or `read_sweep`.

    Its DataFrames are `scores`, `selections`, `evaluations`, `runs` and `declared`. Each method
    does what the command of the same name does, and takes that command's flags as keywords.
    """

    def __init__(self, plan: Plan, store: Store, query: Query) -> None:
        super().__init__(plan, store)
        self._query = query
        self.name = plan.origin.name

    def __repr__(self) -> str:
        return f"<sweep {self.name}: .table(), .scores, .selections, .evaluations, .runs>"

    def _repr_html_(self) -> str | None:
        return self.table(format="html")._repr_html_()

    @cached_property
    def _criteria(self) -> Criteria:
        query = self._query
        return load_criteria(self._plan, query.rules, query.metric, query.plugins)

    @cached_property
    def declared(self) -> pd.DataFrame:
        """The verdict, difference and interval of each declared comparison."""
        tests = read_declared(self._plan, self._store, self._query) if self._plan.declared else []
        return declared_frame(tests)

    @calls.checked
    def predictions(
        self, run: str, step: int | None = None, *, logits: bool = False
    ) -> pd.DataFrame:
        """A line for each example that a run evaluated, from its kept predictions.

        `run` is an id from `runs` or `selections`, or its start. By default, `step` is the one that
        the sweep's rule selects in this run. `logits` adds a column `logit_CLASS` for each class.
        """
        return read_predictions(self._plan, self._store, run, step, logits, self._query.plugins)

    @calls.checked
    def table(
        self,
        format: Literal["markdown", "latex", "html", "csv"] = "markdown",
        *,
        others: Sweeps = (),
        reported: Reported = (),
        show: Shown | Sequence[Shown] = (),
        gain: Pair | Sequence[Pair] = (),
        across: Literal["algorithms", "rules"] | None = None,
        standalone: bool = False,
        caption: str | None = None,
        label: str | None = None,
        per_domain: bool = False,
        bold: Bold | None = None,
        notes: Notes | None = None,
        **scores: Unpack[Breakdown],
    ) -> TableText:
        """The leaderboard, as a string. It reads the store again each time."""
        pairs: Any = [gain] if gain and isinstance(gain[0], str | type) else gain
        style = TableStyle(
            format=format,
            show=calls.names_of(show),
            gains=[(first, second) for first, second in map(calls.names_of, pairs)],
            across=across,
            standalone=standalone,
            caption=caption,
            label=label,
        )
        query = replace(self._asking(scores), per_domain=per_domain, bold=bold, notes=notes)
        with calls.reporting() as reporter:
            query = self._beside(query, others, reported, reporter)
            text = make_table(self._plan, self._store, query, style, reporter)
        return TableText(text, format)

    @calls.checked
    def plot(
        self,
        kind: PlotKind | None = None,
        *,
        log: str | None = None,
        out: PathLike | None = None,
        **scores: Unpack[Breakdown],
    ) -> Figure:
        """A matplotlib figure, which Jupyter shows. With `out` it is saved too."""
        from dgbench.workflow.plot import check_file_name, make_plot

        if out:
            check_file_name(Path(out))
        with calls.reporting() as reporter:
            made = make_plot(self._plan, self._store, self._asking(scores), kind, log, reporter)
        if out:
            made.save(Path(out))
        # Jupyter knows how to show a figure only once pyplot has been used.
        vars(made.figure)["_repr_png_"] = made.png
        return made.figure

    @calls.checked
    def report(
        self,
        out: PathLike,
        *,
        others: Sweeps = (),
        reported: Reported = (),
        plot: ReportPlot | Literal["none"] | Sequence[ReportPlot] = (),
        examples: Literal["auto", "all", "rows", "counts", "none"] = "auto",
        data_dir: PathLike | None = None,
        force: bool = False,
        bold: Bold | None = None,
        notes: Notes | None = None,
        **scores: Unpack[Scope],
    ) -> Path:
        """Writes the verdict, tables and plots in the folder `out`. Returns the page's path."""
        from dgbench.workflow.report import write_report

        query, kinds = replace(self._asking(scores), bold=bold, notes=notes), calls.names_of(plot)
        plan = self._plan.with_data_dir(calls.folder_of(data_dir, "DGBENCH_DATA"))
        with calls.reporting() as reporter:
            query = self._beside(query, others, reported, reporter)
            return write_report(
                plan, self._store, query, Path(out), kinds, force, reporter, examples
            )

    @calls.checked
    def confusion(self, *, rule: Names = (), **part: Unpack[Part]) -> pd.DataFrame:
        """How many target examples of each class (row) were predicted as each class (column).

        They are those of one algorithm's selected models, added up over targets and trials.
        """
        query = self._asking(part)
        query = replace(query, rules=calls.names_of(rule) or query.rules)
        with calls.reporting() as reporter:
            return confusion_matrix(self._plan, self._store, query, reporter)

    @calls.checked
    def sites(self, *, others: Sweeps = (), rule: Names = (), **part: Unpack[Part]) -> pd.DataFrame:
        """A line for each held-out site, and two for a new one, as in a report's sites.csv.

        They describe the row that is best within the sources, unless `algorithm` names one.
        `attrs["answer"]` has each dataset's answer in words.
        """
        query = self._asking(part)
        query = replace(query, rules=calls.names_of(rule) or query.rules)
        with calls.reporting() as reporter:
            query = self._beside(query, others, (), reporter)
            return sites_frame(self._plan, self._store, query, reporter)

    @calls.checked
    def export(
        self,
        out: PathLike | None = None,
        *,
        final: bool = False,
        run: str | None = None,
        step: Positive | None = None,
        dataset: str | None = None,
        target: Names = (),
        algorithm: Names = (),
        trial: Annotated[int, pydantic.Field(ge=0)] | None = None,
        rule: str | None = None,
        trials: Positive | None = None,
        candidates: Positive | None = None,
        force: bool = False,
        device: Device = "auto",
        data_dir: PathLike | None = None,
    ) -> Path:
        """Saves the selected model, or that of `run`. Returns the file, for `load_model`."""
        from dgbench.workflow.export import ModelQuery, export_model

        query = ModelQuery(
            final=final,
            run=run,
            step=step,
            dataset=dataset,
            targets=calls.names_of(target),
            algorithms=calls.names_of(algorithm),
            trial=trial,
            rule=rule,
            trials=trials,
            candidates=candidates,
        )
        plan = self._plan.with_data_dir(calls.folder_of(data_dir, "DGBENCH_DATA"))
        file = Path(out) if out else None
        with calls.reporting() as reporter:
            return export_model(plan, self._store, query, file, force, device, reporter)

    @calls.checked
    def pack(
        self, out: PathLike, *, force: bool = False, kept: KeptKind | Sequence[KeptKind] = ()
    ) -> Path:
        """Writes the plan and results to one file without local paths, for `merge_store`."""
        from dgbench.workflow.sharing import pack_sweep

        with calls.reporting() as reporter:
            return pack_sweep(
                self._plan, self._store, Path(out), force, reporter, calls.names_of(kept)
            ).file

    def status(self) -> dict[str, Any]:
        """How many runs are done, running, pending and failed now, and why they failed."""
        return status.sweep_status(self._plan, self._store).as_dict()

    @calls.checked
    def logs(self, run: str | None = None, *, workers: bool = False) -> TableText:
        """The failed runs' tracebacks or, if none failed, the last launch's output."""
        with calls.reporting() as reporter:
            texts = logs.sweep_logs(self._plan, self._store, run, workers, reporter)
            return TableText("\n".join(texts))

    @calls.checked
    def curves(self, run: str | None = None, *, per_domain: bool = False) -> pd.DataFrame:
        """The losses and source validation of one run or all, finished or not, as they are now."""
        plan, query = self._plan, self._query
        with calls.reporting() as reporter:
            wanted = curves.wanted_curves(
                plan, query.metric, query.plugins, per_domain, reporter=reporter
            )
        runs = [lookup.run_with_id(plan, run)] if run else self._runs()
        return curves_frame(curves.follow(runs, self._store, wanted))

    @calls.checked
    def tensorboard(
        self,
        out: PathLike | None = None,
        *,
        watch: bool = False,
        with_targets: bool = False,
        **part: Unpack[Part],
    ) -> Path:
        """Writes the curves as TensorBoard's event files. Returns their folder."""
        query, folder = self._asking(part), Path(out) if out else None
        with calls.reporting() as reporter:
            return write_tensorboard(
                self._plan, self._store, query, folder, with_targets, watch, reporter
            )

    def cancel(self) -> bool:
        """Has the sweep's workers and jobs save and stop. False if nothing was running."""
        return status.cancel_sweep(self._plan, self._store)

    def _beside(
        self, query: Query, others: Sweeps, reported: Reported, reporter: Reporter
    ) -> Query:
        plans = []
        for other in [others] if isinstance(others, str | os.PathLike | Frames) else others:
            if not isinstance(other, Frames):
                plans.append(lookup.launched_plan(os.fspath(other), self._store, reporter))
            elif other._store.root.resolve() == self._store.root.resolve():
                plans.append(other._plan)
            else:
                problem = f"{other._plan.origin.name} is in another store; use merge_store first"
                raise InputError(problem, "others")
        sources = [reported] if isinstance(reported, str | os.PathLike) else reported
        return replace(query, others=plans, reported=[os.fspath(each) for each in sources])

    def _asking(self, keywords: Part) -> Query:
        """What `read_sweep` was given is the default."""
        given: dict[str, Any] = dict(keywords)
        for keyword in given.keys() & _REPEATABLE.keys():
            given[_REPEATABLE[keyword]] = calls.names_of(given.pop(keyword))
        if baseline := given.get("baseline"):
            [given["baseline"]] = calls.names_of(baseline)
        if given.get("probe") or given.get("rule_score"):  # these take the place of a metric
            given.setdefault("metric", None)
        return replace(self._query, **given)
