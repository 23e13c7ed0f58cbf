"""The runs that have ended. A file's name gives its run's state, so a listing gives them all."""

import json
import os
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Literal, TypeAlias

from dgbench.errors import InputError
from dgbench.files import names_in, write_atomically
from dgbench.store.results import Failure, Result

State: TypeAlias = Literal["done", "diverged", "failed"]
Fault: TypeAlias = Literal["damaged", "unreadable"]

#: The states that are results, and are never retried.
FINISHED: tuple[State, ...] = ("done", "diverged")
# In order of precedence, since stores that were copied together may hold two files for one run.
_SUFFIXES: dict[State, str] = {
    "done": ".done.jsonl",
    "diverged": ".diverged.jsonl",
    "failed": ".failed.json",
}


class DamagedFileError(Exception):
    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"{path} is damaged ({cause})")
        self.path = path


class UnreadableFileError(InputError):
    """The file may be undamaged, so its run is not trained again."""


class Runs:
    def __init__(self, root: Path) -> None:
        self._folder = root / "runs"
        self.replaced = root / "replaced"

    def path(self, run_id: str, state: State) -> Path:
        return self._folder.joinpath(run_id[:2], run_id + _SUFFIXES[state])

    def state(self, run_id: str) -> State | None:
        return next((state for state in _SUFFIXES if self.path(run_id, state).exists()), None)

    def fresh_state(self, run_id: str) -> State | None:
        """Like `state`, but first opens the folder to refresh the NFS cache.

        Otherwise NFS may report a new file as missing for a minute.
        """
        with suppress(FileNotFoundError), os.scandir(self._folder / run_id[:2]):
            pass
        return self.state(run_id)

    def states(self) -> dict[str, State]:
        """Every run that has ended, in any sweep. It reads no file, so it sees no `fault`."""
        files = [
            name for shard in names_in(self._folder) for name in names_in(self._folder / shard)
        ]
        return {
            name.removesuffix(suffix): state
            for state, suffix in reversed(_SUFFIXES.items())
            for name in files
            if name.endswith(suffix)
        }

    def files(self) -> Iterator[tuple[str, Path]]:
        """Yields the run id and the path of each result or failure file."""
        for shard in names_in(self._folder):
            for name in names_in(self._folder / shard):
                if name.endswith(tuple(_SUFFIXES.values())):
                    yield name.partition(".")[0], self._folder.joinpath(shard, name)

    def states_of(self, run_ids: Collection[str]) -> dict[str, State]:
        """The states of the given runs, for those that have ended."""
        # One listing is faster than a lookup for each run, unless there are few runs.
        state_of = self.states().get if len(run_ids) > 100 else self.state
        return {run_id: state for run_id in run_ids if (state := state_of(run_id))}

    def result(self, run_id: str, sums: Collection[str] | None = None) -> Result | None:
        """None if the run has no result. Raises DamagedFileError or UnreadableFileError."""
        for state in FINISHED:
            path = self.path(run_id, state)
            try:
                result = Result.decode(path.read_bytes(), sums)
                result.check_is_of(run_id, state)
                return result
            except FileNotFoundError:
                continue
            except OSError as error:
                raise UnreadableFileError(f"cannot read {path}: {error.strerror}") from error
            except ValueError as error:
                raise DamagedFileError(path, error) from error
        return None

    def fault(self, run_id: str) -> Fault | None:
        """What is wrong with the run's result, if it has one that cannot be used."""
        try:
            self.result(run_id, sums=())
        except DamagedFileError:
            return "damaged"
        except UnreadableFileError:
            return "unreadable"
        return None

    def failure(self, run_id: str) -> Failure | None:
        path = self.path(run_id, "failed")
        try:
            saved = json.loads(path.read_bytes())
            return Failure(**{key: saved[key] for key in ("error", "traceback", "provenance")})
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError):
            return Failure(error=f"{path} is damaged", traceback="", provenance={})

    def put(self, run_id: str, ending: Result | Failure) -> None:
        """Stores a run that was trained elsewhere. A worker writes through its claim instead."""
        if isinstance(ending, Result):
            path, content = self.path(run_id, ending.state), ending.encode()
        else:
            path, content = self.path(run_id, "failed"), json.dumps(asdict(ending)).encode()
        with suppress(FileNotFoundError):
            if path.read_bytes() == content:
                return
        write_atomically(path, content)

    def is_imported(self, run_id: str) -> bool:
        """True if the result is imported, so no launch can make it again, or is unreadable."""
        try:
            result = self.result(run_id, sums=())
        except DamagedFileError:
            return False
        except UnreadableFileError:
            return True
        return result is not None and "imported_from" in result.provenance

    def set_aside(self, path: Path) -> None:
        """Moves a run's file to `replaced/`, so that it is trained again and nothing is lost."""
        self.replaced.mkdir(exist_ok=True)
        with suppress(FileNotFoundError):
            path.rename(self.place_aside(path))

    def place_aside(self, path: Path) -> Path:
        return self.replaced / f"{time.time_ns()}-{path.name}"
