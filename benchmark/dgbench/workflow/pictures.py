"""Small pictures of examples, for a report. This is the only data that a report reads."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dgbench.api.dataset import Dataset, checked_examples
from dgbench.api.images import Images
from dgbench.api.offline import without_downloads
from dgbench.caller import flag
from dgbench.errors import InputError, blaming
from dgbench.planning.datasets import open_dataset
from dgbench.planning.plan import DatasetPlan, Plan
from dgbench.progress import Reporter
from dgbench.registry import Registry
from dgbench.report.document.examples import NoPicturesError
from dgbench.report.plots.example_plots import Pixels
from dgbench.report.statistics.disagreement import Example
from dgbench.report.statistics.residuals import Miss

_SIDE = 96


def read_pictures(
    plugins: Sequence[Path | type],
    reporter: Reporter,
    plan: Plan,
    planned: DatasetPlan,
    examples: Sequence[Example | Miss],
) -> list[Pixels] | None:
    """It downloads nothing, and loads no pickle. None if the examples are not images."""
    try:
        with blaming(planned.label), without_downloads(), redirect_stdout(sys.stderr):
            dataset = _opened_if_images(plan, planned, plugins)
            if dataset is None:
                return None
            component = planned.components[0]
            if (dataset.version, dataset.fingerprint(0)) == (
                component.version,
                component.fingerprint,
            ):
                x = {d: checked_examples(dataset, d, 0).x for d in {e.domain for e in examples}}
                return [_picture(x[e.domain][e.position : e.position + 1]) for e in examples]
    except InputError as error:
        reporter.warn(
            f"the report has no pictures of examples: {error}. If the data are elsewhere, give "
            f"{flag('data-dir')}"
        )
        raise NoPicturesError("the data could not be opened where the report was made") from error
    raise NoPicturesError("the data have changed since the sweep was launched")


def _opened_if_images(
    plan: Plan, planned: DatasetPlan, plugins: Sequence[Path | type]
) -> Dataset | None:
    name = planned.components[0].name
    registry = Registry.of_built_ins()
    if not registry.has("dataset", name):
        registry = Registry([*map(Path, plan.plugin_files), *plugins])
    cls = registry.load("dataset", name)
    declared = getattr(cls, "input_shape", None)
    if isinstance(declared, tuple) and not _is_image(declared):
        return None
    dataset = open_dataset(cls, cls.Options.model_validate(planned.options), plan.origin.data_dir)
    return dataset if _is_image(dataset.input_shape) else None


def _is_image(shape: Sequence[int]) -> bool:
    return len(shape) == 3 and shape[0] <= 3 and min(shape[1:]) > 1


def _picture(one: NDArray[Any] | Images) -> Pixels:
    """Made from pixels alone, so that a file's metadata, such as where it was taken, stay out."""
    image = next(one.decoded()) if isinstance(one, Images) else _from_array(one[0])
    image.thumbnail((_SIDE, _SIDE))
    return np.asarray(image)


def _from_array(channels: NDArray[Any]) -> Image.Image:
    """Its lowest value is black and its highest white. Two channels are red and green."""
    known = np.nan_to_num(channels, nan=np.nan_to_num(np.fmin.reduce(channels, axis=None)))
    scaled = (255 * (known - known.min()) / (np.ptp(known) or 1)).round().astype(np.uint8)
    planes = [*scaled] * 3 if len(scaled) == 1 else [*scaled, np.zeros_like(scaled[0])]
    return Image.fromarray(np.stack(planes[:3], axis=-1))
