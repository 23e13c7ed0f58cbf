"""Starting a plugin package, and checking a plugin."""

import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from dgbench import names
from dgbench.caller import flag
from dgbench.errors import InputError
from dgbench.progress import SILENT, Reporter
from dgbench.scaffold import ScaffoldKind, write_package


def new_plugin(name: str, kind: ScaffoldKind, folder: Path) -> list[Path]:
    """Returns the files that it wrote."""
    return list(write_package(name, kind, folder))


def check_plugin(
    name: str,
    only: Sequence[str] = (),
    plugins: Sequence[Path] = (),
    data_dir: str | None = None,
    tracebacks: Reporter = SILENT,
    backbone: str | None = None,
    backbone_options: Sequence[str] = (),
) -> Iterator[dict[str, str]]:
    """Runs each check in turn, and yields its `kind`, `plugin`, `name`, `state` and `detail`.

    Each of `backbone_options` is KEY=VALUE.
    """
    from dgbench.checks import CheckFailed, CheckSkipped, checks_for
    from dgbench.planning.sweep_file import with_overrides

    for typed in backbone_options:
        if not re.fullmatch(r"\w+=.+", typed):
            raise InputError(f"{flag('backbone-option', typed)}: expected KEY=VALUE")
    checks = checks_for(name, plugins, data_dir, backbone, with_overrides({}, backbone_options))
    if only:
        known = dict.fromkeys(each.name for each in checks)
        wanted = {"loads", *(names.match(typed, known, "check") for typed in only)}
        checks = [each for each in checks if each.name in wanted]
    for check in checks:
        try:
            with redirect_stdout(sys.stderr):  # a plugin's prints are no part of a result
                state, detail = "passed", check() or ""
        except CheckSkipped as reason:
            state, detail = "skipped", str(reason)
        except CheckFailed as failure:
            state, detail = "failed", str(failure)
            tracebacks.tell("".join(traceback.format_exception(failure)).rstrip())
        place = {"kind": check.kind, "plugin": check.plugin, "name": check.name}
        yield place | {"state": state, "detail": detail}


def require_each_checked(verdicts: Sequence[dict[str, str]]) -> None:
    """Raises InputError if no check of some plugin ran. `loads` counts only if it stands alone."""
    if not verdicts:
        raise InputError("nothing was checked, since it defines no plugin")
    for _, group in groupby(verdicts, itemgetter("kind", "plugin")):
        loads, *others = group
        if all(verdict["state"] == "skipped" for verdict in others or [loads]):
            skipped = (others or [loads])[0]
            raise InputError(
                f"nothing was checked of {skipped['plugin']}, since {skipped['detail']}"
            )
