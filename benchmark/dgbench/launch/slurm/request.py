"""What each job asks of SLURM. Sweep settings override the user's, which override the defaults."""

import math
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import platformdirs

from dgbench import names
from dgbench.api.options import Options
from dgbench.caller import flag
from dgbench.errors import InputError, under_key
from dgbench.planning import sweep_file
from dgbench.planning.plan import Plan
from dgbench.planning.slurm_settings import Slurm, megabytes, minutes
from dgbench.seeds import digest

DEFAULT_MINUTES = 4 * 60
DEFAULT_MAX_JOBS = 16
_MOST_WARNING_SECONDS = 180
#: Sites often ask users to export these as SBATCH_* variables. sbatch would let them override the
#: sweep file.
_FROM_VARIABLES = ("partition", "account", "qos", "constraint", "reservation")
_GPU_OPTIONS = {"gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket"}


@dataclass(frozen=True, kw_only=True)
class Request:
    #: By sbatch's long names. True stands for a flag with no value.
    options: Mapping[str, str | bool]
    setup: tuple[str, ...]
    minutes: int
    cpus: int
    gpus: int
    #: How many runs a job trains at once.
    workers: int
    device: str
    max_jobs: int

    @property
    def warning_seconds(self) -> int:
        """How long before its time limit a job is told to save. SLURM may add up to a minute."""
        return min(_MOST_WARNING_SECONDS, self.minutes * 60 // 4)

    @property
    def digest(self) -> str:
        """A hash that is the same for jobs that can replace each other."""
        return digest([self.options, self.setup, self.workers, self.device, sys.executable])

    def jobs_for(self, runs: int) -> int:
        return min(self.max_jobs, math.ceil(runs / self.workers))

    def flags(self) -> list[str]:
        options = sorted(self.options.items())
        return [f"--{name}" if value is True else f"--{name}={value}" for name, value in options]

    def __str__(self) -> str:
        gpus = names.count(self.gpus, "GPU") if self.gpus else "no GPU"
        limit = timedelta(minutes=self.minutes)
        at_once = f"{names.count(self.workers, 'run')} at a time"
        return f"{gpus}, {names.count(self.cpus, 'CPU')}, a time limit of {limit}, {at_once}"


def config_file() -> Path:
    named = os.environ.get("DGBENCH_CONFIG")
    folder = platformdirs.user_config_path("dgbench")
    return Path(named).expanduser() if named else folder / "config.toml"


def make_request(
    plan: Plan, device: str, workers: int | None, warn: Callable[[str], None]
) -> Request:
    """`workers` is the number of runs to train at once over all jobs. It overrides `max_jobs`."""
    site = _site_settings()
    settings = Slurm.parse(sweep_file.parse(plan.origin).slurm).over(site)
    try:
        with under_key("slurm"):
            return _request(settings, plan.threads, device, workers, warn)
    except InputError as error:
        error.file = plan.origin.file or plan.origin.name
        if site.model_fields_set:
            error.file += f", with {config_file()}"
        raise


def _request(
    settings: Slurm, threads: int, device: str, workers: int | None, warn: Callable[[str], None]
) -> Request:
    options: dict[str, str | bool] = {k: v for k, v in settings.extra.items() if v is not False}
    gpus = _add_gpus(options, settings.gpus)
    if device == "mps" or (device == "cuda" and not gpus):
        raise InputError(f"{flag('device', device)}, but the jobs ask for no such GPU", "gpus")
    if settings.runs_per_gpu and not gpus:
        warn("slurm.runs_per_gpu has no effect, since the jobs ask for no GPU")
    if gpus:
        per_job = gpus * (settings.runs_per_gpu or 1)
    else:
        per_job = max(1, (settings.cpus or 1) // threads)
    cpus = settings.cpus or per_job * threads
    if cpus < per_job * threads:
        warn(f"each job runs {per_job * threads} threads on {names.count(cpus, 'CPU')}")
    limit = DEFAULT_MINUTES if settings.time is None else minutes(settings.time)
    options |= settings.model_dump(include=set(_FROM_VARIABLES), exclude_none=True)
    options |= {"time": str(limit), "cpus-per-task": str(cpus), "requeue": True}
    options |= {"nodes": "1", "ntasks-per-node": "1"}
    if settings.mem is not None:
        options["mem"] = f"{megabytes(settings.mem)}M"
    _add_variables(options, warn)
    return Request(
        options=options,
        setup=tuple(settings.setup),
        minutes=limit,
        cpus=cpus,
        gpus=gpus,
        workers=per_job,
        device=device if gpus else "cpu",
        max_jobs=math.ceil(workers / per_job) if workers else settings.max_jobs or DEFAULT_MAX_JOBS,
    )


def _add_gpus(options: dict[str, str | bool], gpus: int | None) -> int:
    """Adds the GPU request to `options`, and returns the number of GPUs.

    `slurm.extra` may already ask for them in the site's own way, for example by GPU type.
    """
    others = str(options.get("gres", "")).split(",")
    asked = [str(options[name]) for name in _GPU_OPTIONS & options.keys()]
    asked += [resource for resource in others if resource.partition(":")[0] == "gpu"]
    if not asked:
        if gpus:  # --gres works under every select plugin, and --gpus does not
            options["gres"] = ",".join(filter(None, [f"gpu:{gpus}", *others]))
        return gpus or 0
    last = asked[0].rpartition(":")[2]
    count = int(last) if last.isdecimal() else 1
    if gpus not in (None, count):
        raise InputError(f"is {gpus}, but slurm.extra asks for {names.count(count, 'GPU')}", "gpus")
    return count


def _add_variables(options: dict[str, str | bool], warn: Callable[[str], None]) -> None:
    for variable, value in sorted(os.environ.items()):
        name = variable.removeprefix("SBATCH_").lower()
        if not variable.startswith("SBATCH_") or not value:
            continue
        if name in _FROM_VARIABLES and value.isprintable():
            if options.setdefault(name, value) != value:
                warn(f"{variable} is ignored, since [slurm] asks for {options[name]}")
        else:
            warn(f"{variable} is ignored; options for sbatch go in [slurm]")


def _site_settings() -> Slurm:
    file = config_file()
    if not file.exists() and not os.environ.get("DGBENCH_CONFIG"):
        return Slurm()
    text = sweep_file.read_toml_text(file, "config file")
    try:
        return _Config.parse(sweep_file.load_toml(text)).settings()
    except InputError as error:
        error.file = str(file)
        raise


class _Config(Options):
    slurm: sweep_file.Table = {}

    @classmethod
    def _explain_unknown(cls, key: str) -> str:
        return f"unknown key {key!r}; this file holds a [slurm] table and nothing else"

    def settings(self) -> Slurm:
        with under_key("slurm"):
            return Slurm.parse(self.slurm)
