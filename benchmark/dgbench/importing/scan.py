"""Finds the runs in sweep folders. Their evaluations go to a temporary file, to save memory."""

import hashlib
import json
import math
import os
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

from pydantic_core import from_json, to_json

from dgbench.api.space import Value
from dgbench.importing import known
from dgbench.importing.records import Recording, accuracy, is_number, read_recordings
from dgbench.importing.tally import Event, Tally

RESULTS = "results.jsonl"
MAX_FILE_BYTES = 100_000_000
_NOT_LOGGED = ("step", "epoch", "step_time", "mem_gb")

#: Names and values as canonical JSON, which can be hashed and which runs can share.
Frozen: TypeAlias = str


@dataclass(slots=True, kw_only=True)
class Found:
    """A run, without its evaluations."""

    folder: str
    dataset: str
    algorithm: str
    domains: int
    held_out: tuple[int, ...]
    trial_seed: int
    hparams_seed: int
    seed: int
    hparams: Frozen
    #: Runs share a table only if they agree on this, and on `steps` and `eval_every`.
    conditions: Frozen
    #: Runs share a row only if they also agree on this.
    variant: Frozen
    #: Both come from the run's flags. 0 means the dataset's default, which is not recorded.
    steps: int
    eval_every: int
    #: The number of updates before the last record, and between records if the records show that.
    reached: int
    spacing: int
    has_gaps: bool
    is_in_doubt: bool
    #: Why the run cannot be used as a result, or None if it can.
    fault: Event | None
    oddities: tuple[Event, ...]
    #: A hash of the run's settings and evaluations.
    checksum: str
    offset: int


def freeze(values: Mapping[str, Value]) -> Frozen:
    return sys.intern(json.dumps(values, sort_keys=True))


def thaw(frozen: Frozen) -> dict[str, Value]:
    return dict(from_json(frozen))


def splits_of(domains: int, held_out: Collection[int]) -> list[tuple[int, str]]:
    """The splits that dgbench's own runs evaluate."""
    return [*((i, "out") for i in range(domains)), *((i, "in") for i in sorted(held_out))]


@dataclass
class Scanner:
    spool: BinaryIO
    tally: Tally
    #: Flags and hyperparameters to ignore when grouping runs.
    ignored: Collection[str] = ()
    needs_done: bool = True

    def runs(self, folder: Path) -> Iterator[Found]:
        """Yields the runs in one run folder."""
        place, file = os.fsencode(folder).decode(errors="replace"), folder / RESULTS
        try:
            if not file.is_file():
                began = any((folder / name).exists() for name in ("out.txt", "err.txt", "done"))
                is_queued = folder.is_dir() and not any(folder.iterdir())
                self.tally.add(Event.NO_RECORDS if began or is_queued else Event.STRAY, place)
                return
            content = file.read_bytes() if file.stat().st_size <= MAX_FILE_BYTES else None
            has_done = (folder / "done").is_file()
        except OSError:
            content = None
        if content is None:
            self.tally.add(Event.UNREADABLE, place)
            return
        recordings = read_recordings(content, f"{place}/{RESULTS}", self.tally)
        if not recordings:
            self.tally.add(Event.NO_RECORDS, place)
        for recording in recordings:
            if len(recording.args.test_envs) > 2:
                self.tally.add(Event.MANY_HELD_OUT, place)
            else:
                yield self._found(recording, place, has_done)

    def evaluations(self, run: Found) -> dict[str, Any]:
        self.spool.seek(run.offset)
        return dict(from_json(self.spool.readline()))

    def _found(self, recording: Recording, place: str, has_done: bool) -> Found:
        args, attempt = recording.args, recording.kept_attempt()
        steps, evaluations = list(attempt), _evaluations(recording, attempt)
        resolved = self._normalised(recording.hparams)
        searched = {k: v for k, v in resolved.items() if k not in known.NETWORK}
        conditions: dict[str, Value] = {
            "backbone": known.backbone(args.dataset, resolved),
            "holdout_fraction": args.holdout_fraction,
            "uda_holdout_fraction": args.uda_holdout_fraction,
        }
        flags = {f"--{k}": v for k, v in self._normalised(args.model_extra or {}).items()}
        if args.task != "domain_generalization":
            flags["--task"] = args.task
        # An override that restates a fixed default changes nothing.
        overrides = {
            name: value
            for name, value in self._normalised(args.hparams).items()
            if name not in known.NETWORK and name not in known.FIXED
        }
        fixed = {
            k: resolved[k] for k, usual in known.FIXED.items() if resolved.get(k, usual) != usual
        }
        line = to_json(evaluations) + b"\n"
        identity = to_json([args.algorithm, args.dataset, args.trial_seed, args.hparams_seed])
        offset = self.spool.seek(0, os.SEEK_END)
        self.spool.write(line)
        return Found(
            folder=place,
            dataset=sys.intern(args.dataset),
            algorithm=sys.intern(args.algorithm),
            domains=recording.domains,
            held_out=tuple(sorted(args.test_envs)),
            trial_seed=args.trial_seed,
            hparams_seed=args.hparams_seed,
            seed=args.seed,
            hparams=freeze(searched),
            conditions=freeze(conditions),
            variant=freeze(flags | overrides | fixed),
            steps=args.steps or 0,
            eval_every=args.checkpoint_freq or 0,
            reached=steps[-1] + 1,
            spacing=math.gcd(*steps[:-1]),  # the last step need not be a multiple of the spacing
            has_gaps=recording.has_gaps,
            is_in_doubt=recording.is_in_doubt or not has_done,
            fault=Event.NOT_DONE if self.needs_done and not has_done else None,
            oddities=_oddities(evaluations["accuracies"], evaluations["log"]),
            checksum=hashlib.sha256(identity + line).hexdigest()[:20],
            offset=offset,
        )

    def _normalised(self, values: Mapping[str, object]) -> dict[str, Value]:
        return {name: _value(value) for name, value in values.items() if name not in self.ignored}


def _value(value: object) -> Value:
    if isinstance(value, float) and math.isfinite(value):
        # A draw such as 10**u can differ in its last bit from one machine to the next.
        return int(value) if value.is_integer() and abs(value) < 2**53 else float(f"{value:.12g}")
    return value if isinstance(value, int | str) else json.dumps(value, sort_keys=True)


def _evaluations(recording: Recording, attempt: Mapping[int, dict[str, Any]]) -> dict[str, Any]:
    records, steps = list(attempt.values()), [step + 1 for step in attempt]
    splits = splits_of(recording.domains, recording.args.test_envs)
    keys = [f"env{domain}_{part}_acc" for domain, part in splits]
    seconds = sum(
        record["step_time"] * (step - before) if is_number(record.get("step_time")) else math.nan
        for record, step, before in zip(records, steps, [0, *steps], strict=False)
    )
    logged = [
        key
        for key in dict.fromkeys(key for record in records for key in record)
        if key not in _NOT_LOGGED and not (key.startswith("env") and key.endswith("_acc"))
    ]
    return {
        "steps": steps,
        "accuracies": [[accuracy(record, key) for record in records] for key in keys],
        "log": [{k: r[k] for k in logged if is_number(r.get(k))} for r in records],
        "seconds": seconds if math.isfinite(seconds) else None,
    }


def _oddities(
    accuracies: Sequence[Sequence[float]], log: Sequence[Mapping[str, float]]
) -> tuple[Event, ...]:
    totals = {
        Event.NAN_ACCURACY: sum(map(sum, accuracies)),
        Event.NAN_LOSS: sum(sum(entry.values()) for entry in log),
    }
    return tuple(event for event, total in totals.items() if not math.isfinite(total))
