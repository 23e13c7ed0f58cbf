"""The sweeps that have been launched, and each launch's folder."""

import json
import re
import secrets
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import pydantic

from dgbench.errors import InputError
from dgbench.planning.plan import Plan
from dgbench.seeds import digest
from dgbench.store.files import names_in, write_atomically
from dgbench.store.lease import Holder, Lease, live_holder


@dataclass(frozen=True)
class Event:
    """What a worker tells its launcher."""

    kind: Literal["claimed", "training", "done", "diverged", "failed", "left", "notice", "gave-up"]
    run_id: str = ""
    step: int = 0
    text: str = ""


class Launch:
    """One launch's plan, its processes' leases, their logs, and a file that asks them to stop."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._read_up_to: dict[str, int] = {}

    def plan(self) -> Plan:
        return _read_plan(self.folder / "plan.json")

    def request_stop(self) -> None:
        (self.folder / "stop").touch()

    def stop_requested(self) -> bool:
        return (self.folder / "stop").exists()

    def enrol(self, process: str) -> Lease:
        draft = self.folder / f".{process}.lease"
        lease = Lease(draft)
        draft.rename(self.folder / f"{process}.lease")
        return lease

    def holder(self, process: str) -> Holder | None:
        return live_holder(self.folder / f"{process}.lease")

    def is_live(self) -> bool:
        return any(self.holder(lease.stem) for lease in self.folder.glob("[!.]*.lease"))

    def job_folder(self, worker: str) -> Path:
        """Never reused: submitit would take an old job's files for a new one's of the same id."""
        return self.folder / worker

    def logs(self, worker: str = "*") -> list[Path]:
        return sorted(self.folder.glob(f"{worker}/*_log.out"))

    def emit(self, worker: str, event: Event) -> None:
        with (self.folder / f"{worker}.events").open("ab") as file:
            file.write(json.dumps(asdict(event)).encode() + b"\n")

    def new_events(self, worker: str) -> list[Event]:
        """The events since the last call, leaving a half-written one for the next."""
        start = self._read_up_to.get(worker, 0)
        try:
            with (self.folder / f"{worker}.events").open("rb") as file:
                file.seek(start)
                *lines, unfinished = file.read().split(b"\n")
                self._read_up_to[worker] = file.tell() - len(unfinished)
        except FileNotFoundError:
            return []
        return [Event(**json.loads(line)) for line in lines]


class Sweeps:
    def __init__(self, root: Path) -> None:
        self._folder = root / "sweeps"

    def names(self) -> list[str]:
        files = [self._folder / folder / "name" for folder in names_in(self._folder)]
        return [json.loads(file.read_bytes()) for file in files if file.exists()]

    def plan(self, name: str) -> Plan | None:
        """The sweep as it was last launched."""
        file = self._folder_of(name) / "plan.json"
        return _read_plan(file) if file.exists() else None

    def save(self, plan: Plan) -> None:
        folder = self._folder_of(plan.origin.name)
        write_atomically(folder / "plan.json", plan.model_dump_json().encode())
        write_atomically(folder / "name", json.dumps(plan.origin.name).encode())

    def new_launch(self, plan: Plan) -> Launch:
        now = time.time_ns()
        stamp = time.strftime("%Y%m%dT%H%M%S", time.gmtime(now // 10**9))
        name = f"{stamp}.{now // 10**6 % 1000:03}-{secrets.token_hex(3)}"
        folder = self._folder_of(plan.origin.name) / "launches" / name
        write_atomically(folder / "plan.json", plan.model_dump_json().encode())
        return Launch(folder)

    def launches(self, name: str) -> list[Launch]:
        """Oldest first."""
        folder = self._folder_of(name) / "launches"
        return [Launch(folder / launch) for launch in names_in(folder)]

    def _folder_of(self, name: str) -> Path:
        folded = name.casefold()
        safe = re.sub(r"[^a-z0-9_-]", "_", folded)[:60]
        return self._folder / (safe if safe == folded else f"{safe}-{digest(folded)[:8]}")


def _read_plan(file: Path) -> Plan:
    try:
        return Plan.model_validate_json(file.read_bytes())
    except pydantic.ValidationError as error:
        raise InputError(
            f"{file} is damaged, or was written by a newer dgbench. Launch the sweep from its "
            "file again; its finished runs will be reused"
        ) from error
