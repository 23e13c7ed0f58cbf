"""A plan is a sweep with all names resolved and all random draws made.

It is small, because it lists settings and targets and not their product. It expands into runs
without any plugin. A launch stores it; workers, `status` and `table` read it back.
"""

import itertools
import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from pydantic import Field

from dgbench import names
from dgbench.api.dataset import OptimizerName, SamplerName, TaskKind
from dgbench.api.selection import Domains, ExtraRun
from dgbench.api.space import Value
from dgbench.hierarchy.labelling import hierarchy_of_run
from dgbench.planning.python_inputs import PythonInputs
from dgbench.planning.recipe import Recipe
from dgbench.planning.spec import (
    Component,
    Patience,
    Precision,
    Record,
    Refined,
    RunSpec,
    Schedule,
    Tuning,
)
from dgbench.planning.tasks import DEFAULT_METRICS
from dgbench.plugin_code.changes import CodeCheck, Marks
from dgbench.plugin_code.records import PluginCode
from dgbench.registry import Registry, kind_of

Select: TypeAlias = Literal["per-trial", "across-trials"]
Baseline: TypeAlias = Literal["constant", "linear"]
Draws: TypeAlias = Literal["shared", "per-target"]
HoldOut: TypeAlias = Literal["each", "later", "all-but-one"]
ScoreTarget: TypeAlias = Literal["split", "whole"]
KeptKind: TypeAlias = Literal["predictions", "weights"]

#: The hyperparameters of each candidate in order, at every point of the grid.
Settings: TypeAlias = tuple[dict[str, Value], ...]
#: A dataset's label, any frozen backbone, and whether images are cached.
DataKey: TypeAlias = tuple[str, str, bool]

MAIN_RUN = ExtraRun()
_HASH = r"^[0-9a-f]{0,64}$"


class Holdout(NamedTuple):
    """The data that a run does not train on."""

    domains: tuple[str, ...]
    fold: tuple[int, int] | None
    #: The domains whose exact labels the run does not see, whether it trains on them or not.
    coarse: tuple[str, ...] = ()
    draw: str = ""
    #: Further domains, which it does not evaluate either.
    unused: tuple[str, ...] = ()


class Declared(Record):
    """A comparison that the sweep file names. A launch fills in the rest."""

    rows: tuple[str, str]
    #: Two hashes: of what is asked, and of that together with the trials, candidates and looks.
    #: They name files in the store, and may come from a pack.
    question: str = Field(default="", pattern=_HASH)
    design: str = Field(default="", pattern=_HASH)
    #: When it was first launched, and in how many trials both rows had results by then.
    at: str = ""
    trials_seen: int = 0
    #: In how many trials they had results when it got another design.
    resized_after: int = 0
    #: The most comparisons that it has shared the error rate with, itself included.
    among: int = 1


class Origin(Record):
    """Where a sweep came from, so that it can be launched again."""

    name: str
    #: An absolute path, or None if the sweep does not come from a user's file.
    file: str | None = None
    #: The sweep file's text or, for an imported sweep, the command that imported it.
    text: str
    overrides: tuple[str, ...] = ()
    #: An absolute path, or None for the default.
    data_dir: str | None = None
    #: Only for a sweep that was given as a dict.
    python: PythonInputs | None = Field(default=None, exclude_if=lambda value: value is None)

    def given_classes(self) -> list[type]:
        return self.python.classes() if self.python else []

    def given_criteria(self) -> list[type]:
        """The rules and metrics among them."""
        return [cls for cls in self.given_classes() if kind_of(cls) in ("rule", "metric")]


class Target(Record):
    """A column of the table."""

    label: str
    domains: tuple[str, ...]
    #: By rule.
    extra_runs: dict[str, tuple[ExtraRun, ...]] = {}
    #: The sources with coarse labels. Never a target, because targets are scored on exact labels.
    coarse: tuple[str, ...] = ()
    #: Names its own random draws. Empty if the targets share theirs.
    draw: str = Field(default="", exclude_if=operator.not_)
    #: The domains that are neither trained on nor scored, such as those later than the target.
    unused: tuple[str, ...] = Field(default=(), exclude_if=operator.not_)

    def holdout(self, extra: ExtraRun = MAIN_RUN) -> Holdout:
        domains = tuple(sorted({*self.domains, *extra.hold_out}))
        return Holdout(domains, extra.fold, self.coarse, self.draw, self.unused)


class SharedUpdates(Record):
    """Says that a row's runs may make the same updates as other runs of its dataset."""

    #: The first of the rows whose algorithms differ in nothing but their averaging.
    row: str
    #: The hyperparameters that only its averaging reads.
    scoring_hparams: tuple[str, ...] = ()


class Refines(Record):
    """Says that a row trains nothing, and makes its models from the runs of a base."""

    #: It need not be a row of the table. If it is, it has that row's label.
    base: "AlgorithmPlan"
    chain: tuple[Component, ...]
    metric: Component
    #: False if the base's predictions are enough.
    needs_weights: bool
    #: Whether it learns from the inputs that it predicts.
    adapts: bool
    #: Whether it uses all its base's runs, and not only the best.
    combines: bool

    @property
    def title(self) -> str:
        return ", then ".join(each.name for each in self.chain)


class AlgorithmPlan(Record):
    """A row of the table."""

    label: str
    component: Component
    #: Empty if the algorithm and the backbone are built in.
    source_hash: str
    #: The outside plugins that its runs use. None in a plan from before these were recorded.
    code: tuple[PluginCode, ...] | None = None
    #: What was outdated where it was packed or merged from. Only the files there could show that.
    marks: Marks = Field(default={}, exclude_if=operator.not_)
    #: By trial. If each target has its own draws, these are the first target's.
    settings: tuple[Settings, ...]
    #: By draw, then trial.
    own_settings: dict[str, dict[int, Settings]] = Field(default={}, exclude_if=operator.not_)
    grid_size: int
    uses_hierarchy: bool = False
    average: Component | None = None
    transductive: bool = False
    #: Shown with every table that has this row.
    notes: tuple[str, ...] = ()
    #: How many of its settings end training before a warm-up is over.
    inside_warmup: int = 0
    patience: Patience | None = Field(default=None, exclude_if=lambda value: value is None)
    updates: SharedUpdates | None = Field(default=None, exclude_if=lambda value: value is None)
    #: The files that its runs keep. A finished run is trained again if it lacks one that is needed.
    keep: tuple[KeptKind, ...] = Field(default=(), exclude_if=operator.not_)
    #: Those of them that are needed only until the runs that refine it have been made.
    only_to_refine: tuple[KeptKind, ...] = Field(default=(), exclude_if=operator.not_)
    #: Whether a run that is trained anyway keeps its predictions, if they are small.
    keeps_small_predictions: bool = Field(default=False, exclude_if=operator.not_)
    #: If set, `settings` are those of its refinements: one grid, the same in every trial and draw.
    refines: Refines | None = Field(default=None, exclude_if=lambda value: value is None)
    #: Whether it is an estimator, whose runs have one step and no backbone.
    is_fitted_at_once: bool = Field(default=False, exclude_if=operator.not_)
    #: Its algorithm's `baseline`.
    baseline: Baseline | None = Field(default=None, exclude_if=lambda value: value is None)
    #: None if it has its dataset's. Read it with `DatasetPlan.recipe_of`.
    recipe: Recipe | None = Field(default=None, exclude_if=lambda value: value is None)
    #: Whether it trains on unlabelled inputs of the target, which are not scored.
    trains_on_target: bool = Field(default=False, exclude_if=operator.not_)
    #: The distinct policies of its algorithm's `extra_views`.
    views: tuple[Component, ...] = Field(default=(), exclude_if=operator.not_)
    #: Whether its backbone is scored as it was built, with no optimizer and no search.
    makes_no_updates: bool = Field(default=False, exclude_if=operator.not_)

    def settings_of(self, trial: int, draw: str) -> Settings:
        return self.own_settings[draw][trial] if draw and not self.refines else self.settings[trial]

    @property
    def trained(self) -> "AlgorithmPlan":
        """The row whose runs are trained for this one: itself, or its base."""
        return self.refines.base if self.refines else self

    @property
    def asked_files(self) -> tuple[KeptKind, ...]:
        """The files that the sweep's `keep` asks for."""
        return tuple(kind for kind in self.keep if kind not in self.only_to_refine)

    @property
    def refinement(self) -> tuple[Component, ...]:
        """What it does with its base's runs: the metric that ranks them, and then the chain."""
        return (self.refines.metric, *self.refines.chain) if self.refines else ()

    @property
    def has_one_setting(self) -> bool:
        return len(self.settings[0]) == len(self.trained.settings[0]) == 1

    def with_base(self, base: "AlgorithmPlan") -> "AlgorithmPlan":
        assert self.refines
        return self.model_copy(update={"refines": self.refines.model_copy(update={"base": base})})

    @property
    def method(self) -> tuple[object, ...]:
        """Two rows of a dataset that agree on this have the same run for the same settings."""
        recipe = self.recipe and self.recipe.spec_fields
        return self.component, self.average, self.patience, self.refines, recipe

    def has_runs_of(self, other: "AlgorithmPlan") -> bool:
        fields = ("method", "settings", "own_settings")
        return all(getattr(self, name) == getattr(other, name) for name in fields)

    def trained_with(self, recipe: Recipe) -> Recipe:
        """Without what its algorithm ignores."""
        if self.is_fitted_at_once:
            return recipe.fitted_at_once()
        return recipe.without_updates() if self.makes_no_updates else recipe

    @property
    def searches(self) -> list[Settings]:
        """The settings of each trial, and of each target if it has its own."""
        own = [each for by_trial in self.own_settings.values() for each in by_trial.values()]
        return own or list(self.settings)

    def code_check(self) -> CodeCheck:
        return CodeCheck(self.code, self.source_hash, self.marks)


class DatasetPlan(Record):
    label: str
    domains: tuple[str, ...]
    classes: tuple[str, ...]
    #: By trial, since the fingerprint and the targets may depend on it.
    components: tuple[Component, ...]
    targets: tuple[tuple[Target, ...], ...]
    backbone: Component
    #: Unlike a component's options, these include paths.
    options: dict[str, Any]
    backbone_options: dict[str, Any]
    sampler: SamplerName
    optimizer: OptimizerName
    stratify: bool
    steps: int
    eval_every: int
    algorithms: tuple[AlgorithmPlan, ...]
    probe_steps: int = 0
    table_notes: tuple[str, ...] = ()
    #: The classes of each group. Groups are sorted by their first class. Empty without a hierarchy.
    class_groups: dict[str, tuple[int, ...]] = {}
    coarse_domains: tuple[str, ...] = ()
    frozen: Component | None = None
    frozen_options: dict[str, Any] = {}
    score_histograms: bool = False
    precision: Precision = "fp32"
    compile: bool = False
    image_cache: bool = False
    #: False if its images are not cropped for training.
    crops: bool = Field(default=True, exclude_if=bool)
    #: True if, although each target has its own draws, a trial's examples or targets are random.
    has_trial_noise: bool = Field(default=False, exclude_if=operator.not_)
    task: TaskKind = Field(default="classification", exclude_if=lambda v: v == "classification")
    hold_out: HoldOut = Field(default="each", exclude_if=lambda value: value == "each")
    samples_sites: bool = Field(default=False, exclude_if=operator.not_)
    #: Whether its examples come in units, such as patients, and so are not independent.
    has_units: bool = Field(default=False, exclude_if=operator.not_)
    momentum: float | None = Field(default=None, exclude_if=lambda value: value is None)
    schedule: Schedule | None = Field(default=None, exclude_if=lambda value: value is None)
    tuning: Tuning | None = Field(default=None, exclude_if=lambda value: value is None)
    augmentation: Component | None = Field(default=None, exclude_if=lambda value: value is None)

    @property
    def recipe(self) -> Recipe:
        """The sweep's own, which a row has unless it changes some of it."""
        return Recipe.model_construct(**{name: getattr(self, name) for name in Recipe.model_fields})

    @property
    def is_regression(self) -> bool:
        return self.task == "regression"

    @property
    def has_own_draws(self) -> bool:
        """Whether it was planned with `draws = "per-target"`."""
        return bool(self.targets[0][0].draw)

    @property
    def with_bases(self) -> tuple[AlgorithmPlan, ...]:
        """Its rows, and then the bases of refined rows that are not rows themselves."""
        rows = {row.label: row for row in self.algorithms}
        bases = {row.trained.label: row.trained for row in self.algorithms}
        return (*self.algorithms, *(base for label, base in bases.items() if label not in rows))

    def roles(self, targets: tuple[str, ...], unused: Collection[str] = ()) -> Domains:
        return roles(self.domains, targets, self.coarse_domains, unused)

    def roles_of(self, target: Target) -> Domains:
        return self.roles(target.domains, target.unused)

    def spelt(self, score: float) -> str:
        """A score, for a message. A label's units may be of any size."""
        return f"{score:,.6g}" if self.is_regression else f"{score:.4f}"

    def recipe_of(self, row: AlgorithmPlan) -> Recipe:
        return row.trained_with(row.recipe or self.recipe)

    def source_counts(self) -> dict[str, list[int]]:
        """The number of sources that runs learn the classes from, by target label and trial."""
        return {
            column[0].label: [len(self.roles_of(target).sources) for target in column]
            for column in zip(*self.targets, strict=True)
        }

    def run(
        self,
        algorithm: AlgorithmPlan,
        trial: int,
        setting: int,
        holdout: Holdout,
        extra_for: tuple[str, ...] = (),
    ) -> "Run":
        parents, refine = self._parents(algorithm, trial, holdout, extra_for), None
        if refines := algorithm.refines:
            ids = tuple(each.id for each in parents)
            refine = Refined(chain=refines.chain, metric=refines.metric, parents=ids)
        spec = RunSpec(
            algorithm=algorithm.component,
            dataset=self.components[trial],
            hparams=algorithm.settings_of(trial, holdout.draw)[setting],
            held_out=holdout.domains,
            unused=holdout.unused,
            fold=holdout.fold,
            stratify=self.stratify,
            trial=trial,
            draw=holdout.draw,
            probe_steps=0 if refine else self.probe_steps,
            hierarchy=hierarchy_of_run(self.class_groups, holdout.coarse),
            average=algorithm.average,
            views=algorithm.views,
            patience=algorithm.patience,
            score_histograms=self.score_histograms,
            refine=refine,
            **self.recipe_of(algorithm).spec_fields,
        )
        return Run(spec, self, algorithm, setting // algorithm.grid_size, extra_for, parents)

    def _parents(
        self, row: AlgorithmPlan, trial: int, holdout: Holdout, extra_for: tuple[str, ...]
    ) -> tuple["Run", ...]:
        if not row.refines:
            return ()
        base, distinct = row.refines.base, dict[str, Run]()
        for setting in range(len(base.settings[trial])):
            run = self.run(base, trial, setting, holdout, extra_for)
            distinct.setdefault(run.id, run)
        return tuple(distinct.values())


@dataclass(frozen=True, slots=True)
class Run:
    """A run's identity, and its place in one sweep."""

    spec: RunSpec
    dataset: DatasetPlan
    algorithm: AlgorithmPlan
    candidate: int
    #: The rules that asked for this extra run. Empty for a main run, which every rule uses.
    extra_for: tuple[str, ...]
    #: The runs that it refines, which have to end first.
    parents: tuple["Run", ...] = ()

    @property
    def id(self) -> str:
        return self.spec.id

    @property
    def recipe(self) -> Recipe:
        return self.dataset.recipe_of(self.algorithm)

    @property
    def data_key(self) -> DataKey:
        """Equal for the runs of a trial that are given the same inputs."""
        frozen = self.spec.frozen.model_dump_json() if self.spec.frozen else ""
        return self.dataset.label, frozen, self.spec.image_cache

    @property
    def roles(self) -> Domains:
        """Its targets are all the domains that it holds out."""
        return self.dataset.roles(self.spec.held_out, self.spec.unused)

    @property
    def keep(self) -> tuple[KeptKind, ...]:
        """The files that it keeps, for its own row and for any other that has this run too."""
        return self._files(operator.attrgetter("keep"))

    @property
    def asked_files(self) -> tuple[KeptKind, ...]:
        """Those of them that are needed even when nothing is left to refine."""
        return self._files(operator.attrgetter("asked_files"))

    def _files(self, of: Callable[[AlgorithmPlan], tuple[KeptKind, ...]]) -> tuple[KeptKind, ...]:
        own, spec = self.algorithm, self.spec
        needed = set(of(own))
        for row in self.dataset.with_bases:
            if (
                not needed.issuperset(of(row))
                and row.method == own.method
                and spec.hparams in row.settings_of(spec.trial, spec.draw)
            ):
                needed.update(of(row))
        return tuple(kind for kind in get_args(KeptKind) if kind in needed)

    @property
    def is_parent(self) -> bool:
        """Whether some row of its dataset refines it."""
        label = self.algorithm.label
        return any(row.refines and row.trained.label == label for row in self.dataset.algorithms)

    @property
    def needs_data(self) -> bool:
        """False if its parents' predictions are enough."""
        return not self.algorithm.refines or self.algorithm.refines.needs_weights

    def __str__(self) -> str:
        spec = self.spec
        fold = f", fold {spec.fold[0]}" if spec.fold else ""
        many = len(spec.held_out) > 4
        held_out = f"{len(spec.held_out)} domains" if many else "+".join(spec.held_out) or "any"
        if self.dataset.hold_out == "all-but-one" and spec.held_out:
            held_out += f", from {'+'.join(self.roles.sources)}"
        which = f"candidate {self.candidate}"
        if self.parents:
            made_from = f"from {names.count(len(self.parents), 'run')}"
            which = ", ".join(filter(None, [made_from, names.assignments(spec.hparams)]))
        return (
            f"{self.algorithm.label} on {self.dataset.label} without {held_out}, "
            f"trial {spec.trial}, {which}{fold} [{self.id}]"
        )


class Plan(Record):
    origin: Origin
    datasets: tuple[DatasetPlan, ...]
    #: Each rule's options.
    rules: dict[str, dict[str, Any]]
    select: Select
    select_metric: str
    score_target: ScoreTarget
    trials: int
    candidates: int
    threads: int
    checkpoint_seconds: float
    plugin_files: tuple[str, ...]
    #: The plugin of each rule and metric. Tables import only these plugins, and so avoid torch.
    rule_plugins: dict[str, str]
    metric_plugins: dict[str, str]
    #: The tool that trained its runs, if dgbench did not. Such a sweep cannot be launched.
    imported_from: str | None = None
    #: True if it came from a pack or another store. It then names no local file and no code.
    merged: bool = Field(default=False, exclude_if=lambda value: not value)
    declared: tuple[Declared, ...] = Field(default=(), exclude_if=operator.not_)
    #: After how many trials the declared comparisons are tested. The last is the number planned,
    #: which is more than `trials` if the sweep has stopped at a look.
    looks: tuple[int, ...] = Field(default=(), exclude_if=operator.not_)
    #: The most bytes of predictions that a run keeps unasked.
    small_predictions: int = Field(default=0, exclude_if=operator.not_)
    #: Whether a GPU may replay steps. It is no part of a run's id.
    replay: bool = Field(default=False, exclude_if=operator.not_)
    #: The most runs that a worker replays side by side.
    runs_per_worker: int = Field(default=1, exclude_if=lambda value: value == 1)

    @property
    def first_rule(self) -> str:
        """The rule under which the declared comparisons are tested."""
        return next(iter(self.rules))

    @property
    def task(self) -> TaskKind:
        return self.datasets[0].task if self.datasets else "classification"

    @property
    def default_metric(self) -> str:
        return DEFAULT_METRICS[self.task]

    @property
    def among(self) -> int:
        """How many comparisons share the error rate of the declared ones."""
        return max((each.among for each in self.declared), default=0)

    @property
    def is_cut_short(self) -> bool:
        """Whether it has fewer trials than were planned for its declared comparisons."""
        return bool(self.looks) and self.trials < self.looks[-1]

    @property
    def compared_rows(self) -> set[str]:
        return {label for each in self.declared for label in each.rows}

    def registry(self) -> Registry:
        """The registry for training. It may load a pickle, so do not use it for tables."""
        return Registry([*map(Path, self.plugin_files), *self.origin.given_classes()])

    @property
    def has_outside_code(self) -> bool:
        return any(each.code != () for dataset in self.datasets for each in dataset.algorithms)

    @property
    def may_share_workers(self) -> bool:
        """Whether small runs are trained side by side, on a device that replays them."""
        return self.replay and self.runs_per_worker > 1

    @property
    def has_patience(self) -> bool:
        return any(each.patience for dataset in self.datasets for each in dataset.algorithms)

    @property
    def needs_files(self) -> bool:
        """A merged sweep needs none, since no launch could make them."""
        return not self.merged and any(
            row.keep for each in self.datasets for row in each.with_bases
        )

    def with_data_dir(self, data_dir: str | None) -> "Plan":
        origin = self.origin.model_copy(update={"data_dir": data_dir or self.origin.data_dir})
        return self.model_copy(update={"origin": origin})

    def named(self, name: str) -> "Plan":
        return self.model_copy(update={"origin": self.origin.model_copy(update={"name": name})})

    def with_inputs_in(self, folder: Path) -> "Plan":
        """The same plan, with its data and classes from Python located in `folder`."""
        if not (inputs := self.origin.python):
            return self
        moved = {str(file): str(folder / file.name) for file in inputs.files}
        datasets = tuple(
            each.model_copy(update={"options": each.options | {"path": moved[path]}})
            if (path := str(each.options.get("path"))) in moved
            else each
            for each in self.datasets
        )
        inputs = inputs.model_copy(update={"folder": str(folder)})
        origin = self.origin.model_copy(update={"python": inputs})
        return self.model_copy(update={"origin": origin, "datasets": datasets})

    def with_marks(self, marks: Mapping[tuple[str, str], Marks]) -> "Plan":
        """Adds marks to each row's own. The keys are the labels of a dataset and a row."""

        def marked(label: str, row: AlgorithmPlan) -> AlgorithmPlan:
            row = row.with_base(marked(label, row.trained)) if row.refines else row
            return row.model_copy(update={"marks": marks[label, row.label] | row.marks})

        datasets = []
        for dataset in self.datasets:
            rows = tuple(marked(dataset.label, row) for row in dataset.algorithms)
            datasets.append(dataset.model_copy(update={"algorithms": rows}))
        return self.model_copy(update={"datasets": tuple(datasets)})

    def rows(self) -> list[tuple[DatasetPlan, AlgorithmPlan]]:
        """With the bases that are not rows."""
        return [(dataset, row) for dataset in self.datasets for row in dataset.with_bases]

    def row_runs(self, dataset: DatasetPlan, algorithm: AlgorithmPlan) -> Iterator[Run]:
        return self.model_copy(update={"datasets": (dataset,)}).own_runs([algorithm.label])

    def only(self, algorithms: Collection[str]) -> "Plan":
        """The part of this plan that has the rows, or the bases, with these labels."""
        datasets = [
            dataset.model_copy(
                update={"algorithms": tuple(a for a in dataset.with_bases if a.label in algorithms)}
            )
            for dataset in self.datasets
        ]
        return self.model_copy(update={"datasets": tuple(datasets)})

    def runs(self) -> Iterator[Run]:
        """Yields each distinct run, by trial and then candidate. Refined runs end each trial.

        With this order, the runs of an unfinished sweep contain a smaller, complete sweep.
        """
        seen: set[str] = set()
        rows = [dataset.with_bases for dataset in self.datasets]
        turns = [*((False, candidate) for candidate in range(self.candidates)), (True, 0)]
        for trial in range(self.trials):
            needed = [holdouts(dataset.targets[trial]) for dataset in self.datasets]
            for (refined, candidate), (dataset, its_rows, purposes) in itertools.product(
                turns, zip(self.datasets, rows, needed, strict=True)
            ):
                for algorithm in (row for row in its_rows if bool(row.refines) == refined):
                    first = candidate * algorithm.grid_size
                    # A row may have fewer candidates than the sweep, in some trials.
                    end = min(first + algorithm.grid_size, len(algorithm.settings[trial]))
                    for setting in range(first, end):
                        for holdout, rules in purposes.items():
                            run = dataset.run(algorithm, trial, setting, holdout, rules)
                            if run.id not in seen:
                                seen.add(run.id)
                                yield run

    def own_runs(self, labels: Collection[str]) -> Iterator[Run]:
        """The runs of these rows or bases, without the parents that they need."""
        return (run for run in self.only(labels).runs() if run.algorithm.label in labels)


def roles(
    domains: Iterable[str],
    targets: tuple[str, ...],
    coarse: Collection[str],
    unused: Collection[str] = (),
) -> Domains:
    left_out = {*targets, *unused}
    sources = [domain for domain in domains if domain not in left_out]
    return Domains(
        sources=tuple(domain for domain in sources if domain not in coarse),
        coarse=tuple(domain for domain in sources if domain in coarse),
        targets=targets,
    )


def holdouts(targets: tuple[Target, ...]) -> dict[Holdout, tuple[str, ...]]:
    """The holdouts that each setting needs, with the rules that asked for each.

    Main runs come first, and list no rules.
    """
    main: dict[Holdout, tuple[str, ...]] = {target.holdout(): () for target in targets}
    extra: dict[Holdout, tuple[str, ...]] = {}
    for target in targets:
        for rule, requests in target.extra_runs.items():
            for holdout in map(target.holdout, requests):
                if holdout not in main and rule not in extra.get(holdout, ()):
                    extra[holdout] = (*extra.get(holdout, ()), rule)
    return main | extra
