"""Finding the sweep that a user means: a file, a bundled sweep, a dict, or one launched before."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dgbench import names
from dgbench.caller import flag_key
from dgbench.errors import InputError
from dgbench.importing.run_source import source_of
from dgbench.planning.plan import Origin, Plan, Run
from dgbench.planning.sweep_file import bundled_sweeps, read_origin
from dgbench.progress import SILENT, Reporter
from dgbench.sharing.portable import portable_text
from dgbench.store import DEFAULT_ROOT, Store
from dgbench.store.results import Result
from dgbench.store.runs import DamagedFileError
from dgbench.workflow.commands import command, overrides_as_typed
from dgbench.workflow.copies import copied_file


@dataclass(frozen=True)
class SweepRequest:
    """A sweep to plan or launch."""

    sweep: str | Mapping[str, Any]
    #: Each as KEY=VALUE, or all as a dict.
    overrides: Sequence[str] | Mapping[str, Any] = ()
    data_dir: str | None = None
    #: In place of the name that it would have.
    name: str | None = None

    @property
    def typed_overrides(self) -> Sequence[str]:
        from dgbench.planning.sweep_dict import as_overrides

        given = self.overrides
        return as_overrides(given) if isinstance(given, Mapping) else given

    def with_replay(self, replay: bool | None) -> "SweepRequest":
        """None leaves it to the sweep."""
        if replay is None:
            return self
        return replace(self, overrides=[*self.typed_overrides, f"replay={str(replay).lower()}"])


def open_store(root: str | os.PathLike[str] | None = None) -> Store:
    return Store(Path(root or os.environ.get("DGBENCH_STORE") or DEFAULT_ROOT))


@contextmanager
def origin_to_launch(request: SweepRequest, store: Store, reporter: Reporter) -> Iterator[Origin]:
    """A dict's data and classes are in a temporary folder, which lasts as long as this block."""
    from dgbench.planning import sweep_dict

    overrides = request.typed_overrides
    with tempfile.TemporaryDirectory(prefix="dgbench-") as folder:
        if isinstance(request.sweep, str):
            origin = _named_origin(request.sweep, overrides, store, reporter)
            if request.name and request.name != origin.name:
                check_new_name(request.name)
                origin = origin.model_copy(update={"name": request.name})
        else:
            origin = sweep_dict.origin_of(request.sweep, request.name, Path(folder), reporter.warn)
            check_new_name(origin.name)
        if imported := imported_plan(origin.name, store):
            raise InputError(
                f"the name {origin.name} belongs to a sweep imported from "
                f"{source_of(imported).tool}, which a launch would replace; give this sweep "
                "another name"
            )
        # Of identical overrides the last is kept, since a later one wins.
        distinct = tuple(dict.fromkeys([*origin.overrides, *overrides][::-1]))[::-1]
        data_dir = request.data_dir or origin.data_dir
        yield origin.model_copy(update={"overrides": distinct, "data_dir": data_dir})


def _named_origin(sweep: str, overrides: Iterable[str], store: Store, reporter: Reporter) -> Origin:
    """A file or a bundled sweep starts from its text. Any other name keeps its last options."""
    bundled = bundled_sweeps()
    if _is_path(sweep):
        return read_origin(Path(sweep))
    if name := names.find(sweep, bundled):
        return bundled[name]
    if not (last := store.sweeps.plan(sweep)):
        raise _unknown(sweep, [*bundled, *store.sweeps.names()], store)
    require_changeable(last, overrides)
    origin = last.origin
    if copy := copied_file(last, store):
        what_to_do = "Give the path of the one" if origin.file else "Run the script of the one"
        raise InputError(f"{_in_a_copy(origin.name, *copy)}. {what_to_do} that you mean")
    if origin.file and Path(origin.file).exists():
        origin = origin.model_copy(update={"text": read_origin(Path(origin.file)).text})
    elif origin.file:
        reporter.tell(
            f"{origin.file} is gone; using the last launch's copy. If it moved, give its path."
        )
    if origin.overrides:
        reporter.tell(f"Keeping the last launch's {overrides_as_typed(origin.overrides)}")
    return origin


def require_changeable(plan: Plan, overrides: Iterable[str]) -> None:
    source, consequence = source_of(plan), "it cannot be launched or changed"
    if source.tool and any("refine" in each.casefold() for each in overrides):
        consequence = "its runs have no predictions or weights, and cannot be refined"
    source.require_launchable(consequence)


def imported_plan(name: str, store: Store) -> Plan | None:
    with suppress(InputError):  # a damaged plan is not in the way
        plan = store.sweeps.plan(name)
        return plan if plan and not source_of(plan).can_launch else None
    return None


def plan_as_stored(name: str, store: Store) -> Plan | None:
    """The sweep of this name, if it has no file here that it could be planned from."""
    if imported := imported_plan(name, store):
        return imported
    if _is_path(name) or names.find(name, bundled_sweeps()):
        return None
    plan = store.sweeps.plan(name)
    return plan if plan and plan.merged else None


def check_new_name(name: str) -> None:
    """For a sweep that is not named after a file. Commands have to find it by this name."""
    if not name.strip() or not name.isprintable() or name.startswith("-") or _is_path(name):
        problem = f"{name!r} is empty, or would be taken for a path or a flag"
        raise InputError(problem, flag_key("name"))
    if names.find(name, bundled_sweeps()):
        raise InputError(f"{name} is a bundled sweep; choose another", flag_key("name"))


def warn_if_name_is_taken(origin: Origin, store: Store, reporter: Reporter) -> None:
    with suppress(InputError):  # a damaged plan is about to be replaced
        last = store.sweeps.plan(origin.name)
        if last and _is_other_sweep(origin, last):
            reporter.warn(
                f"the name {origin.name} meant {_described(last)} until now. That sweep's "
                "runs are kept; launch it again to get its table"
            )


def launched_plan(sweep: str, store: Store, reporter: Reporter = SILENT) -> Plan:
    """The sweep as it was last launched."""
    name = Path(sweep).stem if _is_path(sweep) else sweep
    plan = store.sweeps.plan(name)
    if plan is None:
        if Path(sweep).is_file() or names.find(name, bundled_sweeps()):
            raise InputError(
                f"{sweep} has not been launched in the store {store.root}. "
                f"Launch it with: {command('sweep launch', sweep, store)}"
            )
        raise _unknown(name, store.sweeps.names(), store)
    if _is_path(sweep) and Path(sweep).is_file():
        given, last = read_origin(Path(sweep)), plan.origin
        if tool := source_of(plan).tool:
            raise InputError(
                f"the sweep named {name} was imported from {tool}, and not launched from {sweep}. "
                "Give its name to read that one"
            )
        if given.text != last.text and given.file == last.file:
            reporter.warn(
                f"{sweep} has changed since it was last launched; this is the launched version"
            )
        elif _is_other_sweep(given, plan):
            raise InputError(
                f"the sweep named {name} was last launched from {_described(plan)}, and not from "
                f"{sweep}. Give its name to read that one, or launch {sweep}"
            )
    elif plan.has_outside_code and (copy := copied_file(plan, store)):
        reporter.warn(f"{_in_a_copy(name, *copy)}. Its runs are checked against the first")
    return plan


def _in_a_copy(name: str, original: Path, copy: Path) -> str:
    return f"the sweep {name} was launched with {original}, but this project has its own {copy}"


def run_with_id(plan: Plan, run_id: str) -> Run:
    """By its id, or the start of it."""
    found = [run for run in plan.runs() if run.id.startswith(run_id.casefold())]
    if len(found) != 1:
        raise InputError(
            f"{names.count(len(found), 'run')} of {plan.origin.name} have an id that starts with "
            f"{run_id!r}; `dgbench sweep plan --format json` lists the ids"
        )
    return found[0]


def result_of(run: Run, store: Store) -> Result:
    """Raises InputError if the run has none that can be used."""
    try:
        result = store.runs.result(run.id)
    except DamagedFileError as error:
        raise InputError(f"{error}; the next launch replaces it") from error
    if result is None:
        failed = store.runs.state(run.id) == "failed"
        raise InputError(f"{run} has {'failed' if failed else 'not ended'}, and so has no result")
    return result


def _described(plan: Plan) -> str:
    origin = plan.origin
    if origin.file or origin.python:
        return origin.file or "a dict in Python"
    return "a pack or another store" if plan.merged else "the bundled sweep"


def _is_other_sweep(given: Origin, launched: Plan) -> bool:
    """True for another sweep of the same name. False for the same one, even moved or copied."""
    last = launched.origin
    if launched.merged:
        return portable_text(given.text) != last.text
    if given.file == last.file:
        return False
    # Paths are relative to the file, so the same text in two folders may mean different runs.
    recipes = [each.recipe for each in launched.datasets]
    recipes += [dataset.recipe_of(row) for dataset, row in launched.rows()]
    reads_files = (
        launched.plugin_files
        or any(each.options != each.components[0].options for each in launched.datasets)
        or any(each.frozen or (each.backbone and each.backbone.fingerprint) for each in recipes)
    )
    return given.text != last.text or bool(reads_files and last.file and Path(last.file).exists())


def _is_path(sweep: str) -> bool:
    return sweep.casefold().endswith(".toml") or os.sep in sweep


def _unknown(name: str, known: Sequence[str], store: Store) -> InputError:
    problem = f"{names.unknown(name, known, 'sweep')} (The store is {store.root}.)"
    if Path(f"{name}.toml").is_file():
        problem = f"{name} has not been launched in the store {store.root}; the file is {name}.toml"
    return InputError(problem)
