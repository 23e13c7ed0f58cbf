"""Waits on the login node until all runs of a SLURM launch end, and replaces lost jobs.

It also retries failed runs, since on a cluster a failure is often the fault of one node.
"""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from dgbench import names
from dgbench.launch.claiming import MOST_SETBACKS, last_lines
from dgbench.launch.looks import Looks, why_it_stops
from dgbench.launch.outcome import Outcome, out_of_room
from dgbench.launch.slurm import cluster, queue
from dgbench.launch.slurm.cluster import Job, SlurmError
from dgbench.launch.slurm.submit import ENDING_SECONDS, Submitter
from dgbench.launch.waits import Waits
from dgbench.planning.plan import Run
from dgbench.progress import Progress, Reporter
from dgbench.store.owed import as_seen_by
from dgbench.store.run_claims import Activity
from dgbench.store.runs import FINISHED

#: How often each job is replaced while no run makes progress. A run that crashes its whole job uses
#: MOST_SETBACKS replacements before it is marked as failed.
MOST_REPLACEMENTS = MOST_SETBACKS + 2
_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS = 1.0, 30.0


class Waiter:
    def __init__(
        self,
        submitter: Submitter,
        runs: Sequence[Run],
        reporter: Reporter,
    ) -> None:
        self._submitter, self._reporter, self._tell = submitter, reporter, reporter.tell
        self._store, self._launch = as_seen_by(submitter.plan, submitter.store), submitter.launch
        self._runs = {run.id: run for run in runs}
        self._open = set(self._runs)
        self._outcome = Outcome()
        self._plan_stamp = self._launch.plan_stamp()
        self._looks = Looks(submitter.plan, self._store, self._warn_once)
        self._furthest: dict[str, int] = {}
        self._ending_since: dict[str, float] = {}
        self._warned = set(self._launch.notes())
        #: How many jobs were submitted or refused since a run last made progress.
        self._jobs_since_progress = 0
        self._refusal: str | None = None
        self._retried: set[str] = set()

    def run(self) -> Outcome:
        """On Ctrl-C it raises KeyboardInterrupt, and the jobs go on."""
        began, lease = time.monotonic(), self._launch.enrol(self._launch.new_name("launcher"))
        try:
            while self._tick():
                # Poll often for a short sweep, and less for a long one, to spare the controller.
                pause = max(_FIRST_POLL_SECONDS, (time.monotonic() - began) / 60)
                time.sleep(min(pause, _LAST_POLL_SECONDS))
        finally:
            lease.release()
        if submission := self._launch.submission():
            with suppress(SlurmError):
                cluster.cancel(submission.job_name, only_waiting=True)
        return self._outcome

    def _tick(self) -> bool:
        """False when the launch is over."""
        active, found = queue.survey(self._store, [self._launch], self._submitter.cluster.name)
        queue.free_dead_claims(self._store, active, found)
        self._note_ended_runs()  # after the queue, so that a job that finished is not missed
        active = {id_: each for id_, each in found.living(active).items() if id_ in self._open}
        self._note_steps(active)
        for note in self._launch.notes():
            self._warn_once(note)
        jobs = found.jobs([self._launch])
        is_known = self._launch.key in found.by_launch
        self._reporter.send(self._progress(active, queue.in_words(jobs) if is_known else "unknown"))
        if not self._open:
            return self._retry_failed()
        if self._launch.stop_requested():
            self._outcome.stopped = True
            if self._launch.ran_out_of_room():
                self._outcome.error = out_of_room(self._store)
            return False
        if not is_known:
            self._warn_once(f"the queue cannot be read for now: {found.problem}")
            return True
        if held := queue.holds_in_words(jobs):
            self._warn_once(held)
        return self._top_up(self._without_stuck(jobs), active)

    def _note_ended_runs(self) -> None:
        """Updates the ended runs. A look or a later launch may change the plan, or retry runs."""
        ended = self._store.runs.states_of(self._runs)
        self._looks.stop_if_decided(self._launch)  # the jobs look too, but maybe after this ends
        if (stamp := self._launch.plan_stamp()) != self._plan_stamp:
            self._store = as_seen_by(plan := self._launch.plan(), self._store)
            self._plan_stamp, states = stamp, self._store.runs.states()
            self._runs = {run.id: run for run in plan.runs() if states.get(run.id) not in FINISHED}
            self._looks = Looks(plan, self._store, self._warn_once)
            if plan.is_cut_short:
                self._tell(why_it_stops(plan))
            ended = self._store.runs.states_of(self._runs)
        for run_id in ended.keys() - self._outcome.ended.keys():
            self._jobs_since_progress = 0
            if ended[run_id] == "failed" and (failure := self._store.runs.failure(run_id)):
                self._tell(f"{self._runs[run_id]}: failed {failure.error}")
        self._outcome.ended, self._open = ended, self._runs.keys() - ended.keys()

    def _retry_failed(self) -> bool:
        """Once all runs have ended, and again for as long as that saves some. False if it is over.

        A run that was given up after MOST_SETBACKS attempts has no provenance, and is left failed.
        """
        runs, ended = self._store.runs, self._outcome.ended
        failed = {run_id for run_id, state in ended.items() if state == "failed"}
        if self._launch.stop_requested() or (self._retried and self._retried <= failed):
            return False
        again = {id_ for id_ in failed if (failure := runs.failure(id_)) and failure.provenance}
        if not again:
            return False
        again |= {id_ for id_ in failed if any(p.id in again for p in self._runs[id_].parents)}
        self._tell(f"Retrying {names.count(len(again), 'failed run')}.")
        for run_id in sorted(again, key=lambda id_: bool(self._runs[id_].parents)):  # parents first
            runs.set_aside(runs.path(run_id, "failed"))
            del ended[run_id]
        self._retried, self._jobs_since_progress = again, 0
        return True

    def _note_steps(self, active: Mapping[str, Activity]) -> None:
        for run_id, activity in active.items():
            if activity.step > self._furthest.get(run_id, 0):
                self._furthest[run_id], self._jobs_since_progress = activity.step, 0

    def _without_stuck(self, jobs: Sequence[Job]) -> list[Job]:
        now, before = time.monotonic(), self._ending_since
        self._ending_since = {job.id: before.get(job.id, now) for job in jobs if job.is_ending}
        jobs = [job for job in jobs if not job.will_not_start]
        return [job for job in jobs if now - self._ending_since.get(job.id, now) < ENDING_SECONDS]

    def _top_up(self, jobs: Sequence[Job], active: Mapping[str, Activity]) -> bool:
        """Submits the missing jobs. Returns False if there are no jobs and it has given up."""
        submitter, request = self._submitter, self._submitter.request
        busy = {a.holder.job for a in active.values() if a.holder.launch == self._launch.key}
        idle = sum(job.id not in busy for job in jobs)
        taken = active.keys() | Waits(self._runs.values()).among(self._open)
        wanted = math.ceil((len(self._open) - len(taken)) / request.workers) - idle
        lacking = min(wanted, request.max_jobs - len(jobs))
        if lacking <= 0:
            return True
        if self._jobs_since_progress >= MOST_REPLACEMENTS * request.jobs_for(len(self._open)):
            if not jobs:
                self._outcome.stopped, self._outcome.error = True, self._why_nothing_runs()
            return bool(jobs)
        self._store.check_writable()
        before, self._refusal = len(submitter.submitted), None
        try:
            submitter.submit(lacking)
        except SlurmError as error:
            self._refusal = str(error)
            self._warn_once(f"SLURM takes no more jobs for now: {error}")
        if added := len(submitter.submitted) - before:
            why = "for the retries" if self._retried else "in place of lost or refused ones"
            self._tell(f"Submitted {names.count(added, 'job')} {why}.")
        # If we still have jobs, a refusal means a queue limit, which clears when they end. So it is
        # not counted.
        self._jobs_since_progress += added if jobs else lacking
        return True

    def _why_nothing_runs(self) -> str:
        if self._refusal:
            return f"SLURM keeps refusing the jobs: {self._refusal}"
        logs = self._launch.logs()
        if not logs:
            return f"jobs keep ending with no log. Can the nodes write in {self._store.root}?"
        latest = max(logs, key=lambda log: log.stat().st_mtime)
        log_tail = last_lines(latest, 10).rstrip()
        return f"jobs keep ending, and no run gets further. {latest} ends:\n{log_tail}"

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self._reporter.warn(message)

    def _progress(self, active: Mapping[str, Activity], jobs: str) -> Progress:
        steps = sum(run.spec.updates for run in self._runs.values())
        done = sum(self._runs[run_id].spec.updates for run_id in self._outcome.ended)
        done += sum(activity.step for activity in active.values())
        speed = sum(each.step / each.seconds for each in active.values() if each.seconds)
        left = (steps - done) / speed if speed else None
        ended = len(self._outcome.ended)
        return Progress(ended, len(self._runs), len(active), done, steps, left, jobs)
