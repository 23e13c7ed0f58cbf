"""WISDM: six activities, from the phones of 36 people."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from pydantic import Field

import dgbench as dg
from dgbench_plugins.datasets.sensors import wisdm_files

if TYPE_CHECKING:
    from torch import Tensor

PAPER_WINDOW = 60
#: The memory limit for windows. With a stride of 1, the real file needs 0.8 GB.
MAX_BYTES = 4 * 10**9

Count = Annotated[int, Field(ge=1)]


class WISDMOptions(dg.Options):
    # None stands for a default that depends on the source.
    source: Literal["raw", "windows"] | None = None
    path: Path | None = Field(default=None, exclude_if=lambda path: path is None)
    window: Count | None = None
    stride: Count | None = None
    scaling: Literal["sources", "whole-file", "none"] | None = None
    # Not part of run ids, which already list the drawn users. So adding a count keeps old runs.
    target_users: Count | Annotated[list[Count], Field(min_length=1)] = Field(
        default=[26, 10], exclude=True
    )


class WISDM(dg.Dataset):
    """Six activities of 36 people, from a phone's three-axis accelerometer at 20 Hz (WISDM v1.1).

    Domains: the users. Many never did some of the activities, so class and domain are dependent.

    source: "raw" if that file is in the data directory's wisdm/ folder, or else "windows" if
    that one is; with neither, the raw file is downloaded and checked. `path` names another file.
    - "raw": WISDM_ar_v1.1_raw.txt, or the archive that holds it. Each user's records of an
      activity are joined in file order, ignoring gaps, and cut into windows; the rest is dropped.
      THIS READER HAS NEVER RUN ON THE REAL FILE, only on made-up ones with its known quirks.
    - "windows": windows.npz, AdaTime's 7,292 windows of 128 frames. This one has run on the real
      data. Each user's windows were standardised by that user's own statistics. This removes part
      of the shift, so scores are not comparable with the AFLAC paper's. The activities' names are
      inferred, and so is the match between its users and those of the raw file.

    window, stride: in frames. The window is 60 (for "windows", 128), and the stride equals it.
        With a shorter stride, validation overlaps training, so its scores are too high.
    scaling: maps each axis to [0, 1]. "sources" (the default for "raw") takes the range of a run's
        training windows. "whole-file" takes that of all users, targets included, as the paper
        probably did. "none" is the default for "windows".
    target_users: how many users are drawn as the target in each trial; the others are the
        sources. Each number in a list gives one table column. The default, [26, 10], is the
        paper's 10/26 and 26/10.

    Defaults are those of the AFLAC paper (Akuzawa, Iwasawa and Matsuo, 2019), except that runs
    are evaluated every 200 steps and not every epoch, and that the learning rate is searched. The
    paper's discriminator also needs `discriminator_dropout = 0.5`, which the bundled sweeps set.

    Credit: recorded and labelled by the WISDM Lab, Fordham University. It asks that you cite
    Kwapisz, Weiss and Moore (2010), "Activity Recognition using Cell Phone Accelerometers", and
    keep its readme.txt with the data. The windows are AdaTime's (doi:10.21979/N9/KJWE5B).
    dgbench redistributes neither.
    """

    Options = WISDMOptions
    options: WISDMOptions

    classes = wisdm_files.ACTIVITIES

    backbone = "wisdm-cnn"
    steps = 30_000
    eval_every = 200
    sampler = "pooled"
    optimizer = "rmsprop"
    space = {"lr": dg.LogUniform(3e-5, 1e-3, default=1e-4), "batch_size": 128}

    def fetch(self, given: Sequence[Path], verify: bool) -> None:
        folder = self.data_dir / "wisdm"
        wisdm_files.copy_user_files(given, folder, verify)
        wisdm_files.locate(folder, self.options.source, self.options.path, verify)

    def prepare(self) -> None:
        given = self.options
        source, file = wisdm_files.locate(self.data_dir / "wisdm", given.source, given.path)
        self._recordings = recordings = wisdm_files.read(source, file)
        self._window = given.window or recordings.stored_window or PAPER_WINDOW
        self._stride = given.stride or self._window
        scaling = given.scaling or ("sources" if source == "raw" else "none")
        self.options = given.model_copy(
            update={
                "source": source,
                "window": self._window,
                "stride": self._stride,
                "scaling": scaling,
            }
        )
        self.input_shape = (3, self._window)
        self._users = self._users_with_windows()
        self.domains = tuple(self._users)
        self.table_notes = [*recordings.notes, *self._caveats()]

    def examples(self, domain: str, trial: int) -> dg.Examples:
        signals = self._users[domain]
        pieces = [self._cut(signal) for signal in signals]
        x = np.concatenate(pieces)
        if self.options.scaling == "whole-file":
            low, high = (bound[:, None] for bound in self._recordings.bounds)
            x = (x - low) / np.where(high > low, high - low, 1)
        labels = [signal.activity for signal in signals]
        return dg.Examples(x, np.repeat(labels, [len(piece) for piece in pieces]))

    def fit_preprocessing(self, x: "Tensor") -> "dg.Preprocessing | None":
        if self.options.scaling != "sources":
            return None
        low, high = x.amin(dim=(0, 2), keepdim=True), x.amax(dim=(0, 2), keepdim=True)
        return dg.Scaling(low, (high - low).where(high > low, 1.0))

    def targets(self, trial: int) -> dict[str, list[str]]:
        counts, total = self.options.target_users, len(self.domains)
        counts = [counts] if isinstance(counts, int) else counts
        if max(counts) >= total:
            raise dg.InputError(
                f"target_users asks for {max(counts)}, but there are {total} users, and at least "
                "one has to be a source"
            )
        order = sorted(self.domains, key=lambda user: dg.derive_seed("wisdm", trial, user))
        return {f"{total - n}/{n}": [d for d in self.domains if d in order[:n]] for n in counts}

    def fingerprint(self, trial: int) -> str:
        return self._recordings.fingerprint

    def _cut(self, signal: wisdm_files.Signal) -> NDArray[Any]:
        """Cuts a signal into windows. Returns a view of shape (windows, 3, frames)."""
        windows = sliding_window_view(signal.frames, self._window, axis=1)[:, :: self._stride]
        return windows.transpose(1, 0, 2)

    def _users_with_windows(self) -> dict[str, list[wisdm_files.Signal]]:
        """The users with at least two windows: one for training and one for validation."""
        users, total = {}, 0
        for user, signals in self._recordings.by_user.items():
            long_enough = [signal for signal in signals if signal.frames.shape[1] >= self._window]
            count = sum(len(self._cut(signal)) for signal in long_enough)
            total += count
            if count >= 2:
                users[f"user-{user}"] = long_enough
        if len(users) < 2:
            stored = self._recordings.stored_window
            cause = (
                f"the stored windows have {stored}" if stored else "the recordings are too short"
            )
            raise dg.InputError(
                f"fewer than two users have windows of {self._window} frames: {cause}"
            )
        if (size := total * 3 * self._window * 4) > MAX_BYTES:
            raise dg.InputError(
                f"windows of {self._window} frames at a stride of {self._stride} would take "
                f"{size / 1e9:,.0f} GB, and the limit is {MAX_BYTES / 1e9:.0f}; raise the stride"
            )
        return users

    def _caveats(self) -> list[str]:
        caveats = []
        if short := [str(u) for u in self._recordings.by_user if f"user-{u}" not in self._users]:
            caveats.append(f"Users left out, with fewer than two windows: {', '.join(short)}.")
        if self.options.scaling == "whole-file":
            caveats.append("The scaling was fitted on all users, targets included.")
        if self._stride < self._window:
            caveats.append("Windows overlap, so validation shares frames with training.")
        return caveats
