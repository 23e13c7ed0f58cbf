"""The checks and timings, in order, and the settings that follow from them."""

import platform
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from dgbench import names
from dgbench.doctor.exercises import COMPARED_STEPS, Way, steps_per_second, weight_changes
from dgbench.errors import InputError
from dgbench.launch.local.gpu_sharing import MOST_PER_GPU
from dgbench.launch.local.slots import cores, is_gpu_unused
from dgbench.launch.rehearsal import Rehearsal
from dgbench.launch.worker_pool import Slot
from dgbench.planning.plan import Plan
from dgbench.planning.spec import Precision
from dgbench.training import devices
from dgbench.training.replay import eligibility

_Choice = TypeVar("_Choice")
_WITHOUT_DROPOUT = ("ERM", "CORAL", "AFLAC")
_ROWS = (*_WITHOUT_DROPOUT, "dropout")
#: Of the length of the change in all weights. Noise of 1e-5 in each convolution gives up to 0.002.
_MOST_GAP = 0.02
_SECONDS_TIMED = 1.5
#: A costlier setting has to be this many times as fast, since short timings are noisy.
_WORTH_IT, _WORTH_OTHER_RESULTS = 1.1, 1.25
_MOST_CPU_WORKERS = 16


@dataclass(frozen=True)
class Finding:
    section: Literal["Machine", "Results", "Speed", "Settings"]
    text: str
    is_fault: bool = False


def examine(plan: Plan, requested_device: str, in_a_job: bool = False) -> Iterator[Finding]:
    software = f"torch {torch.__version__}, Python {platform.python_version()}"
    yield Finding("Machine", f"{software}, {names.count(cores(), 'core')}")
    try:
        device = devices.choose_device(requested_device)
    except InputError as error:
        yield Finding("Machine", str(error), is_fault=True)
        return
    yield from (about := list(_about_device(device, requested_device, in_a_job)))
    if any(each.is_fault for each in about):
        return
    most = {"cuda": MOST_PER_GPU, "cpu": _MOST_CPU_WORKERS}.get(device.type, 1)
    gpu = devices.visible_gpus()[0] if device.type == "cuda" else None
    with Rehearsal(plan, [Slot(device.type, gpu)] * min(most, cores())) as rehearsal:
        yield from Examination(rehearsal, device, plan.runs_per_worker, in_a_job).findings()


def _about_device(device: torch.device, requested: str, in_a_job: bool) -> Iterator[Finding]:
    if device.type == "cuda":
        for number in range(count := torch.cuda.device_count()):
            gpu = torch.cuda.get_device_properties(number)
            yield Finding("Machine", f"GPU {number}: {gpu.name}, {gpu.total_memory / 1e9:.0f} GB")
        if count > 1:
            yield Finding("Machine", "Only the first GPU is checked and timed.")
    elif is_gpu_unused(requested):
        cause = f"there is an NVIDIA driver, but runs train on the CPU: {devices.why_no_gpu()}"
        yield Finding("Machine", cause, is_fault=True)
    elif device.type == "mps":
        yield Finding("Machine", "Runs train on Apple's GPU (mps).")
    elif requested == "cpu":
        yield Finding("Machine", "Runs train on the CPU, as requested.")
    elif in_a_job:
        yield Finding("Machine", "the job asked for a GPU, but torch finds none", is_fault=True)
    else:
        yield Finding("Machine", "torch finds no GPU, so runs train on the CPU.")


class Examination:
    def __init__(
        self, rehearsal: Rehearsal, device: torch.device, most_runs: int, in_a_job: bool
    ) -> None:
        self._rehearsal, self._device, self._in_a_job = rehearsal, device, in_a_job
        self._most_runs = most_runs
        self._can_replay = eligibility.has_back_end(device)
        #: The way of training small networks that has passed its checks, and is the fastest so far.
        self._best = Way()
        self._workers = 1
        self._precision: Precision = "fp32"

    def findings(self) -> Iterator[Finding]:
        try:
            eager = self._changes(_ROWS, Way())
            yield (verdict := self._against_the_cpu(eager))
        except InputError as error:
            yield (verdict := Finding("Results", f"training fails: {error}", is_fault=True))
        if verdict.is_fault:
            return
        yield from self._check_replay(eager)
        yield from self._time_small_network()
        yield from self._time_precisions()
        for text in self._settings():
            yield Finding("Settings", text)

    def _against_the_cpu(self, eager: Sequence[NDArray[Any]]) -> Finding:
        what = f"{COMPARED_STEPS} steps of {names.listing(_WITHOUT_DROPOUT)}"
        again = self._changes(_WITHOUT_DROPOUT, Way(on_cpu=True))
        if self._device.type == "cpu":
            return _verdict(f"{what}, against a repeat", eager, again, most_gap=0)
        return _verdict(f"{what}, against the CPU", eager, again)

    def _check_replay(self, eager: Sequence[NDArray[Any]]) -> Iterator[Finding]:
        ways = {
            "Replayed, against eager steps": Way(replay=True),
            "Side by side, against eager steps": Way(replay=True, runs_per_worker=self._most_runs),
        }
        for what, way in ways.items() if self._can_replay else ():
            try:
                verdict = _verdict(what, self._changes(_ROWS, way), eager)
            except InputError as error:
                verdict = Finding("Results", f"{what}: {error}", is_fault=True)
            yield verdict
            if verdict.is_fault:
                return
            self._best = way

    def _time_small_network(self) -> Iterator[Finding]:
        yield Finding("Speed", "Steps a second of a small network (AFLAC's), in all:")
        counts = [each for each in (1, 2, 4, 8) if each <= self._best.runs_per_worker]
        ways = {Way(): "eager"}
        for count in counts if self._best.replay else ():
            ways[Way(True, count)] = "replayed" + f", {count} runs in one worker" * (count > 1)
        rates: dict[Way, float] = {}
        for way, label in ways.items():
            rates[way] = yield from self._timed(label, "small", way)
        if not self._can_replay:
            yield Finding("Speed", "  replay needs an NVIDIA GPU")
        self._best = _least_that_pays(rates, _WORTH_IT)
        by_workers, most = {1: rates[self._best]}, len(self._rehearsal.slots)
        for count in sorted({most // 2, most} - {0, 1}):
            label = f"{count} workers" + " like the best of those" * (len(ways) > 1)
            by_workers[count] = yield from self._timed(label, "small", self._best, count)
        self._workers = _least_that_pays(by_workers, _WORTH_IT)

    def _time_precisions(self) -> Iterator[Finding]:
        yield Finding("Speed", "Steps a second of a larger one (DomainBed's for digits):")
        rates: dict[Precision, float] = {}
        precisions: tuple[Precision, ...] = ("fp32", "tf32", "bf16")
        for each in precisions:
            if each == "tf32" and not (self._device.type == "cuda" and devices.has_tf32()):
                yield Finding("Speed", "  tf32 needs an NVIDIA GPU, Ampere or later")
            else:
                rates[each] = yield from self._timed(each, "large", Way(precision=each))
        self._precision = _least_that_pays(rates, _WORTH_OTHER_RESULTS)

    def _settings(self) -> Iterator[str]:
        if self._can_replay:
            yield f"replay = {str(self._best.replay).lower()}"
        if self._best.replay:
            yield f"runs_per_worker = {self._best.runs_per_worker}"
        remark = "  # for large networks; it changes run ids, and scores a little"
        yield f'precision = "{self._precision}"{remark * (self._precision != "fp32")}'
        is_cuda = self._device.type == "cuda"
        is_most = self._workers == len(self._rehearsal.slots)
        if self._in_a_job:
            remark = "for small networks" + "; more were not tried" * is_most
            yield "[slurm]"
            yield f"{'runs_per_gpu' if is_cuda else 'cpus'} = {self._workers}  # {remark}"
        elif is_most:
            yield "# --workers can be left to its default"
        else:
            total = self._workers * (torch.cuda.device_count() if is_cuda else 1)
            yield f"# launch small networks with --workers {total}"

    def _changes(self, rows: Sequence[str], way: Way) -> list[NDArray[Any]]:
        return self._rehearsal.call(partial(weight_changes, rows=rows, way=way), count=1)[0]

    def _timed(
        self, label: str, row: str, way: Way, workers: int = 1
    ) -> Generator[Finding, None, float]:
        """What fails has no speed, and so is never advised."""
        function = partial(steps_per_second, row=row, way=way, seconds=_SECONDS_TIMED)
        try:
            rate = sum(self._rehearsal.call(function, workers))
        except InputError as error:
            is_fault = way.precision != "bf16"  # which old hardware lacks
            yield Finding("Speed", f"  {label} does not work: {error}", is_fault)
            return 0
        yield Finding("Speed", f"  {label}: {rate:,.{1 if rate < 100 else 0}f}")
        return rate


def _verdict(
    what: str,
    found: Sequence[NDArray[Any]],
    expected: Sequence[NDArray[Any]],
    most_gap: float = _MOST_GAP,
) -> Finding:
    pairs = zip(found, expected, strict=False)
    gap = np.max([np.linalg.norm(ours - theirs) / np.linalg.norm(theirs) for ours, theirs in pairs])
    outcome = f"the weights differ by {gap:.3%} of their change" if gap else "the same weights"
    return Finding("Results", f"{what}: {outcome}", is_fault=not gap <= most_gap)


def _least_that_pays(rates: Mapping[_Choice, float], worth_it: float) -> _Choice:
    """The first choice that no other beats by that factor. They come with the plainest first."""
    return next(choice for choice, rate in rates.items() if rate * worth_it >= max(rates.values()))
