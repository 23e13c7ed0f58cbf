"""Starting a plugin package, and checking a plugin."""

import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from pathlib import Path

from dgbench import names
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
) -> Iterator[dict[str, str]]:
    """Runs each check in turn, and yields its `kind`, `plugin`, `name`, `state` and `detail`."""
    from dgbench.checks import CheckFailed, CheckSkipped, checks_for

    checks = checks_for(name, plugins, data_dir)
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
