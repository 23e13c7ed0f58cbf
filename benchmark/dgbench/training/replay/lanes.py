"""What a run needs for itself in a process that has several: generators, precision and a stream."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

from dgbench.errors import one_line
from dgbench.training import devices, randomness
from dgbench.training.replay.record import Recorder

_CHECKED_STEPS = 20
#: About a millisecond. A graph is then still running when the next lanes begin theirs.
_CYCLES_TO_OVERLAP = 2_000_000


class Lane:
    """A place for one run at a time. It keeps what torch holds globally, between the run's turns.

    On a GPU, the lanes' kernels run at the same time.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._host_generators = randomness.get_state(randomness.CPU)
        self._allows_tf32 = devices.allows_tf32()
        if device.type == "cuda":
            self._stream, self._generator = torch.cuda.Stream(), torch.Generator(device)

    @contextmanager
    def entered(self) -> Iterator[None]:
        with ExitStack() as on_gpu:
            if self._device.type == "cuda":
                # The state is swapped, not copied. A graph reads its seed from memory that belongs
                # to the state, and a neighbour's replay would overwrite that while the graph runs.
                default = torch.cuda.default_generators[self._stream.device_index]
                on_gpu.callback(default.graphsafe_set_state, default.graphsafe_get_state())
                default.graphsafe_set_state(self._generator)
                on_gpu.enter_context(torch.cuda.stream(self._stream))
            randomness.set_state(self._host_generators, randomness.CPU)
            devices.allow_tf32(self._allows_tf32)
            yield
            self._host_generators = randomness.get_state(randomness.CPU)
            self._allows_tf32 = devices.allows_tf32()

    def wait_for_all(self) -> None:
        """Runs share their data, so this has to separate the loading, the use and the freeing."""
        with suppress(RuntimeError):  # the next run to use the GPU meets the same error
            devices.synchronize(self._device)


def checked_lanes(count: int, device: torch.device, back_end: type[Recorder]) -> list[Lane] | str:
    """The lanes, or why they do not work here.

    It replays a random walk in all of them at once, and compares each with an eager one.
    """
    try:
        lanes = [Lane(device) for _ in range(count)]
        alone = [list(_walk(seed, device))[-1] for seed in range(count)]
        devices.synchronize(device)
        walks = [_walk(seed, device, back_end) for seed in range(count)]
        for _ in range(_CHECKED_STEPS):
            together = [_next_in(lane, walk) for lane, walk in zip(lanes, walks, strict=True)]
        devices.synchronize(device)
        if all(map(torch.equal, alone, together)):
            return lanes
    except Exception as error:
        return one_line(error).splitlines()[0]
    return "a test gave other results in several streams than in one"


def _next_in(lane: Lane, walk: Iterator[torch.Tensor]) -> torch.Tensor:
    with lane.entered():
        return next(walk)


def _walk(
    seed: int, device: torch.device, back_end: type[Recorder] | None = None
) -> Iterator[torch.Tensor]:
    """Its numbers are small and whole, so every order of adding gives the same sums."""
    randomness.seed_all(seed, device)
    position = torch.zeros(64, 64, device=device)

    def eager() -> None:
        position.copy_(((position + 1) @ (3 * torch.rand_like(position)).floor()) % 7)

    step: Callable[[], Any] = eager
    if back_end:
        step()  # libraries set themselves up for a new stream, which a capture would not allow
        with (recorder := back_end(device)).recording():
            recorder.start()
            if device.type == "cuda":
                torch.cuda._sleep(_CYCLES_TO_OVERLAP)
            step()
            step = recorder.stop()
        randomness.seed_all(seed, device)
        position.zero_()
    for _ in range(_CHECKED_STEPS):
        step()
        yield position
