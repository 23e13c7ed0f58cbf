"""Commands and text for a report. It gets published, so it names no folder of this machine."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from dgbench.planning.plan import Plan

#: The folders of an absolute path that is a quoted string, or a bare value after `=`.
_FOLDERS = re.compile(r"""(?<=["'=])(?:~?/|[A-Za-z]:[\\/])(?:[^"'\n]*[\\/](?=[^"'\n]))?""")


def without_folders(text: str) -> str:
    return _FOLDERS.sub(lambda found: found[0] if found[0] == "/" else "…/", text)


def launch_command(plan: Plan, arguments: Sequence[str] = ()) -> str:
    """From the sweep file's folder, with the default store and data."""
    origin = plan.origin
    if plan.imported_from:
        # Its folders are absolute, so only a flag starts with a dash.
        given = [w for w in shlex.split(origin.text) if re.match("--(?!name=)", w)]
        tool = plan.imported_from.casefold()
        return shlex.join(["dgbench", "import", tool, "DIR", "--name", origin.name, *given])
    flags = [word for override in origin.overrides for word in ("--set", without_folders(override))]
    sweep = Path(origin.file).name if origin.file else origin.name
    return shlex.join(["dgbench", "sweep", "launch", sweep, *flags, *arguments])


def short_path(path: Path) -> str:
    """Relative to the current folder, or else its last part."""
    whole = path.resolve()
    return str(whole.relative_to(Path.cwd())) if whole.is_relative_to(Path.cwd()) else whole.name
