"""Examining this machine, or a node of a cluster."""

import importlib.resources
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from dgbench.caller import flag, flag_key
from dgbench.doctor.examination import Finding, examine
from dgbench.errors import InputError
from dgbench.planning.plan import Origin, Plan
from dgbench.planning.planner import make_plan
from dgbench.planning.sweep_file import parse_override
from dgbench.progress import SILENT, Reporter
from dgbench.workflow.launch import require_posix
from dgbench.workflow.plan import Machine


def doctor(
    machine: Machine, overrides: Sequence[str] = (), reporter: Reporter = SILENT
) -> Iterator[Finding]:
    """`overrides` are keys of [slurm]. It writes nothing to the store."""
    require_posix()
    for override in overrides:
        if machine.on != "slurm" or parse_override(override)[0][0].casefold() != "slurm":
            raise InputError(
                f"{flag_key('set')} {override}: the doctor takes only keys of [slurm], such as "
                f"slurm.partition=gpu, and only with {flag('on', 'slurm')}"
            )
    text = importlib.resources.files("dgbench.doctor").joinpath("workload.toml").read_text("utf-8")
    job = ["slurm.gpus=1", "slurm.runs_per_gpu=1"] * (machine.device != "cpu")
    plan = make_plan(Origin(name="doctor", text=text, overrides=(*job, *overrides)), lambda _: None)
    if machine.on == "local":
        yield from examine(plan, machine.device)
    else:
        yield from _on_a_node(plan, machine.device, reporter)


def _on_a_node(plan: Plan, device: str, reporter: Reporter) -> list[Finding]:
    from dgbench.launch.slurm import submit
    from dgbench.launch.slurm.errand import run_in_a_job
    from dgbench.launch.slurm.request import make_request
    from dgbench.workflow.slurm import asking_slurm

    request, here = make_request(plan, device, None, reporter.warn), Path.cwd()
    submit.check_path(here, "working directory", reporter.warn)
    submit.find_cluster()
    with asking_slurm():
        submit.check_request(request, reporter.warn)
        try:
            return run_in_a_job(
                partial(_in_a_job, plan, request.device), request, here, reporter.tell
            )
        except OSError as error:
            raise InputError(f"the job's files cannot be kept in {here}: {error}") from error


def _in_a_job(plan: Plan, device: str) -> list[Finding]:
    return list(examine(plan, device, in_a_job=True))
