"""Reads the runs in one run folder's results.jsonl. The file usually holds one run."""

import codecs
import itertools
import json
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any

import pydantic
from pydantic_core import from_json

from dgbench.importing.tally import Event, Tally

_Count = Annotated[int, pydantic.Field(ge=0, lt=2**53)]
_Name = Annotated[str, pydantic.Field(min_length=1)]
#: DomainBed sorts the keys, so every record starts with this.
_RECORD_START = b'{"args"'


class Args(pydantic.BaseModel):
    """The flags of DomainBed's training script. Flags added by a fork become extra fields."""

    model_config = pydantic.ConfigDict(extra="allow")

    algorithm: _Name
    dataset: _Name
    test_envs: Annotated[frozenset[_Count], pydantic.Field(min_length=1)]
    hparams_seed: int
    trial_seed: int
    seed: int = 0
    holdout_fraction: pydantic.FiniteFloat = 0.2
    uda_holdout_fraction: pydantic.FiniteFloat = 0.0
    task: str = "domain_generalization"
    steps: _Count | None = None
    checkpoint_freq: _Count | None = None
    #: What --hparams overrode.
    hparams: dict[str, Any] = {}

    @pydantic.field_validator("hparams", mode="before")
    @classmethod
    def _parsed(cls, given: object) -> object:
        return from_json(given) if given and isinstance(given, str) else given or {}


#: Flags that change nothing about training.
_INCIDENTAL = ("data_dir", "output_dir", "skip_model_save", "save_model_every_checkpoint")


@dataclass
class Recording:
    """The records that have the same flags and hyperparameters."""

    args: Args
    hparams: dict[str, Any]
    domains: int
    #: The records of each attempt, by step. A restart begins a new attempt.
    attempts: list[dict[int, dict[str, Any]]] = field(default_factory=lambda: [{}])
    #: True if the folder's `done` file may not mean that these records are complete.
    is_in_doubt: bool = False
    has_gaps: bool = False

    def kept_attempt(self) -> dict[int, dict[str, Any]]:
        """The latest attempt that got furthest, so a crashed rerun never hides a finished run."""
        return dict(sorted(max(reversed(self.attempts), key=max).items()))


def read_recordings(content: bytes, place: str, tally: Tally) -> list[Recording]:
    found: dict[str, Recording] = {}
    header: object = None
    current = None
    for number, record in _records(content):
        if record and "fd_env0_in_acc" in record and "env0_in_acc" not in record:
            tally.add(Event.SECOND_PHASE, f"{place}:{number}")
            continue
        if record and header != (own := (record.pop("args"), record.pop("hparams", {}))):
            if matching := _recording_for(found, *own, record):
                header, current = own, matching
            else:
                record = None
        if record is None or current is None:
            tally.add(Event.BAD_LINE, f"{place}:{number}")
            if current:  # the bad line may be the run's last record, unless a good one follows
                current.is_in_doubt = current.has_gaps = True
            continue
        step, attempt = record["step"], current.attempts[-1]
        if step in attempt and step == min(attempt):
            current.attempts.append(attempt := {})
        elif step in attempt:
            tally.add(Event.REPEATED_STEP, f"{place}:{number}")
        attempt[step] = record
        current.is_in_doubt = False
    for recording in found.values():
        recording.is_in_doubt |= len(found) > 1
        if len(recording.attempts) > 1:
            tally.add(Event.RESTARTED, place)
    return list(found.values())


def is_number(value: object) -> bool:
    return type(value) is float or (type(value) is int and abs(value) < 2**53)


def accuracy(record: dict[str, Any], key: str) -> float:
    value: Any = record.get(key)
    return value if is_number(value) and 0 <= value <= 1 else math.nan


def _records(content: bytes) -> Iterator[tuple[int, dict[str, Any] | None]]:
    """Yields each line's number and record. The record is None if the line is not a valid one."""
    for number, line in enumerate(content.removeprefix(codecs.BOM_UTF8).splitlines(), 1):
        if not line.strip():
            continue
        record = _record(line)
        if record is None and (start := line.rfind(_RECORD_START)) > 0:
            # A restart appends its first record to the line that the crash cut off.
            yield number, _record(line[:start])
            record = _record(line[start:])
        yield number, record


def _record(text: bytes) -> dict[str, Any] | None:
    with suppress(ValueError):
        record = from_json(text)
        if isinstance(record, dict) and isinstance(record.get("args"), dict):
            step: Any = record.get("step")
            if is_number(step) and 0 <= step < 2**53 and step == int(step):
                record["step"] = int(step)
                return record
    return None


def _recording_for(
    found: dict[str, Recording], flags: dict[str, Any], hparams: object, record: dict[str, Any]
) -> Recording | None:
    flags = {name: value for name, value in flags.items() if name not in _INCIDENTAL}
    key = json.dumps([flags, hparams], sort_keys=True)
    if key not in found:
        try:
            args = Args.model_validate(flags)
        except pydantic.ValidationError:
            return None
        domains = next(i for i in itertools.count() if f"env{i}_out_acc" not in record)
        if not isinstance(hparams, dict) or not args.test_envs < set(range(domains)):
            return None
        found[key] = Recording(args, hparams, domains)
    return found[key]
