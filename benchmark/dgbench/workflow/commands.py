"""What to type next, as a shell command or as a Python call. It works from the current folder."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from dgbench import names
from dgbench.caller import in_python, is_command_line
from dgbench.importing.run_source import source_of
from dgbench.planning.plan import Plan
from dgbench.planning.sweep_file import bundled_sweeps
from dgbench.store import DEFAULT_ROOT, Store
from dgbench.workflow.copies import copied_file

_REPEATABLE = ("set", "rerun")


def command(verb: str, sweep: str, store: Store, *flags: str) -> str:
    """`verb` and `flags` are as the command line has them."""
    words = [*flags, *_store_flags(store)]
    if is_command_line():
        return f"dgbench {verb} {shlex.join([sweep, *words])}"
    arguments = ", ".join([in_python(sweep), *_keywords(words)])
    if verb == "sweep launch":
        return f"dgbench.launch_sweep({arguments})"
    return f"dgbench.read_sweep({arguments}).{verb.removeprefix('sweep ')}()"


def relaunch_command(
    plan: Plan, store: Store, arguments: Sequence[str] = (), where: Sequence[str] | None = None
) -> str:
    """`where` is the flags that choose the machine. The default is those of the last launch."""
    origin, source = plan.origin, source_of(plan)
    if import_command := source.import_command(with_folders=True):
        if arguments:
            source.require_launchable("it has accuracies alone, and no launch can add to them")
        return " ".join([import_command, *map(shlex.quote, _store_flags(store))])
    if where is None:  # a cluster's sweep must not be offered to its login node
        last = [launch.submission() for launch in store.sweeps.launches(origin.name)[-1:]]
        where = [flag for submission in last if submission for flag in submission.flags]
    sweep, flags = origin.name, _set_flags(origin.overrides)
    if origin.file and Path(origin.file).stem == origin.name and Path(origin.file).exists():
        copy = copied_file(plan, store)
        sweep = _short(copy[1] if copy else Path(origin.file))
    if origin.data_dir:
        flags += ["--data-dir", _short(Path(origin.data_dir))]
    if plan.merged and not names.find(sweep, bundled_sweeps()):
        sweep = f"{sweep}.toml"  # only a file of the user's own can be launched
    return command("sweep launch", sweep, store, *flags, *where, *arguments)


def overrides_as_typed(overrides: Sequence[str]) -> str:
    words = _set_flags(overrides)
    return shlex.join(words) if is_command_line() else ", ".join(_keywords(words))


def _keywords(flags: Sequence[str]) -> list[str]:
    given: dict[str, list[object]] = defaultdict(list)
    words = iter(flags)
    for word in words:
        name = word.removeprefix("--").replace("-", "_")
        value = True if name == "wait" else next(words)
        given[name].append(int(value) if name == "workers" else value)
    return [
        f"{name}={in_python(values if name in _REPEATABLE else values[-1])}"
        for name, values in given.items()
    ]


def _short(path: Path) -> str:
    relative = str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
    return str(path) if relative.startswith("-") else relative


def _store_flags(store: Store) -> list[str]:
    return [] if store.root == DEFAULT_ROOT.absolute() else ["--store", _short(store.root)]


def _set_flags(overrides: Sequence[str]) -> list[str]:
    return [word for override in overrides for word in ("--set", override)]
