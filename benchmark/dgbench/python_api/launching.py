"""Planning and launching a sweep from Python. See docs/python.md."""

import os
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, TypeAlias

import pandas as pd
import pydantic

from dgbench.errors import InputError, LaunchStoppedError
from dgbench.progress import Callback
from dgbench.python_api import calls
from dgbench.python_api.calls import Device, Names, PathLike
from dgbench.python_api.frames import hparam_columns
from dgbench.python_api.sweep import SweepFrames
from dgbench.report.frames import with_training
from dgbench.workflow import MAX_WORKERS, launch, plan
from dgbench.workflow.lookup import SweepRequest, open_store
from dgbench.workflow.scores import Query

Sweep: TypeAlias = pydantic.SkipValidation[PathLike | Mapping[str, Any]]
Overrides: TypeAlias = str | Sequence[str] | Mapping[str, Any]
Workers: TypeAlias = Annotated[int, pydantic.Field(ge=1, le=MAX_WORKERS)]


@calls.checked
def launch_sweep(
    sweep: Sweep,
    *,
    name: str | None = None,
    set: Overrides = (),
    on: Literal["local", "slurm"] = "local",
    workers: Workers | None = None,
    device: Device = "auto",
    wait: bool = False,
    rerun: Names = (),
    replay: bool | None = None,
    store: PathLike | None = None,
    data_dir: PathLike | None = None,
    progress: Callback | None = None,
) -> SweepFrames:
    """Trains what the sweep still lacks, and returns what `read_sweep` would.

    `sweep` is a sweep file, a bundled or launched sweep's name, or a dict with a file's keys. In a
    dict, a class may stand for a name, and a dataset's `data` for its `path`. The keywords are the
    flags of `dgbench sweep launch`. `progress` gets each `Message` and `Progress`, and then nothing
    is printed.

    Raises InputError for a sweep that cannot run, and LaunchError if the launch cannot go on. On an
    interrupt, local workers save and stop before KeyboardInterrupt is raised. Failed runs give a
    warning, and holes in the table.
    """
    opened, machine = open_store(store), plan.Machine(on, device, workers)
    request = _request(sweep, name, set, data_dir).with_replay(replay)
    with calls.reporting(progress) as reporter:
        try:
            done = launch.launch_sweep(
                request, opened, machine, calls.names_of(rerun), wait, reporter
            )
        except LaunchStoppedError as stop:
            if not stop.interrupted:
                raise
            reporter.tell(str(stop))
            raise KeyboardInterrupt from None
        if done.failures:
            reporter.warn(done.failures)
        if done.next_step:
            reporter.tell(done.next_step)
    return SweepFrames(done.plan, opened, Query(plugins=done.classes))


@calls.checked
def plan_sweep(
    sweep: Sweep,
    *,
    name: str | None = None,
    set: Overrides = (),
    on: Literal["local", "slurm"] = "local",
    workers: Workers | None = None,
    device: Device = "auto",
    estimate: bool = False,
    pilot: PathLike | None = None,
    budget: str | int | None = None,
    store: PathLike | None = None,
    data_dir: PathLike | None = None,
    progress: Callback | None = None,
) -> pd.DataFrame:
    """The sweep's runs, with the `state` of each. It changes nothing in the store.

    The arguments are those of `launch_sweep`. The SLURM jobs, and with `estimate` the expected time
    and disk, are reported as messages. So is what the sweep would detect, going by its own finished
    runs or by the sweep `pilot`. `attrs["designs"]` then lists other ways to spend its runs, or a
    `budget` of runs or of time, such as "8h".
    """
    request, machine = _request(sweep, name, set, data_dir), plan.Machine(on, device, workers)
    with calls.reporting(progress) as reporter:
        design = plan.DesignQuery(None if pilot is None else os.fspath(pilot), budget)
        planned = plan.plan_sweep(request, open_store(store), machine, estimate, reporter, design)
        for line in filter(None, [planned.trains_again, *planned.remarks]):
            reporter.tell(line)
        if planned.advice and planned.advice.lines:
            reporter.tell("\n".join(planned.advice.lines))
    runs = pd.DataFrame(map(_line, planned.runs())).astype({"fold": "Int64"})
    runs = with_training(runs, planned.marks)
    runs.attrs["designs"] = list(planned.advice.designs) if planned.advice else []
    return runs


def _request(
    sweep: Sweep, name: str | None, overrides: Overrides, data_dir: PathLike | None
) -> SweepRequest:
    if not isinstance(sweep, str | os.PathLike | Mapping):
        raise InputError(f"a sweep is a file, a name or a dict, and not {type(sweep).__name__}")
    return SweepRequest(
        # Path would drop a leading "./", which tells a file from a name.
        sweep if isinstance(sweep, Mapping) else os.path.expanduser(sweep),  # noqa: PTH111
        [overrides] if isinstance(overrides, str) else overrides,
        calls.folder_of(data_dir, "DGBENCH_DATA"),
        name,
    )


def _line(run: Mapping[str, Any]) -> dict[str, Any]:
    """With the columns of `SweepFrames.runs`, so that the two can be joined."""
    return {
        "run": run["id"],
        **{key: run[key] for key in ("dataset", "algorithm", "trial", "candidate")},
        "held_out": "+".join(run["held_out"]),
        **({"unused": "+".join(run["unused"])} if "unused" in run else {}),
        "fold": run["fold"][0] if run["fold"] else None,
        "steps": run["steps"],
        "extra_for": ", ".join(run["extra_for"]),
        "state": run["state"],
        **hparam_columns(run["hparams"]),
    }
