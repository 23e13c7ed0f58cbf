"""Calls one function in a job, which is submitted as a sweep's jobs are, and waits for it."""

import secrets
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from submitit.core.utils import FailedJobError, FailedSubmissionError, UncompletedJobError

from dgbench.launch.claiming import last_lines
from dgbench.launch.environment import environment, sigint_blocked
from dgbench.launch.slurm import cluster
from dgbench.launch.slurm.cluster import SlurmError
from dgbench.launch.slurm.request import Request
from dgbench.launch.slurm.submit import make_executor

_Answer = TypeVar("_Answer")
_POLL_SECONDS = 2.0
#: A file that another node has written may take this long to appear.
_SECONDS_TO_APPEAR = 20.0


def run_in_a_job(
    function: Callable[[], _Answer], request: Request, place: Path, tell: Callable[[str], None]
) -> _Answer:
    """Nodes must see `place`. An interruption cancels the job. Raises SlurmError."""
    name = f"dgbench-{secrets.token_hex(5)}"
    scratch = tempfile.TemporaryDirectory(prefix=f".{name}-", dir=place, ignore_cleanup_errors=True)
    with scratch as folder:
        try:
            with environment(cluster.clean_variables()), sigint_blocked():
                job = make_executor(Path(folder), request, name, 1).submit(function)
            tell(f"Submitted job {job.job_id}, with {request.resources}. Waiting for it.")
            while not job.paths.result_pickle.exists() and _may_be_queued(name):
                time.sleep(_POLL_SECONDS)
            deadline = time.monotonic() + _SECONDS_TO_APPEAR
            while not job.paths.result_pickle.exists():
                if time.monotonic() > deadline:
                    log = job.paths.stdout
                    said = last_lines(log, 10) if log.exists() else f"Can its node see {place}?"
                    raise SlurmError(f"job {job.job_id} ended without an answer.\n{said}".strip())
                time.sleep(_POLL_SECONDS)
            return job.result()
        except (FailedJobError, FailedSubmissionError, UncompletedJobError) as error:
            raise SlurmError(str(error).strip()) from error
        finally:
            with suppress(SlurmError):
                cluster.cancel(name)


def _may_be_queued(name: str) -> bool:
    try:
        jobs = cluster.jobs_named([name])
    except SlurmError:
        return True
    for job in (each for each in jobs if each.will_not_start):
        raise SlurmError(f"job {job.id} will not start: {job.reason}")
    return bool(jobs)
