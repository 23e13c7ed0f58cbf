"""From image files to a batch on the device, through a cache of pixels or from the files alone."""

import hashlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache as once
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from dgbench import cache
from dgbench.api.dataset import Dataset
from dgbench.api.images import Images, pinned
from dgbench.training.data import augmentation
from dgbench.training.data.augmentation import Draws
from dgbench.training.data.splits import Rows
from dgbench.training.devices import send

_CHUNK_BYTES, _MOST_THREADS, _MOST_AHEAD = 300_000_000, 8, 4


class _Staged(NamedTuple):
    """The part of a batch that is prepared on the CPU."""

    pixels: NDArray[np.uint8]
    draws: Draws | None
    #: The crops that are still to be made.
    boxes: NDArray[np.float64] | None = None


class PixelCache:
    """Each image, resized as for evaluation, in files that all workers map into memory."""

    def __init__(self, pieces: Sequence[Images], is_threaded: bool) -> None:
        chunks = [chunk for images in pieces for chunk in _chunks(images, is_threaded)]
        for key, compute in chunks:
            cache.fill("pixels", key, compute)
        self._chunks = [cache.mapped("pixels", *chunk, _map_file) for chunk in chunks]
        self._starts = np.cumsum([0, *map(len, self._chunks)])

    def take(self, rows: Rows) -> tuple[NDArray[np.uint8], NDArray[Any]]:
        """The pixels, and the files' own heights and widths."""
        chunks = np.searchsorted(self._starts, rows, side="right") - 1
        found = [
            self._chunks[i][row] for i, row in zip(chunks, rows - self._starts[chunks], strict=True)
        ]
        pixels, sizes = (np.stack([each[name] for each in found]) for name in ("pixels", "size"))
        return pixels, sizes


class Loader:
    """Loads batches. Each depends only on its rows and seed, so resuming gives the same ones."""

    def __init__(self, images: Images, device: torch.device, pixels: PixelCache | None) -> None:
        self._images, self._device, self._pixels = images, device, pixels
        #: False on a CPU, where other workers use the other cores.
        self.works_ahead = device.type != "cpu"
        self._ahead: dict[tuple[bytes, int | None], Future[_Staged]] = {}

    def load(self, rows: Rows, seed: int | None = None) -> torch.Tensor:
        """Returns the images of these rows. With a seed, they are augmented."""
        begun = self._ahead.pop((rows.tobytes(), seed), None)
        staged = begun.result() if begun else self._stage(rows, seed)
        pixels = send(staged.pixels, self._device)
        if staged.draws is None:
            return augmentation.normalised(pixels)
        return augmentation.augmented(pixels, staged.draws, staged.boxes)

    def begin(self, rows: Rows, seed: int | None = None) -> None:
        """Starts preparing, in the background, a batch that will be loaded soon."""
        if len(self._ahead) >= _MOST_AHEAD:
            self._ahead.pop(next(iter(self._ahead))).cancel()
        self._ahead[rows.tobytes(), seed] = _pool("ahead", 1).submit(self._stage, rows, seed)

    def _stage(self, rows: Rows, seed: int | None) -> _Staged:
        draws = Draws.of(seed, len(rows)) if seed is not None and self._images.augment else None
        if self._pixels:
            pixels, sizes = self._pixels.take(rows)
            return _Staged(pixels, draws, _boxes(self._images, draws, sizes) if draws else None)
        return _Staged(
            _decoded(self._images[rows], draws, self.works_ahead)["pixels"].copy(), draws
        )


def load(images: Images, device: torch.device, seed: int | None = None) -> torch.Tensor:
    """Loads all the images from their files, without the cache."""
    return Loader(images, device, None).load(np.arange(len(images)), seed)


def last_edit(dataset: Dataset, trial: int) -> str:
    """A remark, in brackets, that names the image that changed last. "" if there are no images."""
    inputs = (dataset.examples(domain, trial).x for domain in dataset.domains)
    paths = (path for x in inputs if isinstance(x, Images) for path in x.paths)
    # Unlike the time of modification, this one cannot be set back.
    when, path = max(((Path(path).stat().st_ctime, path) for path in paths), default=(0, ""))
    return path and f" (the last image to change was {path}, at {time.ctime(when)})"


def _map_file(path: Path) -> NDArray[np.uint8]:
    """NumPy would keep each file open, and a process may be allowed only 256 open files."""
    try:
        size = path.stat().st_size
        return torch.from_file(str(path), shared=False, size=size, dtype=torch.uint8).numpy()
    except RuntimeError as error:
        raise OSError(str(error)) from error


def _boxes(
    images: Images, draws: Draws, sizes: NDArray[Any], rows: slice = slice(None)
) -> NDArray[np.float64]:
    return draws.boxes(sizes, rows) if images.crop else np.tile([0.0, 0, 1, 1], (len(sizes), 1))


def _chunks(images: Images, is_threaded: bool) -> Iterator[tuple[object, Callable[[], Any]]]:
    images = pinned(images)
    length = max(1, _CHUNK_BYTES // (3 * images.size**2))
    for start in range(0, len(images), length):
        rows = slice(start, start + length)
        content = hashlib.sha256(images.digests[rows].data).hexdigest()
        key = [content, images.size, images.as_domainbed, images.bits]
        yield key, partial(_decoded, images[rows], None, is_threaded)


def _decoded(images: Images, draws: Draws | None, is_threaded: bool) -> NDArray[Any]:
    """Decodes and resizes images. With `draws`, each is also cropped at full size and flipped."""
    side = images.size
    found = np.empty(len(images), [("size", "i4", 2), ("pixels", "u1", (side, side, 3))])

    def decode(i: int) -> None:
        [image] = images[i : i + 1].decoded()
        found["size"][i] = size = image.height, image.width
        if draws:
            box = _boxes(images, draws, np.array([size]), slice(i, i + 1))[0] * np.tile(size, 2)
            top, left, height, width = box.round().tolist()
            image = image.crop((left, top, left + width, top + height))
        pixels = np.asarray(image.resize((side, side), Image.Resampling.BILINEAR))
        found["pixels"][i] = pixels[:, ::-1] if draws and draws.flips[i] else pixels

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else _MOST_THREADS
    mapper = _pool("decoding", min(cores, _MOST_THREADS)).map if is_threaded else map
    list(mapper(decode, range(len(images))))
    return found


@once
def _pool(purpose: str, threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, purpose)
