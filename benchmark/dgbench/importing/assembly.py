"""Turns tables of imported runs into a plan, which reports read like any other plan."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dgbench import names
from dgbench.api.selection import ExtraRun
from dgbench.api.space import Value
from dgbench.caller import flag
from dgbench.errors import InputError
from dgbench.importing import known
from dgbench.importing.grouping import Row, Table, format_settings
from dgbench.importing.scan import Found, thaw
from dgbench.importing.tally import Event, Tally
from dgbench.planning.plan import AlgorithmPlan, DatasetPlan, Holdout, Origin, Plan, Run, Target
from dgbench.planning.spec import Component
from dgbench.seeds import digest

MAX_RUNS = 1_000_000
SOURCE_HASH = "imported"
LEAVE_ONE_OUT = "leave-one-domain-out"
_UNPAIRED = (
    "Imported from DomainBed. Its runs were not seeded in pairs: algorithms share a trial's "
    "splits, but not its initial weights, batches or generated data."
)


@dataclass(frozen=True, slots=True)
class Entry:
    """A run of the plan, with the imported run to store for it, if one was found."""

    run: Run
    found: Found | None
    #: True if the run is missing, but the rules may still choose among the other candidates.
    is_excused: bool


class Assembly:
    def __init__(
        self, tables: Sequence[Table], origin: Origin, tally: Tally, allow_missing: bool
    ) -> None:
        self._tables, self._allow_missing = tables, allow_missing
        #: A trial's number is its seed's position here.
        self._seeds = sorted({slot[0] for t in tables for row in t.rows for slot in row.runs})
        can_leave_out = all(len(table.domains) > 2 for table in tables)
        self._held_out = [_needed_holdouts(table, can_leave_out) for table in tables]
        self._check_size()
        for table, needed in zip(tables, self._held_out, strict=True):
            for run in (run for row in table.rows for run in row.runs.values() if not run.fault):
                for event in run.oddities if run.held_out in needed else [Event.SPARE_PAIR]:
                    tally.add(event, run.folder)
        datasets = tuple(
            self._dataset(table, needed, tally.note())
            for table, needed in zip(tables, self._held_out, strict=True)
        )
        has_pairs = any(len(each) > 1 for needed in self._held_out for each in needed)
        rules = ["training-domain", *[LEAVE_ONE_OUT] * has_pairs, "oracle"]
        self.plan = Plan(
            origin=origin,
            datasets=datasets,
            rules={rule: {"domainbed_ties": True} for rule in rules},
            select="per-trial",
            select_metric="accuracy",
            score_target="split",
            trials=len(self._seeds),
            candidates=max(len(s) for d in datasets for a in d.algorithms for s in a.settings),
            threads=1,
            checkpoint_seconds=0,
            plugin_files=(),
            rule_plugins=dict.fromkeys(rules, "dgbench:selection"),
            metric_plugins={"accuracy": "dgbench:metrics"},
            imported_from=known.TOOL,
        )

    def entries(self) -> Iterator[Entry]:
        for table, needed, dataset in zip(
            self._tables, self._held_out, self.plan.datasets, strict=True
        ):
            holdouts = {
                each: Holdout(tuple(sorted(table.domains[i] for i in each)), None)
                for each in sorted(needed)
            }
            for row, algorithm in zip(table.rows, dataset.algorithms, strict=True):
                excused = self._excused(row, needed)
                for trial, seed in enumerate(self._seeds):
                    for position, setting in enumerate(algorithm.settings[trial]):
                        for held_out, holdout in holdouts.items():
                            slot = seed, int(setting["hparams_seed"]), held_out
                            run = dataset.run(algorithm, trial, position, holdout)
                            yield Entry(run, row.runs.get(slot), slot in excused)

    def _check_size(self) -> None:
        size = 0
        for table, needed in zip(self._tables, self._held_out, strict=True):
            for by_trial in map(_candidates, table.rows):
                absent = len(self._seeds) - len(by_trial)
                size += len(needed) * (absent + sum(map(len, by_trial.values())))
        if size > MAX_RUNS:
            raise InputError(
                f"the sweep would have {size:,} runs, counting the missing ones, and the limit is "
                f"{MAX_RUNS:,}. Import it in parts with {flag('dataset')}. If a flag that differs "
                f"from run to run is splitting its rows, name it with {flag('ignore')}"
            )

    def _dataset(self, table: Table, needed: set[tuple[int, ...]], note: str | None) -> DatasetPlan:
        conditions, has_pairs = table.conditions, any(len(each) > 1 for each in needed)
        targets = tuple(
            Target(
                label=name,
                domains=(name,),
                extra_runs={LEAVE_ONE_OUT: _extra_runs(table.domains, name)} if has_pairs else {},
            )
            for index, name in enumerate(table.domains)
            if (index,) in needed
        )
        usual = {"holdout_fraction": 0.2, "uda_holdout_fraction": 0}
        options = {key: conditions[key] for key in usual if conditions[key] != usual[key]}
        component = Component(name=table.dataset, options=options, fingerprint=known.TOOL)
        notes = [_UNPAIRED, *self._coverage(table, targets), *filter(None, [note])]
        return DatasetPlan(
            label=table.label,
            domains=table.domains,
            classes=("(not recorded)",),
            components=(component,) * len(self._seeds),
            targets=(targets,) * len(self._seeds),
            backbone=Component(name=str(conditions["backbone"])),
            options=options,
            backbone_options={},
            sampler="per-domain",
            optimizer="adam",
            stratify=False,
            steps=int(conditions["steps"]),
            eval_every=int(conditions["checkpoint_freq"]),
            algorithms=tuple(self._algorithm(row, table, needed) for row in table.rows),
            table_notes=tuple(notes),
        )

    def _coverage(self, table: Table, targets: Sequence[Target]) -> Iterator[str]:
        held_out = {target.label for target in targets}
        if never := [name for name in table.domains if name not in held_out]:
            yield f"No run holds out {names.listing(never)} alone, so averages leave that out."
        own = {trial for row in table.rows for trial, _, _ in row.runs}
        if len(own) < len(self._seeds):
            yield (
                f"These runs cover {len(own):,} of the sweep's {len(self._seeds):,} trials. To "
                "read them, narrow the table to those trials, or import them alone."
            )
        if self._seeds != list(range(len(self._seeds))):
            seeds = names.listing(map(str, self._seeds))
            yield f"Trials are numbered from 0, and had the trial_seed {seeds}."

    def _algorithm(self, row: Row, table: Table, needed: set[tuple[int, ...]]) -> AlgorithmPlan:
        by_trial = {
            trial: tuple(
                thaw(run.hparams) | {"hparams_seed": seed} for seed, run in sorted(runs.items())
            )
            for trial, runs in _candidates(row).items()
        }
        # A missing trial still needs a setting, so that its runs show up as missing.
        placeholder: tuple[dict[str, Value], ...] = by_trial[min(by_trial)][:1]
        notes = [f"Run with {format_settings(row.variant)}"] if row.variant else []
        if row.variant.get("--task") == "domain_adaptation":
            notes.append("It was given unlabelled examples of the target in training")
        if absent := [str(seed) for seed in self._seeds if seed not in by_trial]:
            notes.append(f"No run has the trial_seed {names.listing(absent)}")
        if excused := self._excused(row, needed):
            lacking = names.count(len(excused), "run")
            notes.append(f"A smaller budget: the rules chose without {lacking} that it lacks")
        # The id includes the results. Otherwise two imports with the same settings would share
        # their runs.
        results = sorted((slot, r.checksum, bool(r.fault)) for slot, r in row.runs.items())
        steps = int(table.conditions["steps"])
        return AlgorithmPlan(
            label=row.label,
            component=Component(
                name=row.algorithm,
                options=row.variant,
                fingerprint=f"{known.TOOL}:{digest([results, self._seeds, sorted(excused)])}",
            ),
            source_hash=SOURCE_HASH,
            code=(),
            settings=tuple(by_trial.get(seed, placeholder) for seed in self._seeds),
            grid_size=1,
            transductive=row.algorithm in known.TRANSDUCTIVE,
            notes=tuple(notes),
            inside_warmup=sum(
                known.ends_inside_warmup(row.algorithm, setting, steps)
                for settings in by_trial.values()
                for setting in settings
            ),
        )

    def _excused(
        self, row: Row, needed: set[tuple[int, ...]]
    ) -> set[tuple[int, int, tuple[int, ...]]]:
        """The missing runs for which another candidate finished, in the same trial and holdout."""
        if not self._allow_missing:
            return set()
        finished = {slot for slot, run in row.runs.items() if not run.fault}
        contested = {(trial, held_out) for trial, _, held_out in finished if held_out in needed}
        seeds = _candidates(row)
        return {(t, seed, held_out) for t, held_out in contested for seed in seeds[t]} - finished


def _candidates(row: Row) -> dict[int, dict[int, Found]]:
    """One run of each candidate, by trial seed and then candidate seed."""
    by_trial: dict[int, dict[int, Found]] = defaultdict(dict)
    for (trial, seed, _), run in row.runs.items():
        by_trial[trial][seed] = run
    return by_trial


def _needed_holdouts(table: Table, can_leave_out: bool) -> set[tuple[int, ...]]:
    """The sets of held-out domains that the plan needs.

    These are the domains that some run holds out alone. The pairs that contain those domains are
    added if at least one such pair was run.
    """
    present = table.held_out()
    alone: set[tuple[int, ...]] = {each for each in present if len(each) == 1}
    others = range(len(table.domains))
    pairs = {tuple(sorted({*each, other})) for each in alone for other in others} - alone
    return alone | pairs if can_leave_out and pairs & present else alone


def _extra_runs(domains: Sequence[str], target: str) -> tuple[ExtraRun, ...]:
    return tuple(ExtraRun(hold_out=(source,)) for source in domains if source != target)
