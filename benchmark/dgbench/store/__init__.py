"""The only code that knows the files on disk. docs/store.md describes them."""

import json
import os
import tempfile
from pathlib import Path

from dgbench.errors import InputError
from dgbench.files import write_atomically
from dgbench.store.declarations import Declarations
from dgbench.store.kept import Kept
from dgbench.store.run_claims import Claims, StoreWriteError, is_out_of_room
from dgbench.store.runs import Runs
from dgbench.store.sweeps import Sweeps

FORMAT = 1
DEFAULT_ROOT = Path("results/store")


class Store:
    """Opening a store writes nothing. Call `create` before the first write."""

    def __init__(self, root: Path | str = DEFAULT_ROOT) -> None:
        self.root = Path(root).expanduser().absolute()
        self._format_file = self.root / "format.json"
        self._check_format()
        self.runs = Runs(self.root)
        self.kept = Kept(self.root)
        self.claims = Claims(self.root, self.runs, self.kept)
        self.sweeps = Sweeps(self.root)
        self.declarations = Declarations(self.root / "declared")

    def exists(self) -> bool:
        return self._format_file.exists()

    def create(self) -> None:
        if not self.exists():
            write_atomically(self._format_file, json.dumps({"format": FORMAT}).encode())

    def check_writable(self) -> None:
        """Raises OSError. It writes real data, because a full quota still allows an empty file."""
        self.root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=self.root, buffering=0) as file:
            for _ in range(2):  # on a full disk, the first write may be partial and not fail
                file.write(os.urandom(1 << 15))
            os.fsync(file.fileno())

    def is_full(self, error: BaseException) -> bool:
        """True if the error comes from a full disk or quota of this store, not of another disk."""
        if isinstance(error, StoreWriteError) or not is_out_of_room(error):
            return is_out_of_room(error)
        try:
            self.check_writable()
        except OSError as own:
            return is_out_of_room(own)
        return False

    def _check_format(self) -> None:
        try:
            version = json.loads(self._format_file.read_bytes())["format"]
        except FileNotFoundError:
            return
        except OSError as error:
            raise InputError(f"{self.root} cannot be a store: {error.strerror}") from error
        except (ValueError, KeyError, TypeError) as error:
            problem = f'is damaged; it should hold {{"format": {FORMAT}}}'
            raise InputError(f"{self._format_file} {problem}") from error
        if version != FORMAT:
            raise InputError(
                f"{self.root} has store format {version}, and this dgbench reads format "
                f"{FORMAT}; upgrade dgbench"
            )
