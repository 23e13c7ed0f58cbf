from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

import dgbench as dg
from dgbench_plugins.datasets.files import archives
from dgbench_plugins.datasets.files.downloads import Source
from dgbench_plugins.datasets.files.prepared_dataset import Prepared

if TYPE_CHECKING:
    from torch import Tensor

CHANNELS = [f"{kind}_{axis}" for kind in ("body_acc", "body_gyro", "total_acc") for axis in "xyz"]
FRAMES, SUBJECTS, WINDOWS = 128, 30, 10_299


class UCIHAR(Prepared):
    """Six activities of 30 people, from a phone's accelerometer and gyroscope (UCI HAR).

    An input is 128 frames at 50 Hz of body acceleration, angular velocity and total acceleration,
    each along x, y and z. Channels are standardised by each run's training windows. The 561
    engineered features are not used.

    Domains: the subjects. The default target is the nine subjects of the official test set, held
    out together. `targets` may name any subject. DomainBed does not have this dataset, so the
    defaults are dgbench's.

    Credit: Anguita, Ghio, Oneto, Parra and Reyes-Ortiz (ESANN 2013). UCI's page says CC BY 4.0,
    but the README in the archive forbids commercial use. dgbench does not redistribute it.
    """

    folder = "UCI HAR Dataset"
    sources = [
        Source(
            "human+activity+recognition+using+smartphones.zip",
            "https://archive.ics.uci.edu/static/public/240/"
            "human+activity+recognition+using+smartphones.zip",
            "sha256:c00b803081a5c797cd5e4b83700a9810b38d53d9d84e01917e090e1fdbc81031",
        )
    ]
    top_level_entry = "train"
    domains = tuple(f"subject-{number}" for number in range(1, SUBJECTS + 1))
    classes = ("walking", "upstairs", "downstairs", "sitting", "standing", "laying")
    input_shape = (len(CHANNELS), FRAMES)

    backbone = "cnn-1d"
    sampler = "pooled"
    space = {
        "lr": dg.LogUniform(1e-4, 3e-3, default=1e-3),
        "batch_size": 128,
        "weight_decay": dg.LogUniform(1e-6, 1e-2, default=0.0),
    }

    def build(self, files: Mapping[str, Path], scratch: Path) -> Path:
        [archive] = files.values()
        archives.unpack(archive, scratch)
        if (inner := scratch / f"{self.folder}.zip").is_file():
            archives.unpack(inner, scratch)
        return archives.folder_with(self.top_level_entry, scratch)

    def read(self, root: Path) -> dict[str, dg.Examples]:
        training, test = _read_part(root, "train"), _read_part(root, "test")
        x, y, subjects = map(np.concatenate, zip(training, test, strict=True))
        if missing := sorted(set(range(1, SUBJECTS + 1)) - set(subjects)):
            raise dg.InputError(f"it has no windows of subject {missing[0]}")
        self._test_subjects = [self.domains[number - 1] for number in np.unique(test[2])]
        self.table_notes = ["Windows overlap by half, so validation shares frames with training."]
        if len(y) != WINDOWS:
            self.table_notes.append(
                f"This copy is NOT THE USUAL ONE: it has {len(y):,} windows instead of {WINDOWS:,}."
            )
        return {
            domain: dg.Examples(x[subjects == number], y[subjects == number] - 1)
            for number, domain in enumerate(self.domains, 1)
        }

    def targets(self, trial: int) -> dict[str, list[str]]:
        return {"test-subjects": self._test_subjects}

    def fit_preprocessing(self, x: "Tensor") -> dg.Scaling:
        return dg.Scaling.standardizing(x)


def _read_part(root: Path, part: str) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Returns windows, labels and subjects. Labels and subjects count from 1."""

    def load(name: str, dtype: type, shape: tuple[int, int] | None = None) -> NDArray[Any]:
        file = Path(part, f"{name}_{part}.txt")
        try:
            values: NDArray[Any] = np.loadtxt(root / file, dtype=dtype, ndmin=2)
        except (OSError, ValueError) as error:
            raise dg.InputError(f"{file} cannot be read ({error})") from error
        if values.shape != (shape := shape or (len(values), 1)):
            raise dg.InputError(f"{file} should have {shape[0]:,} rows of {shape[1]}")
        return values

    y = load("y", np.int64)[:, 0]
    subjects = load("subject", np.int64, (len(y), 1))[:, 0]
    if not np.isin(y, range(1, 7)).all() or not np.isin(subjects, range(1, SUBJECTS + 1)).all():
        raise dg.InputError(f"in {part}, labels should be 1 to 6, and subjects 1 to {SUBJECTS}")
    x = [load(f"Inertial Signals/{name}", np.float32, (len(y), FRAMES)) for name in CHANNELS]
    return np.stack(x, axis=1), y, subjects
