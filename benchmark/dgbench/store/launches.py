"""A launch's folder, through which its processes communicate, also across machines."""

import itertools
import json
import secrets
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import pydantic

from dgbench.errors import InputError
from dgbench.files import names_in, write_atomically
from dgbench.planning.plan import Plan
from dgbench.seeds import digest
from dgbench.store.lease import Holder, Lease, live_holder
from dgbench.store.run_claims import StoreWriteError


@dataclass(frozen=True)
class Event:
    """A worker's report to the process that started it. That process adds the "died" events."""

    kind: (
        Literal["claimed", "training", "done", "diverged", "failed", "left"]
        | Literal["crowded", "notice", "gave-up", "died"]
    )
    run_id: str = ""
    step: int = 0
    text: str = ""


def taken_over(run_id: str) -> Event:
    return Event("left", run_id, text="another worker has taken it over")


class Submission(pydantic.BaseModel, frozen=True):
    """How to find a launch's SLURM jobs. It is written before the first is submitted."""

    cluster: str
    #: Unique to this launch, so its jobs can be found even if their ids were never recorded.
    job_name: str
    #: Where the jobs write. It shows that a copy of the store does not own these jobs.
    folder: str
    #: A digest of what each job asks for and does.
    request: str
    #: The flags that launch it again in the same way.
    flags: tuple[str, ...]


class Launch:
    """One launch's plan, its processes' leases, their logs, and a file that asks them to stop."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        #: Its path within the store.
        self.key = "/".join(folder.parts[-4:])
        self._read_up_to: dict[str, int] = {}

    def plan(self) -> Plan:
        return read_plan(self.folder / "plan.json")

    def save_plan(self, plan: Plan) -> None:
        write_atomically(self.folder / "plan.json", plan.model_dump_json().encode())

    def plan_stamp(self) -> int:
        """Changes whenever the plan is saved."""
        return (self.folder / "plan.json").stat().st_mtime_ns

    def submission(self) -> Submission | None:
        """None for a local launch."""
        try:
            return Submission.model_validate_json((self.folder / "slurm.json").read_bytes())
        except (OSError, pydantic.ValidationError):
            return None

    def save_submission(self, submission: Submission) -> None:
        write_atomically(self.folder / "slurm.json", submission.model_dump_json().encode())

    def request_stop(self, out_of_room: bool = False) -> None:
        """Uses empty files, because a full disk usually still has room for them."""
        if out_of_room:
            (self.folder / "full").touch()
        (self.folder / "stop").touch()

    def stop_requested(self) -> bool:
        return (self.folder / "stop").exists()

    def ran_out_of_room(self) -> bool:
        return (self.folder / "full").exists()

    def enrol(self, process: str, job: str = "") -> Lease:
        draft = self.folder / f".{secrets.token_hex(8)}.lease"
        lease = Lease(draft, Holder.this_process(self.key, process, job))
        draft.rename(self.folder / f"{process}.lease")
        return lease

    def holder(self, process: str) -> Holder | None:
        return live_holder(self.folder / f"{process}.lease")

    def holders(self) -> list[Holder]:
        return list(filter(None, map(live_holder, self.folder.glob("[!.]*.lease"))))

    def job_folder(self, worker: str) -> Path:
        """The folder must not be reused: submitit would mix up two jobs that have the same id."""
        return self.folder / worker

    def new_name(self, prefix: str) -> str:
        """Reserves a name that is new in this launch, and creates its `job_folder`."""
        for number in itertools.count(1):
            with suppress(FileExistsError):
                self.job_folder(f"{prefix}-{number}").mkdir()
                break
        return f"{prefix}-{number}"

    def logs(self, worker: str = "*") -> list[Path]:
        return sorted(self.folder.glob(f"{worker}/*_log.out"))

    def new_log(self, worker: str) -> Path:
        """The log path for a worker that is not started by submitit, and so has no log from it."""
        return self.job_folder(worker) / "worker_log.out"

    def emit(self, worker: str, event: Event) -> None:
        path = self.folder / f"{worker}.events"
        try:
            with path.open("ab") as file:
                file.write(json.dumps(asdict(event)).encode() + b"\n")
        except OSError as error:
            raise StoreWriteError(f"cannot write {path}: {error.strerror}") from error

    def new_events(self, worker: str) -> list[Event]:
        """The events since the last call. A half-written event is left for the next call."""
        start = self._read_up_to.get(worker, 0)
        try:
            with (self.folder / f"{worker}.events").open("rb") as file:
                file.seek(start)
                *lines, unfinished = file.read().split(b"\n")
                self._read_up_to[worker] = file.tell() - len(unfinished)
        except FileNotFoundError:
            return []
        events = []
        for line in lines:
            with suppress(ValueError):  # a full disk cut it short
                events.append(Event(**json.loads(line)))
        return events

    def count_fruitless(self, job: str, was_fruitless: bool) -> int:
        """Records this allocation. Returns how many in a row made no progress in this job."""
        tally = self.folder / f"job-{job}.fruitless"
        if not was_fruitless:
            tally.unlink(missing_ok=True)
            return 0
        with tally.open("ab") as file:
            file.write(b".")
            return file.tell()

    def add_note(self, text: str) -> None:
        """Saves a message for the user, from a job whose output nobody is watching."""
        with suppress(OSError):
            write_atomically(self.folder / "notes" / digest(text)[:16], text.encode())

    def notes(self) -> list[str]:
        folder = self.folder / "notes"
        return [(folder / name).read_text("utf-8", "replace") for name in names_in(folder)]


def read_plan(file: Path) -> Plan:
    try:
        return Plan.model_validate_json(file.read_bytes())
    except pydantic.ValidationError as error:
        raise InputError(
            f"{file} is damaged, or was written by a newer dgbench. Launch the sweep from its "
            "file again; its finished runs will be reused"
        ) from error
