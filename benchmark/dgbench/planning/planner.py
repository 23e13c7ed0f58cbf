"""Turns a sweep file into a plan, refusing anything that could not run or would mislead."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout, suppress

from dgbench import names
from dgbench.api.dataset import Dataset, TaskKind
from dgbench.api.metric import (
    ALL_SUMS,
    HISTOGRAM_SUMS,
    SCORE_BINS,
    ones,
    require_sums,
    takes_label_units,
)
from dgbench.api.selection import refuse_oracle_on_whole_target
from dgbench.api.space import SHARED_SPACE
from dgbench.caller import flag
from dgbench.errors import InputError, blaming, under_key
from dgbench.hierarchy import requirements
from dgbench.hierarchy.labelling import labelling_of
from dgbench.planning import (
    adaptation,
    comparisons,
    draws,
    hold_out,
    keeping,
    patience,
    sweep_file,
    tasks,
)
from dgbench.planning.algorithms import AlgorithmEntry
from dgbench.planning.datasets import check_folds, chosen_targets, open_dataset, plan_target
from dgbench.planning.drafts import Draft, check_sweep_keys, warn_of_lost_overrides
from dgbench.planning.inspection import serious_findings
from dgbench.planning.plan import DatasetPlan, Origin, Plan, Target, holdouts
from dgbench.planning.refined_rows import Grid
from dgbench.planning.resolve import DatasetEntry, Resolver, Row, Warn
from dgbench.planning.rows import RowPlanner
from dgbench.planning.search import Search
from dgbench.planning.spec import Component
from dgbench.planning.sweep_file import MAX_RUNS
from dgbench.planning.training_config import Configs, TrainingConfig, may_crop
from dgbench.registry import Registry

#: In one run's score histograms, which take 16 bytes a bin while a table reads them.
MAX_BINS = 2 * 10**8


def make_plan(origin: Origin, warn: Warn = lambda _: None) -> Plan:
    """Raises InputError, naming the file and the key, for a sweep that cannot be run."""
    with in_the_file(origin):
        return _Planner(origin, warn).plan()


@contextmanager
def in_the_file(origin: Origin) -> Iterator[None]:
    """Names the sweep in any InputError."""
    try:
        with redirect_stdout(sys.stderr):  # keep a plugin's prints out of the output
            yield
    except InputError as error:
        error.file = origin.file or origin.name
        for file in origin.python.files if origin.python else ():
            error.problem = error.problem.replace(f"{file}: ", "")  # the user never named this file
        if _comes_from_override(error, origin.overrides):
            error.file += f", with {flag('set')}"
        raise


class _Planner:
    def __init__(self, origin: Origin, warn: Warn) -> None:
        self.origin, self.warn = origin, warn
        self.sweep = sweep_file.parse(origin)
        self.folder = sweep_file.folder_of(origin)
        self.plugin_files = list(dict.fromkeys(file.resolve() for file in self.sweep.plugins))
        self.registry = Registry([*self.plugin_files, *origin.given_classes()])
        with under_key("plugins"):
            self.registry.require_files()
        self.resolver = Resolver(self.sweep, self.folder, self.registry, warn)
        self.rules = self.resolver.rules()
        #: Known once the datasets are open.
        self.task: TaskKind = "classification"

    def plan(self) -> Plan:
        sweep, registry = self.sweep, self.registry
        self._check_rules()
        entries = self.resolver.datasets()
        rows = self.resolver.rows()
        warn_of_lost_overrides(self.origin.overrides, rows, self.warn)
        with under_key("algorithms"):
            grids = {label: Grid(row.chain) for label, row in rows.items() if row.chain}
        algorithms = {label: row.entry for label, row in rows.items()}
        self._check_probe(algorithms)
        declared = comparisons.declared_comparisons(sweep, algorithms, self.warn)
        looks = comparisons.planned_looks(sweep)
        drafts = self._drafts(entries, rows)
        if declared and len(drafts) > 1:
            self._check_units_agree()
        searches = {label: [self._search(row, d) for d in drafts] for label, row in rows.items()}
        refined = {label: [*searches[label], grid] for label, grid in grids.items()}
        self.resolver.apply_hparams(searches | refined, self._idle_hparams(drafts))
        by_dataset = [{label: searches[label][i] for label in rows} for i in range(len(drafts))]
        n_runs = self._check_size(drafts, by_dataset, grids)
        return Plan(
            origin=self.origin,
            datasets=tuple(
                self._dataset_plan(draft, its_searches, grids)
                for draft, its_searches in zip(drafts, by_dataset, strict=True)
            ),
            rules={name: rule.options.model_dump(mode="json") for name, rule in self.rules.items()},
            select=sweep.select,
            select_metric=self._metric().name,
            score_target=sweep.score_target,
            trials=sweep.trials,
            candidates=sweep.candidates,
            threads=sweep.threads,
            checkpoint_seconds=sweep.checkpoint_seconds,
            replay=sweep.replay,
            runs_per_worker=sweep.runs_per_worker,
            plugin_files=tuple(map(str, self.plugin_files)),
            rule_plugins={o.name: o.plugin.name for o in registry.offers if o.kind == "rule"},
            metric_plugins={o.name: o.plugin.name for o in registry.offers if o.kind == "metric"},
            declared=declared,
            looks=looks,
            small_predictions=keeping.small_predictions(n_runs),
        )

    def _check_metric(self) -> None:
        with under_key("select_metric"):
            metric = self._metric().name
            cls = self.registry.load("metric", metric)
            require_sums(metric, cls.needs, ALL_SUMS)
            with blaming(metric):  # fail now, not after the sweep has trained
                cls()(ones(2, 3))

    def _check_rules(self) -> None:
        for name, rule in self.rules.items():
            with under_key("rules"):
                require_sums(name, rule.needs, ALL_SUMS)
            with under_key("score_target"):
                refuse_oracle_on_whole_target(name, rule, self.sweep.score_target)

    def _check_units_agree(self) -> None:
        metric = self.registry.load("metric", name := self._metric().name)
        if self.task == "regression" and takes_label_units(metric):
            raise InputError(
                f"it would average {name} over datasets whose labels have different units; set "
                'select_metric = "r2", or give each dataset its own sweep',
                "compare",
            )

    def _check_probe(self, algorithms: Mapping[str, AlgorithmEntry]) -> None:
        if not self.sweep.probe:
            if "probe_steps" in self.sweep.model_fields_set:
                self.warn("probe_steps has no effect without probe = true")
            return
        for label, entry in algorithms.items():
            if entry.cls.is_fitted_at_once:
                raise InputError(f"{label} is no network, so it has no features to probe", "probe")
            # An overridden `forward` may not use the features that the probe gets by default.
            nearest = next(
                c for c in entry.cls.__mro__ if {"forward", "probed_features"} & {*vars(c)}
            )
            if "probed_features" not in vars(nearest):
                raise InputError(
                    f"{label} overrides `forward`, so it has to define `probed_features` too: "
                    "the features that its logits come from",
                    "probe",
                )

    def _drafts(self, entries: Mapping[str, DatasetEntry], rows: Mapping[str, Row]) -> list[Draft]:
        datasets, notes = {}, {}
        for label, entry in entries.items():
            with under_key("datasets"), blaming(label):
                dataset = open_dataset(entry.cls, entry.options, self.origin.data_dir)
                datasets[label] = dataset
                serious = serious_findings(dataset)
                tasks.check_precision(dataset)
            for note in dict.fromkeys([*dataset.table_notes, *(each.in_full for each in serious)]):
                self.warn(f"{label}: {note}")
            notes[label] = tuple(dict.fromkeys([*dataset.table_notes, *(f.text for f in serious)]))
        with under_key("datasets"):
            self.task = tasks.task_of(datasets)
        self._check_metric()
        if self.sweep.probe and self.task == "regression":
            raise InputError("its floor is a guess from the class, so it needs classes", "probe")
        with under_key("targets"):
            chosen = chosen_targets(self.sweep.targets, datasets) if self.sweep.targets else {}
        drafts = []
        for label, dataset in datasets.items():
            with under_key("hierarchy", label):
                labelling = labelling_of(dataset, entries[label].hierarchy)
            for key, name, needs in self._rules_and_metric():
                with under_key(key):
                    tasks.require_sums_of(self.task, name, needs)
                    requirements.check_reader(name, needs, label, labelling)
            configs = Configs(label, dataset, self.sweep, self.registry, self.folder)
            entry, targets = entries[label], chosen.get(label)
            draft = Draft(label, entry, dataset, targets, labelling, notes[label], configs, rows)
            for row in rows.values():
                draft.check_own_keys(row)
            drafts.append(draft)
        check_sweep_keys(self.sweep, drafts, self.warn)
        return drafts

    def _rules_and_metric(self) -> list[tuple[str, str, tuple[str, ...]]]:
        """The sweep key, name and needed sums of each rule and of the selection metric."""
        metric = self._metric().name
        readers = [("rules", name, rule.needs) for name, rule in self.rules.items()]
        return [*readers, ("select_metric", metric, self.registry.load("metric", metric).needs)]

    def _search(self, row: Row, draft: Draft) -> Search:
        entry, config = row.entry, draft.config_of(row)
        with under_key("algorithms"), blaming(f"{row.label} cannot run on {draft.label}"):
            adaptation.check_row(entry.cls, self.sweep.score_target)
            return entry.search(config.seen, config.backbone, config.recipe.sampler)

    def _idle_hparams(self, drafts: Sequence[Draft]) -> list[str]:
        """The names that [hparams] may have although no row searches them.

        A row that makes no updates ignores them. And if --set removes an algorithm, its entries
        should not become errors.
        """
        found: list[str] = []
        for draft in drafts:
            for row in (each for each in draft.rows.values() if each.entry.cls.makes_no_updates):
                config = draft.config_of(row)
                found += [*SHARED_SPACE, *row.entry.space(config.seen, config.backbone.cls)]
        if not self.origin.overrides:
            return found
        table = sweep_file.load_toml(self.origin.text)
        listed = table.get(names.find("algorithms", table) or "algorithms")
        for label in listed if isinstance(listed, list) else []:
            with suppress(InputError):
                row = self.resolver.row(str(label))
                found += [name for draft in drafts for name in self._search(row, draft).declared]
                found += row.chain.space if row.chain else ()
        return found

    def _targets(self, draft: Draft, trial: int) -> tuple[Target, ...]:
        how, dataset, coarse = self.sweep.hold_out, draft.dataset, draft.labelling.coarse
        with under_key("datasets" if how == "each" else "hold_out"), blaming(draft.label):
            columns = hold_out.columns(how, dataset, trial, draft.chosen_targets, coarse)
        planned = tuple(plan_target(each, dataset, self.rules, coarse) for each in columns)
        if self.sweep.draws == "shared":
            return planned
        return draws.with_own_draws(planned, draft.entry.name, draft.dataset.options)

    def _check_size(
        self, drafts: Sequence[Draft], searches: list[dict[str, Search]], grids: Mapping[str, Grid]
    ) -> int:
        """Returns the number of runs, counting those that rows share more than once."""
        sweep = self.sweep
        per_candidate = sum(
            len(holdouts(self._targets(draft, 0))) * sum(s.grid_size for s in its_searches.values())
            for draft, its_searches in zip(drafts, searches, strict=True)
        )
        refined = sum(len(holdouts(self._targets(draft, 0))) for draft in drafts) * sum(
            grid.grid_size for grid in grids.values()
        )
        total = sweep.trials * (sweep.candidates * per_candidate + refined)
        if total > MAX_RUNS:
            raise InputError(
                f"this sweep asks for {total:,} runs, and the limit is {MAX_RUNS:,}: trials "
                f"({sweep.trials:,}) × candidates ({sweep.candidates:,}) × {per_candidate:,} for "
                "the algorithms, the grids in hparams, the targets and the rules' extra runs"
                + f", and {refined:,} refined runs in each trial"
                * bool(refined)
            )
        return total

    def _dataset_plan(
        self, draft: Draft, searches: Mapping[str, Search], grids: Mapping[str, Grid]
    ) -> DatasetPlan:
        dataset, config, trials = draft.dataset, draft.config, range(self.sweep.trials)
        targets = tuple(self._targets(draft, trial) for trial in trials)
        self._check_targets_agree(draft.label, targets)
        with under_key("rules"), blaming(draft.label):
            for trial in trials:
                check_folds(dataset, trial, targets[trial])
        planner = RowPlanner(draft, targets, self._metric(), self.warn)
        rows = planner.rows(searches, grids)
        with under_key("datasets"), blaming(draft.label):
            components = tuple(
                Component(
                    name=draft.entry.name,
                    version=dataset.version,
                    options=dataset.options.without_paths(),
                    fingerprint=dataset.fingerprint(trial),
                )
                for trial in trials
            )
        is_noisy = False
        if self.sweep.draws == "per-target":
            with under_key("datasets"), blaming(draft.label):
                is_noisy = draws.has_trial_noise(dataset, targets)
            draws.warn_of_lost_sharing(draft.label, targets[0], is_noisy, self.warn)
        recipes = [draft.config_of(row).recipe for row in draft.rows.values()]
        planned = DatasetPlan(
            label=draft.label,
            domains=tuple(dataset.domains),
            classes=tuple(dataset.classes),
            components=components,
            targets=targets,
            options=dataset.options.model_dump(mode="json"),
            stratify=config.stratify,
            algorithms=rows,
            probe_steps=self.sweep.probe_steps if self.sweep.probe else 0,
            table_notes=planner.table_notes(),
            class_groups=dict(draft.labelling.groups),
            coarse_domains=draft.labelling.coarse,
            score_histograms=self._stores_histograms(draft),
            crops=not any(each.image_cache for each in recipes) or may_crop(dataset, recipes),
            has_trial_noise=is_noisy,
            task=self.task,
            hold_out=self.sweep.hold_out,
            samples_sites=dataset.samples_sites,
            has_units=dataset.samples_sites and _has_units(dataset),
            **dict(config.recipe),
        )
        with under_key("patience"):
            patience.check_rules(self.rules, [planned])
        patience.warn_if_idle(planned, self.warn)
        if planned.coarse_domains:
            counts = planned.source_counts()
            requirements.check_exact_sources(draft.label, counts, self.sweep.probe, self.warn)
        return planned

    def _stores_histograms(self, draft: Draft) -> bool:
        if self.task == "regression":
            return False
        asked, dataset = self.sweep.score_histograms, draft.dataset
        readers = [
            key for key, _, needs in self._rules_and_metric() if set(needs) & set(HISTOGRAM_SUMS)
        ]
        if readers and asked is False:
            raise InputError("it needs score_histograms, which the sweep turns off", readers[0])

        def bins(config: TrainingConfig) -> int:
            evaluations = math.ceil(config.recipe.steps / config.recipe.eval_every)
            return evaluations * (len(dataset.domains) + 1) * len(dataset.classes) * SCORE_BINS

        # One row's recipe does not change this default, or it would change the other rows' ids.
        by_default = dataset.score_histograms and bins(draft.config) <= MAX_BINS / 10
        if not (asked or readers or (asked is None and by_default)):
            return False
        trained = [draft.config_of(row) for row in draft.rows.values() if row.trains]
        if (most := max(map(bins, [draft.config, *trained]))) > MAX_BINS:
            raise InputError(
                f"{draft.label}'s score histograms would have {most:,} bins a run, and the limit "
                f"is {MAX_BINS:,}; evaluate less often",
                "eval_every",
            )
        return True

    def _check_targets_agree(self, label: str, by_trial: Sequence[Sequence[Target]]) -> None:
        if not by_trial[0] or len({tuple(t.label for t in each) for each in by_trial}) > 1:
            raise InputError(f"{label}: its targets need the same labels in each trial", "datasets")
        vary = len({tuple(frozenset(t.domains) for t in each) for each in by_trial}) > 1
        if vary and self.sweep.select == "across-trials":
            raise InputError(
                f"{label} draws its targets per trial, so one trial's sources are another's "
                "targets, and selecting across trials would select on them",
                "select",
            )

    def _metric(self) -> Component:
        typed = self.sweep.select_metric
        typed = tasks.DEFAULT_METRICS[self.task] if typed is None else typed
        name = self.registry.find("metric", typed).name
        return Component(name=name, version=self.registry.load("metric", name).version)


def _has_units(dataset: Dataset) -> bool:
    return dataset.examples(dataset.domains[0], 0).unit is not None


def _comes_from_override(error: InputError, overrides: Sequence[str]) -> bool:
    at = [part.casefold() for part in error.key]
    for override in overrides:
        with suppress(InputError):
            key = [part.casefold() for part in sweep_file.parse_override(override)[0]]
            if at[: len(key)] == key or (
                key[:-1] == at and repr(key[-1]) in error.problem.casefold()
            ):
                return True
    return False
