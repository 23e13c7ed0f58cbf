"""Commands and text for a report. Reports get published, so they must not name local folders."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from dgbench.importing.run_source import source_of
from dgbench.planning.plan import Plan

#: The folders of an absolute path that is a quoted string, or a bare value after `=`.
_FOLDERS = re.compile(r"""(?<=["'=])(?:~?/|[A-Za-z]:[\\/])(?:[^"'\n]*[\\/](?=[^"'\n]))?""")


def without_folders(text: str) -> str:
    return _FOLDERS.sub(lambda found: found[0] if found[0] == "/" else "…/", text)


def launch_command(plan: Plan, arguments: Sequence[str] = ()) -> str:
    """The launch command, to run in the sweep file's folder with the default store and data."""
    origin = plan.origin
    if command := source_of(plan).import_command(with_folders=False):
        return command
    flags = [word for override in origin.overrides for word in ("--set", without_folders(override))]
    sweep = Path(origin.file).name if origin.file else origin.name
    return shlex.join(["dgbench", "sweep", "launch", sweep, *flags, *arguments])


def short_path(path: Path) -> str:
    """The path relative to the current folder, or only its last part if it is outside."""
    whole = path.resolve()
    return str(whole.relative_to(Path.cwd())) if whole.is_relative_to(Path.cwd()) else whole.name
