"""What each job asks of SLURM. Sweep settings override the user's, which override the defaults."""

import math
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

import platformdirs

from dgbench import names
from dgbench.api.options import Options
from dgbench.caller import flag
from dgbench.errors import InputError, under_key
from dgbench.launch import decoding
from dgbench.launch.decoding import Supply
from dgbench.launch.slurm import cluster, gpus
from dgbench.launch.slurm.cluster import Node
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
#: For a worker that reads image files: CUDA's libraries, batches, and copies of its checkpoint.
_WORKER_MEGABYTES = 16 * 1024
_MEMORY_OPTIONS = ("mem-per-cpu", "mem-per-gpu")


@dataclass(frozen=True, kw_only=True)
class Request:
    #: By sbatch's long names. True stands for a flag with no value.
    options: Mapping[str, str | bool]
    setup: tuple[str, ...]
    minutes: int
    cpus: int
    gpus: int
    #: How many workers a job has.
    workers: int
    device: str
    max_jobs: int
    #: What to ask for instead if the site refuses the defaults for images, the best first.
    fallbacks: tuple["Request", ...] = ()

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

    def nodes(self) -> list[Node]:
        """The nodes of its partitions that are large enough, in service or not."""
        memory = megabytes(self.options.get("mem", 0))
        nodes = _nodes_for(self.options)
        return [each for each in nodes if each.cpus >= self.cpus and each.megabytes >= memory]

    def flags(self) -> list[str]:
        options = sorted(self.options.items())
        return [f"--{name}" if value is True else f"--{name}={value}" for name, value in options]

    @property
    def resources(self) -> str:
        devices = names.count(self.gpus, "GPU") if self.gpus else "no GPU"
        limit = timedelta(minutes=self.minutes)
        return f"{devices}, {names.count(self.cpus, 'CPU')}, a time limit of {limit}"

    def __str__(self) -> str:
        return f"{self.resources}, {names.count(self.workers, 'worker')}"


def config_file() -> Path:
    named = os.environ.get("DGBENCH_CONFIG")
    folder = platformdirs.user_config_path("dgbench")
    return Path(named).expanduser() if named else folder / "config.toml"


def make_request(
    plan: Plan, device: str, workers: int | None, warn: Callable[[str], None]
) -> Request:
    """`workers` is their number over all jobs. It overrides `max_jobs`."""
    site = _site_settings()
    settings = Slurm.parse(sweep_file.parse(plan.origin).slurm).over(site)
    images = decoding.supplies(plan) if device != "cpu" else []
    try:
        with under_key("slurm"):
            return _request(settings, plan.threads, images, device, workers, warn)
    except InputError as error:
        error.file = plan.origin.file or plan.origin.name
        if site.model_fields_set:
            error.file += f", with {config_file()}"
        raise


def _request(
    settings: Slurm,
    threads: int,
    images: Sequence[Supply],
    device: str,
    workers: int | None,
    warn: Callable[[str], None],
) -> Request:
    options: dict[str, str | bool] = {k: v for k, v in settings.extra.items() if v is not False}
    options |= settings.model_dump(include=set(_FROM_VARIABLES), exclude_none=True)
    _add_variables(options, warn)
    n_gpus = _add_gpus(options, settings.gpus, warn)
    if device == "mps" or (device == "cuda" and not n_gpus):
        raise InputError(f"{flag('device', device)}, but the jobs ask for no such GPU", "gpus")
    if settings.runs_per_gpu and not n_gpus:
        warn("slurm.runs_per_gpu has no effect, since the jobs ask for no GPU")
    if n_gpus:
        per_job = n_gpus * (settings.runs_per_gpu or 1)
    else:
        per_job = max(1, (settings.cpus or 1) // threads)
    sized = _sizes_for(images, settings, options, threads) if n_gpus and images else {}
    cpus = settings.cpus or sized.get("cpus", per_job * threads)
    if cpus < per_job * threads:
        warn(f"each job runs {per_job * threads} threads on {names.count(cpus, 'CPU')}")
    if n_gpus:
        remedies = "set slurm.cpus = {}", "slurm.runs_per_gpu"
        for shortage in decoding.shortages(images, n_gpus, per_job, cpus, *remedies):
            warn(shortage)
    elif images and settings.gpus is None:
        datasets = names.listing(each.dataset for each in images)
        warn(f"the jobs ask for no GPU, and {datasets} will be slow; set slurm.gpus to 1, or to 0")
    limit = DEFAULT_MINUTES if settings.time is None else minutes(settings.time)
    options |= {"time": str(limit), "cpus-per-task": str(cpus), "requeue": True}
    options |= {"nodes": "1", "ntasks-per-node": "1"}
    if settings.mem is not None and settings.mem is not False:
        options["mem"] = f"{megabytes(settings.mem)}M"
    request = Request(
        options=options,
        setup=tuple(settings.setup),
        minutes=limit,
        cpus=cpus,
        gpus=n_gpus,
        workers=per_job,
        device=device if n_gpus else "cpu",
        max_jobs=math.ceil(workers / per_job) if workers else settings.max_jobs or DEFAULT_MAX_JOBS,
    )
    if "cpus" in sized:
        fewest = per_job * threads
        plain = replace(request, cpus=fewest, options=options | {"cpus-per-task": str(fewest)})
        request = replace(request, fallbacks=(plain,))
    if "mem" in sized:
        with_memory = options | {"mem": f"{sized['mem']}M"}
        request = replace(request, options=with_memory, fallbacks=(request, *request.fallbacks))
    return request


def _add_gpus(
    options: dict[str, str | bool], wanted: int | None, warn: Callable[[str], None]
) -> int:
    """Adds the GPU request to `options`, and returns the number of GPUs.

    `slurm.extra` may already ask for them in the site's own way, for example by GPU type.
    """
    if not (count := gpus.count(gpus.asked_in(options))):
        if wanted:  # --gres works under every select plugin, and --gpus does not
            options["gres"] = f"gpu:{wanted},{options.get('gres', '')}".rstrip(",")
        return wanted or 0
    conflict = f"is {wanted}, but slurm.extra asks for {names.count(count, 'GPU')}"
    if wanted and wanted < count:  # a bundled sweep's `gpus = 1` has to work at any site
        warn(f"slurm.gpus {conflict}, which each job gets")
    elif wanted not in (None, count):
        raise InputError(conflict, "gpus")
    return count


def _sizes_for(
    images: Sequence[Supply], settings: Slurm, options: Mapping[str, str | bool], threads: int
) -> dict[str, int]:
    """`cpus` and `mem`, where they are unset. A job takes no more of a node than of its GPUs.

    It asks for memory only to get more than the site would give it.
    """
    asked, runs_per_gpu = gpus.asked_in(options), settings.runs_per_gpu or 1
    workers = gpus.count(asked) * runs_per_gpu
    decoders = gpus.count(asked) * max(each.cpus_per_gpu(runs_per_gpu) for each in images)
    cpus, memory = workers * threads + decoders, workers * _WORKER_MEGABYTES
    if nodes := _nodes_for(options):
        cpus = min(cpus, int(max(node.cpus * node.share(asked) for node in nodes)))
        memory = min(memory, int(max(node.megabytes * node.share(asked) for node in nodes)))
    has_memory = settings.mem is not None or any(
        each.startswith(name) for name in options for each in _MEMORY_OPTIONS
    )
    cpus = settings.cpus or max(cpus, workers * threads)
    sizes = {} if settings.cpus else {"cpus": cpus}
    if not has_memory and (rules := cluster.memory_rules(str(options.get("partition", "")))):
        memory = int(min(memory, *(each.most(cpus) for each in rules)))
        if all(memory > each.default(cpus, gpus.count(asked)) for each in rules):
            sizes["mem"] = memory
    return sizes


def _nodes_for(options: Mapping[str, str | bool]) -> list[Node]:
    asked, partitions = gpus.asked_in(options), str(options.get("partition", ""))
    return [node for node in cluster.nodes_in(partitions) if node.has(asked)]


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
