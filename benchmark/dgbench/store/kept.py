"""Kept files: a run's predictions and weights. docs/kept-files.md describes them.

A result lists its files with their checksums, and a file counts only if it matches. So a result and
its files always come from one training. A file is named after its checksum, so a new training never
writes over the files of the result that it has yet to replace.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import pydantic
import safetensors

from dgbench.errors import InputError
from dgbench.files import GONE, names_in
from dgbench.planning.plan import KeptKind, Run
from dgbench.store.predictions import Predictions
from dgbench.store.results import Result
from dgbench.store.runs import UnreadableFileError

KEPT_FILE = re.compile(
    r"kept/[0-9a-f]{2}/(?P<id>[0-9a-f]{20})\.(?P<kind>predictions|weights)(-[0-9]{1,10})?"
    r"\.[0-9a-f]{16}\.safetensors"
)
_KEY = "kept"
_Step = Annotated[int, pydantic.Field(ge=0, lt=10**10)]


class NotKeptError(InputError):
    """The run did not keep this file, or the file is missing or damaged."""


class Checksum(pydantic.BaseModel, frozen=True):
    sha256: str = pydantic.Field(pattern="^[0-9a-f]{64}$")
    size: pydantic.NonNegativeInt

    @classmethod
    def of(cls, content: bytes) -> "Checksum":
        return cls(sha256=hashlib.sha256(content).hexdigest(), size=len(content))


@dataclass(frozen=True)
class KeptFile:
    run_id: str
    kind: KeptKind
    #: None for predictions, which hold every step.
    step: int | None
    checksum: Checksum

    @property
    def name(self) -> str:
        """Relative to a store or a pack."""
        what = self.kind if self.step is None else f"{self.kind}-{self.step}"
        run_id, start = self.run_id, self.checksum.sha256[:16]
        return f"kept/{run_id[:2]}/{run_id}.{what}.{start}.safetensors"


class Listing(pydantic.BaseModel, frozen=True):
    """What a result says that its run kept."""

    predictions: Checksum | None = None
    #: By step.
    weights: dict[_Step, Checksum] = {}
    #: By metric: the step that is best on source validation, or None if no step has a score.
    best: dict[str, _Step | None] = {}

    @classmethod
    def of(cls, provenance: Mapping[str, Any]) -> "Listing":
        try:
            return cls.model_validate(provenance.get(_KEY, {}))
        except pydantic.ValidationError:
            return cls()

    def files(self, run_id: str) -> list[KeptFile]:
        files = [KeptFile(run_id, "weights", step, each) for step, each in self.weights.items()]
        if self.predictions:
            files.insert(0, KeptFile(run_id, "predictions", None, self.predictions))
        return files


@dataclass(frozen=True, kw_only=True)
class NewFiles:
    """What a run that has just ended keeps. `Claim.finish` writes them."""

    predictions: Predictions | None = None
    #: By step: a state dict, as safetensors.
    weights: Mapping[int, bytes] = field(default_factory=dict)
    #: As in `Listing`. A run counts as having its weights only for the metrics named here.
    best: Mapping[str, int | None] = field(default_factory=dict)

    def listed_in(self, result: Result, run_id: str) -> tuple[Result, dict[KeptFile, bytes]]:
        """The result with these files' checksums, and each file's content."""
        encoded = self.predictions.encode() if self.predictions else None
        listing = Listing(
            predictions=Checksum.of(encoded) if encoded else None,
            weights={step: Checksum.of(each) for step, each in sorted(self.weights.items())},
            best=dict(self.best),
        )
        provenance = without_listing(result.provenance)
        if listed := listing.model_dump(mode="json", exclude_defaults=True):
            provenance[_KEY] = listed
        contents = {
            file: encoded or b"" if file.step is None else self.weights[file.step]
            for file in listing.files(run_id)
        }
        return replace(result, provenance=provenance), contents


def check_content(file: KeptFile, content: bytes, result: Result) -> None:
    """For a file from elsewhere. Raises ValueError unless it is what its result lists."""
    if Checksum.of(content) != file.checksum:
        raise ValueError("its checksum does not match")
    if file.step is None:
        Predictions.decode(content, result.steps, result.splits).names()
    elif file.step not in result.steps:
        raise ValueError("its run was not evaluated at this step")
    else:
        try:
            safetensors.deserialize(content)  # type: ignore[no-untyped-call]
        except safetensors.SafetensorError as error:
            raise ValueError("it is not a safetensors file") from error


def without_listing(provenance: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in provenance.items() if key != _KEY}


class Kept:
    """Every method that reads raises NotKeptError or UnreadableFileError."""

    def __init__(self, root: Path) -> None:
        self._root = root
        #: By path and time of change, since a launch asks more than once.
        self._digests: dict[tuple[Path, int], str] = {}

    def path(self, file: KeptFile) -> Path:
        return self._root / file.name

    def predictions(self, run_id: str, result: Result) -> Predictions:
        if not (checksum := Listing.of(result.provenance).predictions):
            raise NotKeptError(f"run {run_id} kept no predictions")
        file = KeptFile(run_id, "predictions", None, checksum)
        try:
            return Predictions.decode(self.read(file), result.steps, result.splits)
        except ValueError as error:
            raise NotKeptError(f"{self.path(file)} is damaged ({error})") from error

    def weights(self, run_id: str, result: Result, step: int) -> bytes:
        """The algorithm's state dict as it was scored at this step, for `safetensors.*.load`."""
        if not (checksum := Listing.of(result.provenance).weights.get(step)):
            raise NotKeptError(f"run {run_id} kept no weights of step {step}")
        return self.read(KeptFile(run_id, "weights", step, checksum))

    def read(self, file: KeptFile) -> bytes:
        with _reading(path := self.path(file)):
            if self.has(file) and Checksum.of(content := path.read_bytes()) == file.checksum:
                return content
        raise NotKeptError(f"{path} is {'damaged' if path.exists() else 'missing'}")

    def has(self, file: KeptFile, verify: bool = False) -> bool:
        """Without `verify` it goes by the size, and reads nothing."""
        with _reading(path := self.path(file)):
            if path.is_file() and (status := path.stat()).st_size == file.checksum.size:
                return not verify or self._digest(path, status.st_ctime_ns) == file.checksum.sha256
        return False

    def present(self, run_id: str, result: Result) -> Listing:
        """What the result lists, without the files that are gone."""
        listing = Listing.of(result.provenance)
        there = {file.step for file in listing.files(run_id) if self.has(file)}
        return Listing(
            predictions=listing.predictions if None in there else None,
            weights={step: each for step, each in listing.weights.items() if step in there},
            best={name: step for name, step in listing.best.items() if not step or step in there},
        )

    def damaged(self, run_id: str, result: Result) -> list[Path]:
        files = Listing.of(result.provenance).files(run_id)
        return [self.path(f) for f in files if self.path(f).exists() and not self.has(f, True)]

    def lacking(
        self, run: Run, result: Result, metric: str, verify: bool = False
    ) -> tuple[KeptKind, ...]:
        """What a finished run has to keep and does not. `metric` is the sweep's `select_metric`."""
        listing = Listing.of(result.provenance)
        by_step = {file.step: file for file in listing.files(run.id)}

        def is_there(kind: KeptKind) -> bool:
            if kind == "weights" and listing.best.get(metric) is None:
                return metric in listing.best  # no checkpoint can be selected
            file = by_step.get(listing.best[metric] if kind == "weights" else None)
            return file is not None and self.has(file, verify)

        return tuple(kind for kind in run.keep if not is_there(kind))

    def names(self) -> Iterator[re.Match[str]]:
        """Every file, whether a result lists it or not. A match has its run's `id` and `kind`."""
        for shard in names_in(self._root / "kept"):
            for name in names_in(self._root / "kept" / shard):
                if found := KEPT_FILE.fullmatch(f"kept/{shard}/{name}"):
                    yield found

    def _digest(self, path: Path, changed: int) -> str:
        if (path, changed) not in self._digests:
            with path.open("rb") as file:
                self._digests[path, changed] = hashlib.file_digest(file, "sha256").hexdigest()
        return self._digests[path, changed]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Leaves the block if the file is gone."""
    try:
        yield
    except OSError as error:
        if error.errno not in GONE:
            raise UnreadableFileError(f"cannot read {path}: {error.strerror}") from error
