"""RotatedMNIST and ColoredMNIST."""

import hashlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import dgbench as dg
from dgbench_plugins.datasets.digits import mnist_files

LABEL_NOISE = 0.25
_SCHEDULE = {
    "backbone": "mnist-cnn",
    "steps": 5001,
    "eval_every": 100,
    "sampler": "per-domain",
    "optimizer": "adam",
    "stratify": False,
}


class SplitMNIST(dg.Dataset):
    """Each trial splits MNIST's 70,000 images at random among the domains, without overlap.

    The recipe and defaults are DomainBed's (Gulrajani and Lopez-Paz, 2021). In DomainBed, each run
    makes its own split. Here, all runs of a trial see the same data.

    Credit: MNIST is by LeCun, Cortes and Burges, from NIST's digits. It is read from MNIST/raw in
    the data directory, or else downloaded there and checked. dgbench does not redistribute it.
    """

    backbone = "mnist-cnn"
    steps = 5001
    space = {
        "lr": dg.LogUniform(10**-4.5, 10**-2.5, default=1e-3),
        "batch_size": dg.LogUniform(8, 511, default=64, integer=True),
    }
    protocols = {"domainbed-2020": _SCHEDULE, "domainbed-2024": _SCHEDULE}

    def fetch(self, given: Sequence[Path], verify: bool) -> None:
        mnist_files.fetch(mnist_files.folder_in(self.data_dir), given, verify)

    def prepare(self) -> None:
        self._images, self._digits = mnist_files.load(mnist_files.folder_in(self.data_dir))

    def fingerprint(self, trial: int) -> str:
        """A hash of the source files' checksums, which `prepare` has verified."""
        return hashlib.sha256(repr(sorted(mnist_files.SHA256.items())).encode()).hexdigest()

    def digits_of(self, domain: str, trial: int) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        # RandomState, because NumPy promises that its stream will never change.
        random = np.random.RandomState(dg.derive_seed("dealt-digits", trial))
        order = random.permutation(len(self._digits))
        chosen = order[self.domains.index(domain) :: len(self.domains)]
        return self._images[chosen], self._digits[chosen]


class RotatedOptions(dg.Options):
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"


class RotatedMNIST(SplitMNIST):
    """MNIST turned counter-clockwise by 0 to 75 degrees, 28×28 pixels.

    interpolation: "bilinear", as in DomainBed's current code, or "bicubic", as in its paper.

    The idea comes from Ghifary, Kleijn, Zhang and Balduzzi (ICCV 2015).
    """

    Options = RotatedOptions
    options: RotatedOptions

    domains = ("0", "15", "30", "45", "60", "75")
    classes = tuple("0123456789")
    input_shape = (1, mnist_files.SIDE, mnist_files.SIDE)

    def examples(self, domain: str, trial: int) -> dg.Examples:
        images, digits = self.digits_of(domain, trial)
        resampling = Image.Resampling[self.options.interpolation.upper()]
        turned = _rotated(images, int(domain), resampling)
        return dg.Examples(turned[:, None] / np.float32(255), digits)


def _rotated(
    images: NDArray[np.uint8], degrees: int, resampling: Image.Resampling
) -> NDArray[np.uint8]:
    """Four at a time, as the channels of one image. That gives the same pixels 3 times as fast."""
    count, height, width = images.shape
    fours = np.resize(images, (math.ceil(count / 4), 4, height, width)).transpose(0, 2, 3, 1)
    turned = b"".join(
        Image.frombytes("CMYK", (width, height), each.tobytes())
        .rotate(degrees, resampling)
        .tobytes()
        for each in fours
    )
    channels = np.frombuffer(turned, np.uint8).reshape(fours.shape).transpose(0, 3, 1, 2)
    return channels.reshape(-1, height, width)[:count]


class ColoredMNIST(SplitMNIST):
    """Low or high digit, in a colour that agrees with the label 90%, 80% or 10% of the time.

    25% of the labels are flipped before the colour is drawn, so the digit's shape gives an
    accuracy of at most 0.75. An input is 2×28×28, with the digit in the colour's channel.

    The idea comes from Arjovsky, Bottou, Gulrajani and Lopez-Paz (arXiv:1907.02893).
    """

    colour_flips = {"+90%": 0.1, "+80%": 0.2, "-90%": 0.9}
    domains = tuple(colour_flips)
    classes = ("5-9", "0-4")
    input_shape = (2, mnist_files.SIDE, mnist_files.SIDE)

    def examples(self, domain: str, trial: int) -> dg.Examples:
        images, digits = self.digits_of(domain, trial)
        random = np.random.RandomState(dg.derive_seed("colored-mnist", domain, trial))
        y = (digits < 5) ^ (random.rand(len(digits)) < LABEL_NOISE)
        colour = y ^ (random.rand(len(y)) < self.colour_flips[domain])
        x = np.zeros((len(y), *self.input_shape), dtype=np.float32)
        x[np.arange(len(y)), colour.astype(int)] = images / np.float32(255)
        return dg.Examples(x, y.astype(np.int64))
