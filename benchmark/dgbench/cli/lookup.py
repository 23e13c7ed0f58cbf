"""What the SWEEP argument refers to: a file, a bundled sweep, or one launched before."""

import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from dgbench import names
from dgbench.cli.options import tell, warn
from dgbench.errors import InputError
from dgbench.planning.plan import Origin, Plan, Run
from dgbench.planning.sweep_file import bundled_sweeps, read_origin
from dgbench.store import DEFAULT_ROOT, Store


def origin_to_launch(
    sweep: str, overrides: Sequence[str], data_dir: str | None, store: Store
) -> Origin:
    """A file or a bundled sweep starts from its text. Any other name keeps its last flags."""
    bundled = bundled_sweeps()
    if _is_path(sweep):
        origin = read_origin(Path(sweep))
    elif name := names.find(sweep, bundled):
        origin = bundled[name]
    elif last := store.sweeps.plan(sweep):
        refuse_imported(last, "it cannot be launched or changed")
        origin = last.origin
        if origin.file and Path(origin.file).exists():
            origin = read_origin(Path(origin.file))
        else:
            tell(
                f"{origin.file} is gone; using the last launch's copy. If it moved, give its path."
            )
        if last.origin.overrides:
            tell(f"Keeping the last launch's {shlex.join(_set_flags(last.origin.overrides))}")
        overrides = [*last.origin.overrides, *overrides]
        data_dir = data_dir or last.origin.data_dir
    else:
        raise _unknown(sweep, [*bundled, *store.sweeps.names()], store)
    if imported := imported_plan(origin.name, store):
        raise InputError(
            f"the name {origin.name} belongs to a sweep imported from {imported.imported_from}, "
            "which a launch would replace; give the sweep file another name"
        )
    # Of identical overrides the last is kept, since a later one wins.
    distinct = tuple(dict.fromkeys(overrides[::-1]))[::-1]
    return origin.model_copy(update={"overrides": distinct, "data_dir": data_dir})


def imported_plan(name: str, store: Store) -> Plan | None:
    with suppress(InputError):  # a damaged plan is not in the way
        plan = store.sweeps.plan(name)
        return plan if plan and plan.imported_from else None
    return None


def refuse_imported(plan: Plan, consequence: str) -> None:
    if plan.imported_from:
        raise InputError(
            f"{plan.origin.name} was imported from {plan.imported_from}, so {consequence}. "
            "To train its methods here, name them in a sweep file"
        )


def check_new_name(name: str) -> None:
    """For a sweep that has no file. Commands have to be able to find it by this name."""
    if not name.strip() or not name.isprintable() or name.startswith("-") or _is_path(name):
        raise InputError(f"{name!r} is empty, or would be taken for a path or a flag", "--name")
    if names.find(name, bundled_sweeps()):
        raise InputError(f"{name} is a bundled sweep; choose another", "--name")


def warn_if_name_is_taken(origin: Origin, store: Store) -> None:
    with suppress(InputError):  # a damaged plan is about to be replaced
        last = store.sweeps.plan(origin.name)
        if last and _is_namesake(origin, last):
            warn(
                f"the name {origin.name} meant {last.origin.file or 'the bundled sweep'} until "
                "now. That sweep's runs are kept; launch it again to get its table"
            )


def launched_plan(sweep: str, store: Store) -> Plan:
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
        if plan.imported_from:
            raise InputError(
                f"the sweep named {name} was imported from {plan.imported_from}, and not launched "
                f"from {sweep}. Give its name to read that one"
            )
        if given.text != last.text and given.file == last.file:
            warn(f"{sweep} has changed since it was last launched; this is the launched version")
        elif _is_namesake(given, plan):
            raise InputError(
                f"the sweep named {name} was last launched from {last.file or 'the bundled file'}, "
                f"and not from {sweep}. Give its name to read that one, or launch {sweep}"
            )
    return plan


def find_run(plan: Plan, run_id: str) -> Run:
    """A run to train again."""
    refuse_imported(plan, "its runs cannot be trained again")
    return run_with_id(plan, run_id)


def run_with_id(plan: Plan, run_id: str) -> Run:
    """By its id, or the start of it."""
    found = [run for run in plan.runs() if run.id.startswith(run_id.casefold())]
    if len(found) != 1:
        raise InputError(
            f"{names.count(len(found), 'run')} of {plan.origin.name} have an id that starts with "
            f"{run_id!r}; `dgbench sweep plan --format json` lists the ids"
        )
    return found[0]


def command(verb: str, sweep: str, store: Store, *arguments: str) -> str:
    """A command line to offer the user, which works from the current directory."""
    return f"dgbench {verb} {shlex.join([sweep, *arguments, *_store_flags(store)])}"


def relaunch_command(
    plan: Plan, store: Store, arguments: Sequence[str] = (), where: Sequence[str] | None = None
) -> str:
    """`where` is the flags that choose the machine, and by default those of the last launch."""
    origin = plan.origin
    if plan.imported_from:
        if arguments:
            refuse_imported(plan, "it has accuracies alone, and no launch can add to them")
        return " ".join([origin.text, *map(shlex.quote, _store_flags(store))])
    if where is None:  # a cluster's sweep must not be offered to its login node
        last = [launch.submission() for launch in store.sweeps.launches(origin.name)[-1:]]
        where = [flag for submission in last if submission for flag in submission.flags]
    sweep, flags = origin.name, _set_flags(origin.overrides)
    if origin.file and Path(origin.file).exists():
        sweep = _short(Path(origin.file))
    if origin.data_dir:
        flags += ["--data-dir", _short(Path(origin.data_dir))]
    return command("sweep launch", sweep, store, *flags, *where, *arguments)


def _is_namesake(given: Origin, launched: Plan) -> bool:
    """Whether this is another sweep of the same name, and not the same one moved or copied."""
    last = launched.origin
    if given.file == last.file:
        return False
    # Paths are relative to the file, so the same text in two folders may mean different runs.
    reads_files = launched.plugin_files or any(
        each.options != each.components[0].options or each.backbone.fingerprint or each.frozen
        for each in launched.datasets
    )
    return given.text != last.text or bool(reads_files and last.file and Path(last.file).exists())


def _is_path(sweep: str) -> bool:
    return sweep.casefold().endswith(".toml") or os.sep in sweep


def _short(path: Path) -> str:
    relative = str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
    return str(path) if relative.startswith("-") else relative


def _store_flags(store: Store) -> list[str]:
    return [] if store.root == DEFAULT_ROOT.absolute() else ["--store", _short(store.root)]


def _set_flags(overrides: Sequence[str]) -> list[str]:
    return [word for override in overrides for word in ("--set", override)]


def _unknown(name: str, known: Sequence[str], store: Store) -> InputError:
    problem = f"{names.unknown(name, known, 'sweep')} (The store is {store.root}.)"
    if Path(f"{name}.toml").is_file():
        problem = f"{name} has not been launched in the store {store.root}; the file is {name}.toml"
    return InputError(problem)
