"""Sorts runs into tables and rows, so that runs with different settings never compete."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias, TypeVar

from dgbench.api.space import Value
from dgbench.importing import known
from dgbench.importing.scan import Found, Frozen, freeze, thaw
from dgbench.importing.tally import Event, Tally

#: A trial's seed, a candidate's seed, and the held-out domains.
Slot: TypeAlias = tuple[int, int, tuple[int, ...]]
_Key = TypeVar("_Key", bound=Hashable)


@dataclass
class Row:
    algorithm: str
    variant: dict[str, Value]
    runs: dict[Slot, Found]
    label: str = ""


@dataclass
class Table:
    dataset: str
    domains: tuple[str, ...]
    conditions: dict[str, Value]
    rows: list[Row] = field(default_factory=list)
    label: str = ""

    def held_out(self) -> set[tuple[int, ...]]:
        return {held_out for row in self.rows for _, _, held_out in row.runs}


def tables_of(runs: Sequence[Found], tally: Tally) -> list[Table]:
    """Returns the tables that have a finished run to report, labelled and sorted."""
    for alike in _grouped(runs, lambda run: (run.dataset, run.steps)).values():
        _infer_steps(alike)
    for alike in _grouped(runs, lambda run: (run.dataset, run.steps)).values():
        _infer_eval_every(alike)
    for run in runs:
        if run.fault:
            tally.add(run.fault, run.folder)
    # Drop trials that have no finished run: they would make every cell empty.
    trials = {run.trial_seed for run in runs if not run.fault}
    runs = [run for run in runs if run.trial_seed in trials]
    tables = []
    groups = _grouped(runs, lambda r: (r.dataset, r.domains, r.conditions, r.steps, r.eval_every))
    for (dataset, domains, conditions, steps, eval_every), group in sorted(groups.items()):
        if not any(len(run.held_out) == 1 and not run.fault for run in group):
            for run in group:
                if not run.fault:
                    tally.add(Event.SPARE_PAIR, run.folder)
            continue
        more = {"domains": domains, "steps": steps, "checkpoint_freq": eval_every}
        table = Table(dataset, known.domains(dataset, domains), thaw(conditions) | more)
        for (algorithm, _), alike in _grouped(group, lambda r: (r.algorithm, r.variant)).items():
            table.rows += [
                Row(algorithm, thaw(variant), _one_for_each_slot(members, tally))
                for variant, members in _split_by_code_version(alike).items()
            ]
        tables.append(table)
    _label(tables)
    place = {name: position for position, name in enumerate(known.DOMAINS)}
    return sorted(tables, key=lambda table: place.get(table.dataset, len(place)))


def format_settings(settings: Mapping[str, Value]) -> str:
    return ", ".join(
        f"{name}={value if isinstance(value, str) else json.dumps(value)}"
        for name, value in settings.items()
    )


def _grouped(runs: Iterable[Found], key: Callable[[Found], _Key]) -> dict[_Key, list[Found]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return groups


def _infer_steps(runs: Sequence[Found]) -> None:
    """Marks the runs that were cut short. Without --steps, infers the length from the records."""
    done = [run for run in runs if not run.fault]
    furthest = max((run.reached for run in done), default=0)
    certain = Counter(run.reached for run in done if not run.is_in_doubt)
    usual = max(certain, key=lambda length: (certain[length], length), default=furthest)
    for run in done:
        if run.steps:
            is_short = run.reached < (run.steps if run.is_in_doubt else min(furthest, run.steps))
        else:
            is_short = run.is_in_doubt and run.reached < usual and run.reached not in certain
        if is_short:
            run.fault = Event.CUT_SHORT
    for run in runs:
        run.steps = run.steps or (usual if run.fault else run.reached)


def _infer_eval_every(runs: Sequence[Found]) -> None:
    defaulted = [run for run in runs if not run.eval_every]
    seen = Counter(run.spacing for run in defaulted if run.spacing and not run.fault)
    usual = max(seen, key=lambda spacing: (seen[spacing], -spacing), default=0)
    for run in defaulted:
        own = run.spacing if not (run.fault or run.has_gaps) else 0
        run.eval_every = own or usual or max(run.steps - 1, 1)


def _split_by_code_version(runs: Sequence[Found]) -> dict[Frozen, list[Found]]:
    """Splits runs that have the same flags, if their hyperparameters show that the code changed."""
    hparams = {frozen: thaw(frozen) for frozen in {run.hparams for run in runs}}
    common_names = set.intersection(*map(set, hparams.values()))
    candidates = _grouped(runs, lambda run: (run.trial_seed, run.hparams_seed))
    versions = {key: Counter(run.hparams for run in group) for key, group in candidates.items()}
    differing = {
        key: {name for name in common_names if len({hparams[each][name] for each in group}) > 1}
        for key, group in versions.items()
        if len(group) > 1
    }
    # A hyperparameter with no more values than there are versions is a constant that was changed,
    # not a random draw.
    most = max(map(len, versions.values()))
    constants = {
        name
        for name in set().union(*differing.values())
        if len({each[name] for each in hparams.values()}) <= most
    }
    constants |= _changed_between_trials(runs, hparams, common_names)
    rows = defaultdict(list)
    for key, group in candidates.items():
        drawn = sorted(differing.get(key, set()) - constants)
        commonest = hparams[max(sorted(versions[key]), key=versions[key].__getitem__)]
        for run in group:
            own = hparams[run.hparams]
            changes = {name: own[name] for name in constants}
            changes |= {name: own[name] for name in drawn if own[name] != commonest[name]}
            if extra_names := sorted(own.keys() - common_names):
                changes["also has"] = "+".join(extra_names)
            rows[freeze(thaw(run.variant) | changes) if changes else run.variant].append(run)
    return rows


def _changed_between_trials(
    runs: Sequence[Found], hparams: Mapping[Frozen, Mapping[str, Value]], among: set[str]
) -> set[str]:
    """The hyperparameters that never vary within a trial, but whose default differs between runs.

    Candidate 0 holds the defaults.
    """
    trials = [
        {run.hparams for run in group} for group in _grouped(runs, lambda r: r.trial_seed).values()
    ]
    defaults = {run.hparams for run in runs if run.hparams_seed == 0}
    return {
        name
        for name in among
        if len({hparams[each][name] for each in defaults}) > 1
        and all(
            len(group) > 1 and len({hparams[each][name] for each in group}) == 1 for group in trials
        )
    }


def _one_for_each_slot(runs: Iterable[Found], tally: Tally) -> dict[Slot, Found]:
    """Keeps one run per slot, never by score: the better of two tries has twice the budget."""
    kept: dict[Slot, Found] = {}
    for run in sorted(runs, key=lambda run: (bool(run.fault), run.seed, run.folder)):
        first = kept.setdefault((run.trial_seed, run.hparams_seed, run.held_out), run)
        if first is not run and not run.fault:
            tally.add(Event.COPY if first.checksum == run.checksum else Event.REPEAT, run.folder)
    return kept


def _label(tables: Sequence[Table]) -> None:
    """Labels tables and rows by name. An ambiguous name also shows the settings that differ."""
    variants: dict[str, list[dict[str, Value]]] = defaultdict(list)
    ambiguous: set[str] = set()
    for table in tables:
        same_dataset = [each.conditions for each in tables if each.dataset == table.dataset]
        table.label = _qualified(table.dataset, table.conditions, _shared(same_dataset))
        ambiguous.update(a for a, n in Counter(r.algorithm for r in table.rows).items() if n > 1)
        for row in table.rows:
            variants[row.algorithm].append(row.variant)
    shared = {algorithm: _shared(variants[algorithm]) for algorithm in ambiguous}
    for table in tables:
        for row in table.rows:
            omitted = shared.get(row.algorithm, set(row.variant))
            row.label = _qualified(row.algorithm, row.variant, omitted)
        table.rows.sort(key=lambda row: (row.algorithm != "ERM", row.label.casefold(), row.label))
        seen: Counter[str] = Counter()
        for row in table.rows:  # the values 1 and "1" give the same label
            seen[row.label] += 1
            row.label += f" #{seen[row.label]}" if seen[row.label] > 1 else ""


def _shared(settings: Sequence[Mapping[str, Value]]) -> set[str]:
    return {k for k, value in settings[0].items() if all(each.get(k) == value for each in settings)}


def _qualified(name: str, settings: Mapping[str, Value], omitted: set[str]) -> str:
    own = {key: value for key, value in settings.items() if key not in omitted}
    return f"{name} ({format_settings(own)})" if own else name
