"""A frozen backbone's features: computed once, by all workers together, and cached by content."""

import hashlib
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dgbench import cache
from dgbench.api.backbone import Backbone
from dgbench.api.dataset import Dataset, Examples, checked_examples
from dgbench.api.images import Images, pinned
from dgbench.api.inputs import Inputs
from dgbench.planning.backbones import BackboneEntry
from dgbench.planning.frozen import FrozenView
from dgbench.planning.spec import Component
from dgbench.training import randomness
from dgbench.training.data import images

_CHUNK, _BATCH_SIZE = 512, 32


class FrozenFeatures(FrozenView):
    def __init__(
        self,
        inner: Dataset,
        extractor: BackboneEntry,
        component: Component | None,
        device: torch.device,
        code: object = None,
    ) -> None:
        """`component` and any outside `code` identify the network. With neither, no cache."""
        super().__init__(inner, extractor)
        self._device = device
        self._identity = [component.model_dump(), *([code] if code else [])] if component else []

    @cached_property
    def network(self) -> Backbone:
        with randomness.isolated(0):
            return self.extractor.build(self.extractor_shape).to(self._device).eval()

    def features(self, examples: Examples) -> NDArray[np.float32]:
        extracted = self._extracted(examples.x)
        if not self.n_passed:
            return extracted
        return np.concatenate([np.asarray(examples.x)[:, : self.n_passed], extracted], axis=1)

    def read_by_extractor(self, x: Inputs) -> Inputs:
        return x if isinstance(x, Images) else np.ascontiguousarray(x[:, self.n_passed :])

    def _extracted(self, x: Inputs) -> NDArray[np.float32]:
        chunks = list(self._chunks(x))
        if not self._identity:
            return np.concatenate([compute() for _, compute in chunks])
        for key, compute in chunks:
            cache.fill("features", key, compute)
        return np.concatenate([cache.array("features", *chunk) for chunk in chunks])

    def lacking(self, trial: int) -> int:
        """About how many examples' features are not in the cache."""
        inputs = [checked_examples(self.inner, domain, trial).x for domain in self.domains]
        chunks = [key for x in inputs for key, _ in self._chunks(x)]
        return (
            sum(map(len, inputs)) * sum(not cache.has("features", k) for k in chunks) // len(chunks)
        )

    def _chunks(self, x: Inputs) -> Iterator[tuple[object, Callable[[], NDArray[Any]]]]:
        x = pinned(x) if isinstance(x, Images) else self.read_by_extractor(x)
        content = x.digests if isinstance(x, Images) else x
        settings = [*self._identity, x.shape[1:], getattr(x, "as_domainbed", None)]
        settings += x.unusual if isinstance(x, Images) else []
        for start in range(0, len(x), _CHUNK):
            rows = slice(start, start + _CHUNK)
            key = [*settings, hashlib.sha256(content[rows].data).hexdigest()]
            yield key, partial(self._compute, x[rows])

    def _compute(self, x: Inputs) -> NDArray[np.float32]:
        return extract(self.network, x, self._device).numpy()


def use_once(extractor: BackboneEntry, input_shape: tuple[int, ...]) -> None:
    with torch.no_grad():
        extractor.build(input_shape).eval().features(torch.zeros(2, *input_shape))


def extract(network: Backbone, x: Inputs, device: torch.device) -> torch.Tensor:
    """Returns the features of `x`, without augmentation, on the CPU."""
    batches = (x[start : start + _BATCH_SIZE] for start in range(0, len(x), _BATCH_SIZE))
    with torch.no_grad():
        return torch.cat([network.features(as_tensor(b, device)).float().cpu() for b in batches])


def as_tensor(x: Inputs, device: torch.device) -> torch.Tensor:
    if isinstance(x, Images):
        return images.load(x, device)
    return torch.tensor(x, dtype=torch.float32, device=device)
