"""A dataset as algorithms see it when a frozen backbone's features replace its inputs."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from dgbench.api.dataset import Dataset, Examples, checked_examples, fits_preprocessing, own_names
from dgbench.api.inputs import Preprocessing, Scaling
from dgbench.api.space import LogUniform
from dgbench.errors import InputError
from dgbench.planning.backbones import BackboneEntry
from dgbench.planning.texts import fit_beside_text

if TYPE_CHECKING:
    from torch import Tensor

_TEXT_ENCODER = "hf/sentence-transformers/all-MiniLM-L6-v2"
_COPIED_ATTRIBUTES = [
    *("domains", "classes", "allowed_targets", "class_groups", "coarse_domains", "subgroups"),
    *("sampler", "optimizer", "stratify", "score_histograms", "task", "exported_labels"),
]


class FrozenView(Dataset):
    """A view whose features are all zeros. That is enough to plan and to build an algorithm."""

    steps = 1000
    eval_every = 50
    space = {
        "lr": LogUniform(1e-4, 3e-3, default=5e-4),
        "batch_size": LogUniform(16, 128, default=32, integer=True),
        "weight_decay": LogUniform(1e-6, 1e-2, default=0.0),
    }

    def __init__(self, inner: Dataset, extractor: BackboneEntry) -> None:
        super().__init__(inner.options, inner.data_dir)
        self.inner, self.extractor = inner, extractor
        for name in _COPIED_ATTRIBUTES:
            setattr(self, name, getattr(inner, name))
        self.backbone = inner.frozen_head
        #: How many numbers precede the text that the extractor reads. They pass it by.
        self.n_passed = inner.text_start or 0
        self.has_missing_values = inner.has_missing_values and self.n_passed > 0
        width = extractor.cls.text_width
        self.extractor_shape = (width,) if width else tuple(inner.input_shape)
        features = extractor.build(self.extractor_shape, trained=False).feature_dim
        self.input_shape = (self.n_passed + features,)

    def check_suits(self) -> None:
        if not self.extractor.cls.is_pretrained(self.extractor.options):
            example = "timm/resnet18.a1_in1k" if self.inner.text_start is None else _TEXT_ENCODER
            raise InputError(
                f"{self.extractor.name} is not pretrained, so its features would be random; set a "
                f'pretrained one, such as backbone = "{example}"'
            )
        if self.inner.text_start is not None:
            if not self.extractor.cls.text_width:
                raise InputError(f"it has text, which {self.extractor.name} does not read")
            return
        if fits_preprocessing(self.inner, self.inner.examples(self.domains[0], 0).x):
            import torch

            if self.inner.fit_preprocessing(torch.zeros(2, *self.inner.input_shape)) is not None:
                raise InputError(
                    "features are computed once, but this dataset's inputs are scaled anew for "
                    "each run; turn its scaling off"
                )

    def examples(self, domain: str, trial: int) -> Examples:
        given = checked_examples(self.inner, domain, trial)
        return replace(given, x=self.features(given), names=own_names(given))

    def features(self, examples: Examples) -> NDArray[np.float32]:
        return np.zeros((len(examples.y), *self.input_shape), dtype=np.float32)

    def fit_preprocessing(self, x: "Tensor") -> Preprocessing:
        """Uses one scale for all features. Separate scales would inflate rarely active ones."""
        features = x[:, self.n_passed :]
        spread = features.var(dim=0, correction=0).mean().sqrt().clamp(min=1e-12)
        scaling = Scaling(features.mean(dim=0, keepdim=True), spread)
        return scaling if self.inner.text_start is None else fit_beside_text(self.inner, x, scaling)
