"""Reads a sweep file and its `--set` overrides. Names are looked up later."""

import importlib.resources
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from dgbench import names
from dgbench.api.dataset import OptimizerName, SamplerName
from dgbench.api.options import Options
from dgbench.api.space import SHARED_SPACE
from dgbench.caller import flag, flag_key
from dgbench.errors import InputError, under_key
from dgbench.planning.plan import Draws, HoldOut, KeptKind, Origin, ScoreTarget, Select
from dgbench.planning.recipe_keys import RecipeKeys, Steps
from dgbench.planning.recipe_keys import Table as Table
from dgbench.planning.slurm_settings import Slurm

DEFAULT_RULE = "training-domain"
MAX_BYTES = 1_000_000
MAX_NESTING = 20
MAX_TRIALS = 10_000
MAX_RUNS = 1_000_000
_LIST_EXAMPLE = 'algorithms=["ERM", "CORAL"]'

# Other names that users may try for some keys, from DomainBed or from habit.
_OTHER_NAMES = {
    "n_hparams": "candidates",
    "test_envs": "targets",
    "checkpoint_freq": "eval_every",
    "early_stopping": "patience",
    "model": "backbone",
    "lora": "tune",
    "betas": "momentum",
    "amp": "precision",
    "learning_rate": "hparams.lr",
    **dict.fromkeys(["lr_schedule", "scheduler"], "schedule"),
    **dict.fromkeys(["warmup", "warmup_ratio"], "warmup_steps"),
    **dict.fromkeys(["augment", "data_augmentation"], "augmentation"),
    **dict.fromkeys(["seed", "seeds"], "trials"),
    **{key: f"hparams.{key}" for key in SHARED_SPACE},
    **{key: f"algorithm.LABEL.{key}" for key in ("refine", "average")},
    **{
        key: f"backbone_options.{key}"
        for key in ("pretrained", "weights", "freeze_bn", "prompts", "class_names")
    },
}

Names = Annotated[list[str], Field(min_length=1)]


class SweepFile(RecipeKeys):
    algorithms: Names
    datasets: Names
    targets: Annotated[list[str | Names], Field(min_length=1)] | None = None
    hold_out: HoldOut = "each"
    rules: Names = [DEFAULT_RULE]
    trials: int = Field(default=3, ge=1, le=MAX_TRIALS)
    candidates: int = Field(default=20, ge=1)
    compare: list[list[str] | str] = []
    draws: Draws = "shared"
    looks: list[int] = []
    select: Select = "per-trial"
    #: None stands for accuracy or, in regression, rmse.
    select_metric: str | None = None
    score_target: ScoreTarget = "split"
    #: None stands for the dataset's default.
    stratify: bool | None = None
    protocol: str | None = None
    score_histograms: bool | None = None
    image_cache: bool | None = None
    #: None keeps the predictions that are small.
    keep: list[KeptKind] | None = None
    probe: bool = False
    probe_steps: Steps = 10_000
    threads: int = Field(default=1, ge=1, le=1024)
    checkpoint_seconds: float = Field(default=120, ge=0)
    replay: bool = True
    runs_per_worker: int = Field(default=8, ge=1, le=16)
    plugins: list[Path] = []
    hparams: Table = {}
    algorithm: dict[str, Table] = {}
    dataset: dict[str, Table] = {}
    rule: dict[str, Table] = {}
    hierarchy: Table = {}
    slurm: Table = {}

    @classmethod
    def _explain_unknown(cls, key: str) -> str:
        if meant := _OTHER_NAMES.get(key.casefold()):
            return f"unknown key {key!r}. Did you mean {meant!r}?"
        return super()._explain_unknown(key)


class Training(Options):
    """The settings for which a dataset has defaults."""

    steps: Steps
    eval_every: int = Field(ge=1)
    backbone: str
    sampler: SamplerName
    optimizer: OptimizerName
    stratify: bool


class Variant(RecipeKeys):
    """An `[algorithm.LABEL]` table."""

    #: An algorithm, or another row. None if the label is an algorithm's name.
    base: str | None = None
    average: str | None = None
    keep: list[KeptKind] | None = None
    refine: str | Names | None = None

    @property
    def refinements(self) -> list[str]:
        return [self.refine] if isinstance(self.refine, str) else self.refine or []

    @classmethod
    def _explain_unknown(cls, key: str) -> str:
        meant = _OTHER_NAMES.get(key.casefold(), key.casefold())
        table, _, hparam = meant.partition(".")
        where = "A row's hyperparameters go in [hparams.LABEL]"
        if table == "hparams":
            return f"unknown key {key!r}. {where}" + (f": set {hparam!r} there" if hparam else "")
        if table in cls.model_fields:
            return f"unknown key {key!r}. Did you mean {meant!r}?"
        if table in SweepFile.model_fields:
            return f"{meant!r} is the same for all rows; move it above the first [table]"
        return f"{super()._explain_unknown(key)} {where}."


def bundled_sweeps() -> dict[str, Origin]:
    files = sorted(importlib.resources.files("dgbench.sweeps").iterdir(), key=lambda f: f.name)
    return {
        (name := Path(file.name).stem): Origin(name=name, text=file.read_text("utf-8"))
        for file in files
        if file.name.endswith(".toml")
    }


def read_origin(path: Path) -> Origin:
    text = read_toml_text(path, "sweep file")
    return Origin(name=path.stem, file=str(path.parent.resolve() / path.name), text=text)


def read_toml_text(path: Path, what: str) -> str:
    if not path.is_file():
        raise InputError(f"{path}: {names.missing_file(path, what, '*.toml')}")
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: a {what} can have at most {MAX_BYTES:,} bytes")
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: TOML files are UTF-8; save this one as UTF-8") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def folder_of(origin: Origin) -> Path:
    """The folder that the sweep's paths are relative to."""
    if origin.python:
        return Path(origin.python.working_folder)
    return Path(origin.file).parent if origin.file else Path.cwd()


def parse(origin: Origin) -> SweepFile:
    table = load_toml(origin.text)
    if inputs := origin.python:
        for label, name in inputs.data_files.items():
            datasets = table[names.match("dataset", table, "key")]
            datasets[label]["path"] = str(Path(inputs.folder, name))
    sweep = SweepFile.parse(with_overrides(table, origin.overrides), folder_of(origin))
    with under_key("slurm"):
        Slurm.parse(sweep.slurm)
    return sweep


def load_toml(text: str) -> Table:
    too_deep = InputError(f"lists and tables can be nested at most {MAX_NESTING} deep")
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise InputError(f"not valid TOML: {error}{_quote_line(text, str(error))}") from None
    level: list[Any] = [table]
    for _ in range(MAX_NESTING + 1):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
    if level:
        raise too_deep
    return table


def _quote_line(text: str, message: str) -> str:
    found = re.search(r"at line (\d+)", message)
    line = text.split("\n")[int(found[1]) - 1].strip() if found else ""
    return f": {line[:100]}" if line else ""


def with_overrides(table: Table, overrides: Iterable[str]) -> Table:
    """Applies KEY=VALUE overrides to `table`, in place."""
    for override in overrides:
        (*parents, leaf), value = parse_override(override)
        inner = table
        for part in parents:
            inner = inner.setdefault(names.find(part, inner) or part, {})
            if not isinstance(inner, dict):
                raise InputError(
                    f"{_as_typed(override)}: {part} is a value, and has no keys below it"
                )
        inner[names.find(leaf, inner) or leaf] = value
    return table


def parse_override(override: str) -> tuple[list[str], Any]:
    typed_key, equals, typed_value = (part.strip() for part in override.partition("="))
    # Quotes around a part are optional, since a shell removes them.
    part = r""""[^"]+"|'[^']+'|[^."']+"""
    if (
        not equals
        or not typed_value
        or not re.fullmatch(rf"(?:{part})(?:\.(?:{part}))*", typed_key)
    ):
        raise InputError(f"{_as_typed(override)}: expected KEY=VALUE, such as trials=5")
    key = [word.strip("\"'") for word in re.findall(part, typed_key)]
    if len(key) > MAX_NESTING:
        raise InputError(f"{flag_key('set')}: a key can have at most {MAX_NESTING} parts")
    try:
        return key, load_toml(f"value = {typed_value}")["value"]
    except InputError:
        if typed_value[0] not in "[{\"'":
            # A bare word, as in sampler=pooled, or a number that is not valid TOML, as in .001
            return key, float(typed_value) if re.fullmatch(r"\.\d+", typed_value) else typed_value
        raise InputError(
            f"{_as_typed(override)}: the value is not valid TOML. Names in a list need quotes, "
            f"as in {flag('set', _LIST_EXAMPLE)}"
        ) from None


def _as_typed(override: str) -> str:
    return f"{flag_key('set')} {override}"
