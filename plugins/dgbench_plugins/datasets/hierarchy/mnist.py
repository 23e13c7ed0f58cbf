from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

import dgbench as dg
from dgbench_plugins.datasets.digits import mnist_files
from dgbench_plugins.datasets.hierarchy.base import HierarchyTask, Rows

LABEL_NOISE = 0.25

Probability = Annotated[float, Field(ge=0, le=1)]


class ColouredOptions(dg.Options):
    exact: Probability | list[Probability] = 0.1
    coarse: list[Probability] = [0.1, 0.4, 0.7]
    target: Probability = 0.9
    rows: Rows | None = None


class HierarchyMNIST(HierarchyTask):
    """25% of the labels are changed, so the digit's shape gives an accuracy of at most 0.75.

    The colour shows the label's group, and is flipped with the domain's probability e. An input
    is 2×14×14: every second pixel, in [0, 1], in the colour's channel. Each trial splits MNIST's
    70,000 images at random among the domains, without overlap.

    exact: the e of the exactly labelled domain (0.1), or a list of several.
    coarse: the e of each domain that is labelled only with groups (0.1, 0.4 and 0.7).
    target: the e of the target (0.9).
    rows: images in each domain.

    It follows Toyota and Fukumizu's Invariance Learning based on Label Hierarchy (2022), but the
    recipe is dgbench's and not the authors' exact setting.

    Credit: MNIST is by LeCun, Cortes and Burges, from NIST's digits. It is read from MNIST/raw in
    the data directory, or else downloaded there and checked. dgbench does not redistribute it.
    """

    Options = ColouredOptions
    options: ColouredOptions
    default_rows: ClassVar[int]

    input_shape = (2, 14, 14)

    backbone_options = {"width": 96}
    steps = eval_every = 400
    space = {"lr": dg.LogUniform(5e-4, 5e-3, default=2e-3), "weight_decay": 2e-3}

    def fetch(self, given: Sequence[Path], verify: bool) -> None:
        mnist_files.fetch(mnist_files.folder_in(self.data_dir), given, verify)

    def prepare(self) -> None:
        options = self.options
        self._rows = options.rows or self.default_rows
        self.options = options.model_copy(update={"rows": self._rows})
        self.set_domains(options.exact, options.coarse, options.target)
        images, digits = mnist_files.load(mnist_files.folder_in(self.data_dir))
        wanted = digits < len(self.classes)
        self._images, self._digits = images[wanted, ::2, ::2], digits[wanted]
        if self._rows * len(self.domains) > len(self._digits):
            raise dg.InputError(
                f"{len(self.domains)} domains of {self._rows:,} rows need more than the "
                f"{len(self._digits):,} images of these digits; lower `rows` to "
                f"{len(self._digits) // len(self.domains):,}"
            )

    def examples(self, domain: str, trial: int) -> dg.Examples:
        # RandomState, because NumPy promises that its stream will never change.
        shuffler = np.random.RandomState(dg.derive_seed("hierarchy-mnist", trial))
        random = np.random.RandomState(dg.derive_seed("hierarchy-mnist", domain, trial))
        rows, n_classes = self._rows, len(self.classes)
        # The target gets the first images, so it stays the same when the sources change.
        start = rows * ((self.domains.index(domain) + 1) % len(self.domains))
        chosen = shuffler.permutation(len(self._digits))[start : start + rows]
        shift = random.randint(1, n_classes, rows) * (random.rand(rows) < LABEL_NOISE)
        y = (self._digits[chosen] + shift) % n_classes
        _, second_group = self.class_groups.values()
        colour = np.isin(y, list(map(int, second_group))) ^ (random.rand(rows) < self.e_of[domain])
        x = np.zeros((rows, *self.input_shape), dtype=np.float32)
        x[np.arange(rows), colour.astype(int)] = self._images[chosen] / np.float32(255)
        return dg.Examples(x, y)


class HierarchyMNIST3(HierarchyMNIST):
    """Coloured digits 0 to 2, in the groups {0} and {1, 2}, with 3,600 images in each domain."""

    classes = tuple("012")
    class_groups = {"zero": ["0"], "other": ["1", "2"]}
    default_rows = 3600


class HierarchyMNIST10(HierarchyMNIST):
    """Coloured digits 0 to 9, in the groups even and odd, with 5,000 images in each domain."""

    classes = tuple("0123456789")
    class_groups = {"even": list("02468"), "odd": list("13579")}
    default_rows = 5000
