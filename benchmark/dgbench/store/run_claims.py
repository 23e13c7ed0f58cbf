"""Claims: one worker at a time may train a run, and only that worker can write for it.

Attempt N at a run is the folder `work/ID/N`. It is created under a hidden name and then renamed. If
several workers try at once, only one rename succeeds. That worker writes every file in a staging
folder inside it, and renames the file into place. The next worker to claim the run first removes
the earlier staging folders. If a stalled worker wakes up, its renames then fail, so there is no gap
between a check and a write.
"""

import dataclasses
import errno
import hashlib
import json
import secrets
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Self

from dgbench.files import free_bytes, names_in, replacing
from dgbench.store import curves
from dgbench.store.kept import Kept, Listing, NewFiles
from dgbench.store.lease import Holder, Lease, expire, last_holder, live_holder
from dgbench.store.results import Failure, Result
from dgbench.store.runs import FINISHED, DamagedFileError, Runs, UnreadableFileError

_LOST_RACE = (errno.ENOTEMPTY, errno.EEXIST, errno.ENOENT, errno.ESTALE)
_SETBACKS, _CHECKPOINT = "setbacks.json", "checkpoint.pt"
#: Beside the checkpoint of a run that trains again for its files: a hash of its present result.
_REPLACES = "replaces"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class ClaimLostError(Exception):
    """The claim expired and another worker has taken the run."""


class StoreWriteError(Exception):
    """The store cannot be written to, as on a full disk. It is not the run's fault."""


def is_out_of_room(error: BaseException | None) -> bool:
    """Whether a full disk or quota is behind this error."""
    if isinstance(error, OSError) and error.errno in _NO_ROOM:
        return True
    return error is not None and is_out_of_room(error.__cause__)


@dataclasses.dataclass(frozen=True)
class Activity:
    holder: Holder
    step: int
    #: How long those steps took.
    seconds: float = 0.0
    attempt: int = 1


class Claim:
    def __init__(
        self,
        run_id: str,
        staging: Path,
        lease: Lease,
        runs: Runs,
        kept: Kept,
        launch: str = "",
        taken_from: Holder | None = None,
    ) -> None:
        self.run_id, self._launch = run_id, launch
        #: The worker that died or stalled while it had the run, if the last one did.
        self.taken_from = taken_from
        self._staging, self._lease, self._runs, self._kept = staging, lease, runs, kept
        self._work = staging.parent.parent
        self.checkpoint = self._work / _CHECKPOINT
        self._setbacks = self._work / _SETBACKS
        #: How many evaluations `add_to_curves` has been given.
        self.evaluations_reported = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def release(self) -> None:
        self._lease.release()
        if _is_left_over(self._work, self._runs):
            shutil.rmtree(self._work, ignore_errors=True)

    def report_step(self, step: int, seconds: float = 0.0) -> None:
        """Records progress for `status`. Like every write, it raises if the claim was lost."""
        with self._writing(self._staging.parent / "step", sync=False) as file:
            file.write(b"%d %.3f" % (step, seconds))

    def add_to_curves(self, piece: Result) -> None:
        """The file is this attempt's own, so a worker that has lost the claim harms no other."""
        attempt = self._staging.parent
        with self._explaining(path := attempt / curves.FILE_NAME):
            with path.open("ab") as file:
                file.write(piece.encode())
            for earlier in [] if self.evaluations_reported else _attempts(self._work):
                if earlier < int(attempt.name):
                    (self._work / str(earlier) / curves.FILE_NAME).unlink(missing_ok=True)
        self.evaluations_reported += len(piece.steps)

    def setbacks(self) -> list[str]:
        """The reasons why this launch had to repeat work on the run since it last made progress."""
        return _read_setbacks(self._setbacks, self._launch)

    def add_setback(self, cause: str) -> None:
        content = json.dumps({self._launch: [*self.setbacks(), cause]})
        with self._writing(self._setbacks) as file:
            file.write(content.encode())

    def clear_setbacks(self) -> None:
        self._drop(self._setbacks)

    @contextmanager
    def writing_checkpoint(self) -> Iterator[BinaryIO]:
        if earlier := _hash_of_result(self.run_id, self._runs):
            with self._writing(self._work / _REPLACES) as file:
                file.write(earlier)
        with self._writing(self.checkpoint) as file:
            yield file

    def drop_checkpoint(self) -> None:
        self._drop(self.checkpoint)

    def earlier_files(self) -> Listing:
        """Those that the run still has, if it has a result and is trained again for others."""
        with suppress(DamagedFileError, UnreadableFileError):
            if result := self._runs.result(self.run_id, sums=()):
                return self._kept.present(self.run_id, result)
        return Listing()

    def free_bytes(self) -> int:
        return free_bytes(self._work)

    def finish(self, result: Result, files: NewFiles | None = None) -> None:
        """Writes the files, and then the result that lists them. An earlier result is set aside."""
        result = self._keep(files or NewFiles(), result)
        paths = {state: self._runs.path(self.run_id, state) for state in FINISHED}
        earlier = [path for path in paths.values() if path.exists()]
        for path in earlier:  # copied, so that the run has a result at every moment
            with self._writing(self._runs.place_aside(path)) as file:
                file.write(path.read_bytes())
        with self._writing(paths[result.state]) as file:
            file.write(result.encode())
        for path in set(earlier) - {paths[result.state]}:
            self._drop(path)
        self._drop(self._work / _REPLACES)  # the two results may be equal

    def fail(self, failure: Failure) -> None:
        with self._writing(self._runs.path(self.run_id, "failed")) as file:
            file.write(json.dumps(dataclasses.asdict(failure), indent=1).encode())
        self.clear_setbacks()

    def start_over(self) -> None:
        """Sets the run's result aside and drops its checkpoint and its curves."""
        self.drop_checkpoint()
        self.report_step(0)
        for state in (*FINISHED, "failed"):
            self._runs.set_aside(self._runs.path(self.run_id, state))

    def _keep(self, files: NewFiles, result: Result) -> Result:
        result, contents = files.listed_in(result, self.run_id)
        for each, content in contents.items():
            # Predictions are not worth the wait: their checksum shows what a power cut has spoilt.
            with self._writing(self._kept.path(each), sync=each.kind == "weights") as file:
                file.write(content)
        return result

    def _drop(self, path: Path) -> None:
        with suppress(FileNotFoundError):
            path.rename(self._staging / "dropped")
            (self._staging / "dropped").unlink()

    @contextmanager
    def _writing(self, path: Path, sync: bool = True) -> Iterator[BinaryIO]:
        with self._explaining(path):
            if not path.is_relative_to(self._work):
                path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path, self._staging, sync) as file:
                yield file

    @contextmanager
    def _explaining(self, path: Path) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not self._staging.exists():
                raise ClaimLostError(self.run_id) from error
            raise StoreWriteError(f"cannot write {path}: {error.strerror or error}") from error


class Claims:
    def __init__(self, root: Path, runs: Runs, kept: Kept) -> None:
        self._folder = root / "work"
        self._runs, self._kept = runs, kept

    def acquire(self, run_id: str, holder: Holder | None = None) -> Claim | None:
        """Claims the run, or returns None if a live worker has it.

        The caller then checks whether the run has already ended.
        """
        work = self._folder / run_id
        earlier = _attempts(work)
        if earlier and live_holder(work / str(earlier[-1]) / "lease"):
            return None
        token = secrets.token_hex(8)
        draft, attempt = work / f".{token}", work / str(earlier[-1] + 1 if earlier else 1)
        lease = None
        try:
            (draft / f"staging-{token}").mkdir(parents=True)
            lease = Lease(draft / "lease", holder)
            draft.rename(attempt)
        except OSError as error:
            if lease:
                lease.release()
            shutil.rmtree(draft, ignore_errors=True)
            if error.errno in _LOST_RACE:
                return None
            raise StoreWriteError(f"cannot write in {work}: {error.strerror}") from error
        for number in earlier:
            _remove_staging(work / str(number))
        taken_from = last_holder(work / str(earlier[-1]) / "lease") if earlier else None
        staging, launch = attempt / f"staging-{token}", holder.launch if holder else ""
        return Claim(run_id, staging, lease, self._runs, self._kept, launch, taken_from)

    def is_held(self, run_id: str) -> bool:
        """Whether a live worker has the run."""
        attempt = _latest_attempt(self.folder_of(run_id))
        return bool(attempt and live_holder(attempt / "lease"))

    def count_setbacks(self, run_id: str, launch: str) -> int:
        """Counts the setbacks that the run's next worker would find.

        This includes the death of the last worker, which is not recorded yet.
        """
        work = self.folder_of(run_id)
        attempt = _latest_attempt(work)
        if not attempt or live_holder(attempt / "lease"):
            return 0
        dead = last_holder(attempt / "lease")
        return len(_read_setbacks(work / _SETBACKS, launch)) + bool(dead and dead.launch == launch)

    def expire(self, run_id: str, activity: Activity) -> None:
        """Frees the claim of a worker that is known to be dead, where the lease cannot show it."""
        expire(self._folder / run_id / str(activity.attempt) / "lease")

    def expire_if(
        self, is_dead: Callable[[Holder], bool], active: Mapping[str, Activity] | None = None
    ) -> None:
        """Frees the claims whose holder `is_dead`, among `active` or else among all live claims."""
        for run_id, activity in (self.active() if active is None else active).items():
            if is_dead(activity.holder):
                self.expire(run_id, activity)

    def is_left_over(self, run_id: str) -> bool:
        return _is_left_over(self.folder_of(run_id), self._runs)

    def clear_away(self, run_id: str) -> None:
        """Removes the work folder of a run that already has its result."""
        if self.is_left_over(run_id) and (claim := self.acquire(run_id)):
            claim.release()

    def discard(self, run_id: str) -> bool:
        """Deletes the unfinished work on a run, unless a live worker has it.

        It does not claim the run, because that would fail on a full disk. The rename stops the
        writes of a worker that is claiming the run at this moment, as it does for a stalled worker.
        """
        if self.is_held(run_id):
            return False
        work = self.folder_of(run_id)
        with suppress(FileNotFoundError):
            shutil.rmtree(work.rename(work.with_name(f"deleted-{secrets.token_hex(8)}")))
        return True

    def folder_of(self, run_id: str) -> Path:
        return self._folder / run_id

    def active(self, wanted: Callable[[str], bool] = lambda _: True) -> dict[str, Activity]:
        """The runs that a live worker is training now."""
        found = {}
        for run_id in filter(wanted, self.begun()):
            attempt = _latest_attempt(self.folder_of(run_id))
            if attempt and (holder := live_holder(attempt / "lease")):
                found[run_id] = Activity(holder, *_read_step(attempt), int(attempt.name))
        return found

    def has_checkpoint(self, run_id: str) -> bool:
        return (self.folder_of(run_id) / _CHECKPOINT).exists()

    def so_far(self, run_id: str, sums: Collection[str] | None = None) -> tuple[int, Result | None]:
        """An unfinished run's step and curves, from the last attempt that began to train it."""
        work = self.folder_of(run_id)
        for attempt in (work / str(number) for number in reversed(_attempts(work))):
            if (attempt / "step").exists():
                return _read_step(attempt)[0], curves.read(attempt, sums)
        return 0, None

    def begun(self) -> list[str]:
        """The runs that have been claimed and still have a work folder."""
        return names_in(self._folder)


def _is_left_over(work: Path, runs: Runs) -> bool:
    """True if the run has a result, and this is not the work of replacing that result."""
    if runs.state(work.name) not in FINISHED:
        return False
    try:
        return (work / _REPLACES).read_bytes() != _hash_of_result(work.name, runs)
    except OSError:
        return True


def _hash_of_result(run_id: str, runs: Runs) -> bytes | None:
    for state in FINISHED:
        with suppress(OSError):
            return hashlib.sha256(runs.path(run_id, state).read_bytes()).hexdigest().encode()
    return None


def _attempts(work: Path) -> list[int]:
    return sorted(int(name) for name in names_in(work) if name.isdecimal())


def _latest_attempt(work: Path) -> Path | None:
    return work / str(numbers[-1]) if (numbers := _attempts(work)) else None


def _remove_staging(attempt: Path) -> None:
    for staging in names_in(attempt):
        if staging.startswith("staging-"):
            with suppress(FileNotFoundError):
                shutil.rmtree(
                    (attempt / staging).rename(attempt / f".{staging}"), ignore_errors=True
                )


def _read_setbacks(file: Path, launch: str) -> list[str]:
    try:
        return list(json.loads(file.read_bytes())[launch])
    except (OSError, ValueError, KeyError, TypeError):
        return []


def _read_step(attempt: Path) -> tuple[int, float]:
    try:
        step, _, seconds = (attempt / "step").read_text().partition(" ")
        return int(step), float(seconds or 0)
    except (OSError, ValueError):
        return 0, 0.0
