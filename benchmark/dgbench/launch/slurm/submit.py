"""Submits the jobs that a sweep still needs."""

import secrets
import shlex
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError

from dgbench import names
from dgbench.caller import flag
from dgbench.errors import InputError
from dgbench.launch.environment import environment, sigint_blocked
from dgbench.launch.slurm import cluster, queue
from dgbench.launch.slurm.allocation import Allocation
from dgbench.launch.slurm.cluster import Cluster, Job, SlurmError
from dgbench.launch.slurm.request import Request
from dgbench.planning.plan import Plan
from dgbench.store import Store
from dgbench.store.launches import Launch, Submission

#: A job that is COMPLETING for longer is taken to be stuck on its node.
ENDING_SECONDS = 90.0
_NODE_LOCAL_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")


def check_path(path: Path, what: str, warn: Callable[[str], None]) -> None:
    """For a folder that jobs write in."""
    root = str(path)
    if "%" in root or "\\" in root or not root.isprintable():
        raise InputError(
            f"{root}: SLURM reads % and \\ in a path as part of a pattern, and needs the path on "
            f"one line; choose a {what} whose path has none of these, or unprintable characters"
        )
    if any(path.is_relative_to(folder) for folder in _NODE_LOCAL_FOLDERS):
        warn(f"the {what} is {root}, which on most clusters the other nodes cannot see")


def find_cluster() -> Cluster:
    for command in ("sbatch", "srun", "squeue", "scontrol", "scancel"):
        if not shutil.which(command):
            raise InputError(
                f"{flag('on', 'slurm')}: {command} is not on the PATH. Launch from a cluster's "
                "login node, after any `module load slurm`"
            )
    try:
        return cluster.describe()
    except SlurmError as error:
        raise InputError(f"{flag('on', 'slurm')}: SLURM does not answer: {error}") from error


def check_request(request: Request, warn: Callable[[str], None]) -> None:
    try:
        cluster.try_out(request.flags())
    except SlurmError as error:
        if cause := _why_it_must_wait(request, str(error)):
            warn(f"the jobs will have to wait: {cause}")
            return
        raise InputError(f"SLURM refuses {shlex.join(request.flags())}\n{error}") from error


def within_limits(request: Request, warn: Callable[[str], None]) -> Request:
    """The first of it and its fallbacks that the site accepts. If none is, the cause is another."""
    if not (request.fallbacks and (refusal := _refusal_of(request))):
        return request
    for smaller in request.fallbacks:
        if not _refusal_of(smaller):
            dropped = shlex.join(each for each in request.flags() if each not in smaller.flags())
            warn(
                f"SLURM refuses {dropped}, which the images need, so the jobs ask for less. Set "
                f"slurm.cpus and slurm.mem to what it allows. It said: {refusal}"
            )
            return smaller
    return request


def _refusal_of(request: Request) -> str | None:
    try:
        check_request(request, lambda _: None)
    except InputError as error:
        return str(error.__cause__)
    return None


def _why_it_must_wait(request: Request, refusal: str) -> str | None:
    """None if waiting would not help. SLURM has one answer for too small and for drained nodes."""
    if "down, drained or reserved" in refusal:
        return refusal
    if "node configuration is not available" not in refusal:
        return None
    states = sorted({node.state for node in request.nodes() if not node.is_in_service})
    return f"the nodes that could run them are {' or '.join(states)}" if states else None


def array_sizes(jobs: int, limit: int) -> list[int]:
    return [min(limit, jobs - start) for start in range(0, jobs, limit)]


class Submitter:
    """Submits jobs. It joins an earlier launch with the same request, to stay within `max_jobs`."""

    def __init__(self, plan: Plan, store: Store, request: Request, found: Cluster) -> None:
        self.plan, self.store, self.request, self.cluster = plan, store, request, found
        self._launch: Launch | None = None
        self._earlier: list[Launch] = []
        #: The jobs that were there already, and will work on this plan.
        self.joined: list[Job] = []
        #: The jobs of earlier launches that had a different request.
        self.other_jobs: list[Job] = []
        self.submitted: list[str] = []

    @property
    def launch(self) -> Launch:
        assert self._launch, "`open` comes first"
        return self._launch

    def look(self) -> None:
        """Finds the sweep's earlier jobs. Raises SlurmError if the queue cannot be read."""
        launches = self.store.sweeps.launches(self.plan.origin.name)
        not_stopped = [launch for launch in launches if not launch.stop_requested()]
        found = self._read_queue(not_stopped)
        self._earlier = [launch for launch in not_stopped if found.jobs([launch])]
        alike = [each for each in self._earlier if _submission(each).request == self.request.digest]
        self._launch = alike[-1] if alike else None
        self.joined = [j for j in found.jobs(alike[-1:]) if not (j.is_ending or j.will_not_start)]
        self.other_jobs = found.jobs(launch for launch in not_stopped if launch is not self._launch)

    def settle(self, tell: Callable[[str], None]) -> None:
        """Waits for jobs that are ending. Only then is it known whether they are requeued."""
        launches = self.store.sweeps.launches(self.plan.origin.name)
        deadline, announced = time.monotonic() + ENDING_SECONDS, False
        while time.monotonic() < deadline:
            ending = sum(job.is_ending for job in self._read_queue(launches).jobs(launches))
            if not ending:
                break
            if not announced:
                announced = True
                tell(f"Waiting for {names.count(ending, 'job')} to end.")
            time.sleep(1)
        queue.free_dead_claims(self.store, *queue.survey(self.store, launches, self.cluster.name))

    def open(self, flags: Sequence[str]) -> None:
        """Gives the plan to the jobs that `look` found. Starts a launch if none can be joined."""
        for launch in self._earlier:
            if _read_by_workers(launch.plan()) != _read_by_workers(self.plan):
                launch.save_plan(self.plan)
        if self._launch:
            return
        self._launch = self.store.sweeps.new_launch(self.plan)
        sweep = self.store.sweeps.folder_of(self.plan.origin.name).name
        submission = Submission(
            cluster=self.cluster.name,
            job_name=f"{sweep[:24]}-dgbench-{secrets.token_hex(5)}",
            folder=str(self._launch.folder),
            request=self.request.digest,
            flags=tuple(flags),
        )
        self._launch.save_submission(submission)

    def submit(self, jobs: int) -> None:
        """Submits job arrays. If it raises SlurmError, arrays accepted earlier stay queued."""
        request, job_name = self.request, _submission(self.launch).job_name
        allocation = Allocation(
            store_root=str(self.store.root),
            launch_folder=str(self.launch.folder),
            job_name=job_name,
            device=request.device,
            gpus=request.gpus,
            workers=request.workers,
            warning_seconds=request.warning_seconds,
        )
        limit = self.cluster.array_limit
        while jobs > 0:
            size = min(jobs, limit)
            folder = self.launch.job_folder(self.launch.new_name("array"))
            try:
                # Ctrl-C after sbatch, but before submitit writes its pickles, would leave jobs with
                # nothing to run.
                with environment(cluster.clean_variables()), sigint_blocked():
                    executor = make_executor(folder, request, job_name, size)
                    accepted = executor.submit_array([allocation] * size)
                    self.submitted += [job.job_id for job in accepted]
            except (FailedJobError, FailedSubmissionError) as error:
                if size == 1:
                    raise SlurmError(str(error).strip()) from error
                limit = size // 2  # a limit on queued jobs rejects a whole array
            else:
                jobs -= size

    def _read_queue(self, launches: Sequence[Launch]) -> queue.Queue:
        here = self.cluster.name
        ours = [each for each in launches if (s := each.submission()) and s.cluster == here]
        found = queue.read_queue(ours, here)
        if found.problem:
            raise SlurmError(found.problem)
        return found


def make_executor(
    folder: Path, request: Request, job_name: str, size: int
) -> submitit.SlurmExecutor:
    # -P keeps the working directory from shadowing a module.
    executor = submitit.SlurmExecutor(folder, python=f"{shlex.quote(sys.executable)} -P")
    executor.update_parameters(
        job_name=job_name,
        time=request.minutes,
        signal_delay_s=request.warning_seconds,
        array_parallelism=size,
        wckey=None,  # clusters that enforce wckeys reject submitit's default
        stderr_to_stdout=True,
        setup=list(request.setup) or None,
        # SLURM 22.05 to 23.11 does not pass this option on to srun.
        srun_args=[f"--cpus-per-task={request.cpus}"],
        additional_parameters={
            # sbatch treats a backslash as an escape, even inside quotes.
            name: value.replace("\\", "\\\\") if isinstance(value, str) else value
            for name, value in request.options.items()
        },
    )
    return executor


def _submission(launch: Launch) -> Submission:
    submission = launch.submission()
    assert submission, "it has jobs"
    return submission


def _read_by_workers(plan: Plan) -> object:
    """The parts of a plan that workers read: all but the sweep's text and overrides."""
    return plan.model_dump(mode="json", exclude={"origin": {"text", "overrides"}})
