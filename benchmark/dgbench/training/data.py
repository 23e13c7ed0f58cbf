"""A dataset as one tensor on the device or one list of files, and a run's batches and splits."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from dgbench.api.batch import Batch, CoarseBatch
from dgbench.api.dataset import Dataset, Preprocessing, checked_examples, fits_preprocessing
from dgbench.api.images import Images
from dgbench.api.inputs import Inputs
from dgbench.api.selection import Split
from dgbench.api.task import Task
from dgbench.errors import InputError
from dgbench.planning.spec import RunSpec
from dgbench.seeds import derive_seed
from dgbench.training import images
from dgbench.training.devices import send
from dgbench.training.samplers import SAMPLERS
from dgbench.training.splits import Rows, split_domain, split_fold
from dgbench.training.units import UnitSplit

_MOST_AT_ONCE, _ROWS_AT_ONCE = 64, 2**14


class TrialData:
    """One trial's examples from all domains. Runs share it, and only ever receive copies."""

    def __init__(
        self, dataset: Dataset, trial: int, device: torch.device, image_cache: bool = False
    ) -> None:
        self.domains = tuple(dataset.domains)
        self.classes = tuple(dataset.classes)
        self.device = device
        self.dataset = dataset
        examples = [checked_examples(dataset, domain, trial) for domain in self.domains]
        self.x = _joined([each.x for each in examples], device)
        self.loader = None
        if isinstance(self.x, Images):
            pieces = [each.x for each in examples if isinstance(each.x, Images)]
            pixels = images.PixelCache(pieces, device.type != "cpu") if image_cache else None
            self.loader = images.Loader(self.x, device, pixels)
        self.labels: Rows = np.concatenate([each.y for each in examples])
        given = np.concatenate(
            [np.full(len(e.y), -1) if e.item is None else e.item for e in examples]
        )
        #: What each row is a view of. One that the dataset does not number is a thing of its own.
        self.items: Rows = np.where(given < 0, -1 - np.arange(len(given)), given)
        self._trial = trial
        ends = np.cumsum([len(each.y) for each in examples]).tolist()
        self.spans = dict(zip(self.domains, map(slice, [0, *ends], ends), strict=True))
        self._fixed_out = {d: each.out for d, each in zip(self.domains, examples, strict=True)}
        self._units = _in_every_domain([each.unit for each in examples], "unit")
        self.subgroups = _in_every_domain([each.subgroup for each in examples], "subgroup")

    def take(self, rows: Rows | torch.Tensor, seed: int | None = None) -> torch.Tensor:
        """Inputs before any preprocessing. With a seed they are for training, and so augmented."""
        if isinstance(self.x, Images):
            assert self.loader
            return self.loader.load(np.asarray(rows.tolist()), seed)
        return self.x.index_select(0, rows if torch.is_tensor(rows) else send(rows, self.device))

    def by_units(self, stratify: bool, labels: Rows) -> UnitSplit | None:
        if self._units is None:
            return None
        return UnitSplit(self._units, self.spans, self._trial, labels if stratify else None)

    def split(self, domain: str, stratify: bool, labels: Rows) -> tuple[Rows, Rows]:
        """The rows of `x` in the "in" and "out" splits of a domain that has no units."""
        span, fixed_out = self.spans[domain], self._fixed_out[domain]
        inside, out = split_domain(labels[span], domain, self._trial, stratify, fixed_out)
        return span.start + inside, span.start + out


def _joined(pieces: Sequence[Inputs], device: torch.device) -> torch.Tensor | Images:
    if arrays := [piece for piece in pieces if not isinstance(piece, Images)]:
        if len(arrays) == len(pieces):
            return torch.from_numpy(_end_to_end(arrays)).to(device)
    else:
        files = [piece for piece in pieces if isinstance(piece, Images)]
        if len({replace(piece, paths=()) for piece in files}) == 1:
            return replace(files[0], paths=[path for piece in files for path in piece.paths])
    raise InputError("x should be an array in every domain, or `Images` with the same settings")


def _end_to_end(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Without a copy, where they are the consecutive slices of one array."""
    whole = arrays[0].base
    if isinstance(whole, np.ndarray) and whole.flags.c_contiguous and whole.flags.writeable:
        ends = np.cumsum([len(each) for each in arrays]).tolist()
        slices = [whole[start:end].__array_interface__ for start, end in pairwise([0, *ends])]
        if len(whole) == ends[-1] and slices == [each.__array_interface__ for each in arrays]:
            return whole
    return np.concatenate(arrays)


def _in_every_domain(by_domain: Sequence[Rows | None], name: str) -> Rows | None:
    given = [each for each in by_domain if each is not None]
    if 0 < len(given) < len(by_domain):
        raise InputError(f"`{name}` should be given in every domain, or in none")
    return np.concatenate(given) if given else None


class _Drawn(NamedTuple):
    rows: Rows
    #: On the device: each example's row, label, domain and position among the training examples.
    columns: tuple[torch.Tensor, ...]
    #: Rows per domain.
    sizes: tuple[int, ...]


class _Pool:
    """The training rows of some domains, and the sampler that draws from them."""

    def __init__(
        self, spec: RunSpec, rows: Mapping[str, Rows], labels: Rows, n_labels: int, purpose: str
    ) -> None:
        self.rows, self._labels = np.concatenate(list(rows.values())), labels
        by_domain = [labels[each] for each in rows.values()]
        self.sampler = SAMPLERS[spec.sampler](by_domain, n_labels, int(spec.hparams["batch_size"]))
        self.seed = cache(partial(derive_seed, purpose, spec.trial, spec.held_out))
        self._at_once = max(1, min(_MOST_AT_ONCE, _ROWS_AT_ONCE // len(self.sampler.draw(0, 0))))
        #: By stream: its next batches, by number.
        self._ready: dict[str, dict[int, _Drawn]] = {}

    def draw(self, stream: str, number: int, device: torch.device) -> _Drawn:
        if number not in self._ready.get(stream, ()):
            self._ready[stream] = self._draw_from(self.seed(stream), number, device)
        return self._ready[stream][number]

    def _draw_from(self, seed: int, first: int, device: torch.device) -> dict[int, _Drawn]:
        """Several at once, in one transfer: for a small network, this is much of a step."""
        numbers = range(first, first + self._at_once)
        positions, n_domains = self.sampler.draw_several(seed, numbers), len(self.sampler.sizes)
        rows, domains = self.rows[positions], self.sampler.domain_of(positions)
        cells = (domains + n_domains * np.arange(len(numbers))[:, None]).ravel()
        sizes = (
            np.bincount(cells, minlength=len(numbers) * n_domains).reshape(-1, n_domains).tolist()
        )
        stacked = send(np.stack([rows, self._labels[rows], domains, positions], axis=1), device)
        # Split so that each has a version counter of its own, for methods that edit a batch.
        columns = stacked.flatten().unsafe_split(positions.shape[1])
        return {
            number: _Drawn(rows[i], tuple(columns[4 * i : 4 * i + 4]), tuple(sizes[i]))
            for i, number in enumerate(numbers)
        }


class RunData:
    def __init__(self, spec: RunSpec, data: TrialData, with_coarse_rows: bool = False) -> None:
        self._spec, self._data = spec, data
        self.device, self.items, self.hierarchy = data.device, data.items, spec.hierarchy
        self.coarse_domains = spec.hierarchy.coarse_domains if spec.hierarchy else ()
        #: By row. A coarse domain's are its groups, so nothing below can depend on its classes.
        self.labels = self._visible_labels()
        #: What every run evaluates, whatever the rules, so that sweeps can share it.
        self.evaluated: dict[Split, Rows] = {}
        #: By exactly labelled source.
        self.training: dict[str, Rows] = {}
        coarse: dict[str, Rows] = {}
        units = data.by_units(spec.stratify, self.labels)
        for domain in data.domains:
            training = coarse if domain in self.coarse_domains else self.training
            inside, self.evaluated[domain, "out"] = (
                units.split(domain) if units else data.split(domain, spec.stratify, self.labels)
            )
            if domain in spec.held_out:
                self.evaluated[domain, "in"] = inside
            elif spec.fold:
                training[domain], self.evaluated[domain, "fold"] = (
                    units.split_fold(domain, spec.fold)
                    if units
                    else split_fold(inside, self.labels, spec.fold, spec.stratify)
                )
            else:
                training[domain] = inside
        self._exact = _Pool(spec, self.training, self.labels, len(data.classes), "batches")
        self._coarse = None
        if with_coarse_rows and spec.hierarchy:
            self._coarse = _Pool(
                spec, coarse, self.labels, spec.hierarchy.n_groups, "coarse batches"
            )
        self.preprocess = self._fit_preprocessing()
        self.subgroups, self.n_subgroups = data.subgroups, len(data.dataset.subgroups)
        self.score_histograms = spec.score_histograms
        #: How many batches each stream has given.
        self.drawn: Counter[str] = Counter()
        self.task = Task(
            input_shape=tuple(self.inputs(self._exact.rows[:1]).shape[1:]),
            classes=data.classes,
            domains=tuple(self.training),
            steps=spec.steps,
            n_examples=len(self._exact.rows),
            joint=torch.from_numpy(self._exact.sampler.joint()),
            hierarchy=spec.hierarchy and replace(spec.hierarchy, coarse_domains=tuple(coarse)),
            full_batches=spec.sampler == "full",
        )

    def inputs(self, rows: Rows | torch.Tensor, seed: int | None = None) -> torch.Tensor:
        x = self._data.take(rows, seed)
        return x if self.preprocess is None else self.preprocess(x)

    def draw(self, stream: str) -> Batch:
        coarse = None
        if self._coarse:
            group, fields = self._draw(self._coarse, stream)
            coarse = CoarseBatch(group=group, **fields)
        y, fields = self._draw(self._exact, stream)
        self.drawn[stream] += 1
        return Batch(y=y, coarse=coarse, **fields)

    def in_batches(self, batches: Sequence[Rows]) -> Iterator[torch.Tensor]:
        """Each one's inputs, for evaluation."""
        for i, rows in enumerate(batches):
            if (loader := self._data.loader) and loader.works_ahead and i + 1 < len(batches):
                loader.begin(batches[i + 1])
            yield self.inputs(rows)

    def _draw(self, pool: _Pool, stream: str) -> tuple[torch.Tensor, dict[str, Any]]:
        number, loader = self.drawn[stream], self._data.loader
        rows, (row, label, domain, index), sizes = pool.draw(stream, number, self.device)
        if loader:
            seed_of = partial(derive_seed, "augmentation", pool.seed(stream))
            x = self.inputs(rows, seed_of(number))
            if loader.works_ahead:
                loader.begin(pool.draw(stream, number + 1, self.device).rows, seed_of(number + 1))
        else:
            x = self.inputs(row)
        return label, {"x": x, "domain": domain, "index": index, "sizes": sizes}

    def _visible_labels(self) -> Rows:
        if not self.hierarchy:
            return self._data.labels
        labels, group_of = self._data.labels.copy(), np.array(self.hierarchy.group_of)
        for span in map(self._data.spans.__getitem__, self.coarse_domains):
            labels[span] = group_of[labels[span]]
        return labels

    def _fit_preprocessing(self) -> Preprocessing | None:
        dataset = self._data.dataset
        if not fits_preprocessing(dataset, self._data.x):
            return None  # spares a copy of the training data
        return dataset.fit_preprocessing(self._data.take(self._exact.rows))
