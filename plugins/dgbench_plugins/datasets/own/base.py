"""The base class of the user's own datasets, in which each row has a label and a domain."""

import itertools
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator

import dgbench as dg
from dgbench_plugins.datasets.own import labels
from dgbench_plugins.datasets.own.class_overlap import unshared_classes
from dgbench_plugins.datasets.own.spellings import LetterCase, Speller, Spellings, padded_groups
from dgbench_plugins.datasets.own.time_order import ranks_in_time
from dgbench_plugins.datasets.own.words import Words, key, match

MAX_CLASSES = MAX_DOMAINS = 10_000


class OwnOptions(dg.Options):
    #: Options that go into run ids, because the data's fingerprint does not show their effect.
    in_run_ids: ClassVar[tuple[str, ...]] = ()

    path: Path
    #: The domains to use. None means all.
    domains: list[str | int] | None = Field(default=None, min_length=2)
    #: Each class, in order, with the labels that stand for it. None makes a class of each label.
    classes: dict[str, Annotated[list[labels.Label], Field(min_length=1)]] | None = None
    #: With two classes, the positive one for AUPRC.
    positive: str | int | bool | None = None
    letter_case: LetterCase = None
    spellings: Spellings = None
    #: Planning puts the sweep's `[hierarchy.LABEL]` table here.
    hierarchy: dict[str, Any] | None = None

    @field_validator("classes")
    @classmethod
    def _check_classes(cls, classes: dict[str, Any] | None) -> dict[str, Any] | None:
        if classes is not None:
            if len(classes) < 2:
                raise ValueError("needs two classes or more")
            labels.listed_labels(classes)
        return classes

    def without_paths(self) -> dict[str, Any]:
        """Leaves out file options, so the same data in another format keep their run ids."""
        return self.model_dump(include=set(self.in_run_ids), exclude_defaults=True)


class TaskOptions(dg.Options):
    #: None is classification, after a check that the labels look like classes.
    task: Literal["classification", "regression"] | None = None


class ImageOptions(dg.Options):
    size: int = Field(default=224, ge=8, le=4096)
    augment: bool = True
    bits: int | None = Field(default=None, ge=8, le=16)


class OwnData(dg.Dataset):
    options: OwnOptions
    may_hold_copies = stratify = samples_sites = True
    score_histograms = True
    steps = 2000
    backbone = "mlp"

    #: The inputs, sorted by domain.
    x: NDArray[np.float32] | dg.Images
    #: The number of each input's row in the source. Images are named by their files instead.
    row_numbers: NDArray[Any] | None = None
    #: What an exported model's classes are in Python: bool, int, float or str.
    label_type: type = str

    @abstractmethod
    def read(self) -> None:
        """Must call `arrange`, and set `x` from the rows that it returns."""

    def prepare(self) -> None:
        self._found: list[dg.Finding] = []
        options = self.options
        self._speller = Speller(options.letter_case, options.spellings, bool(options.classes))
        self._declared_task = options.task if isinstance(options, TaskOptions) else None
        if self._declared_task == "regression":
            self._turn_to_regression()
        with naming(options.path):
            self.read()
        self._found += self._speller.findings()
        self.input_shape = tuple(self.x.shape[1:])
        self._set_training_defaults()

    def _turn_to_regression(self) -> None:
        self.task, self.stratify, self.score_histograms = "regression", False, False
        for option in ("classes", "positive", "hierarchy"):
            if getattr(self.options, option) is not None:
                raise dg.InputError(
                    f'`{option}` needs classes, and task = "regression" has none; remove one'
                )

    def arrange(
        self,
        label: Words | NDArray[np.float64],
        domain: Words,
        group: Words | None = None,
        subgroup: Words | None = None,
    ) -> NDArray[Any]:
        """Sets the domains and classes. Returns the numbers of the rows used, sorted by domain.

        In regression, `label` holds numbers, and the caller sets `classes`.
        """
        domain = domain.sorted()
        rows = np.argsort(domain.codes, kind="stable")
        self._listed = [match(d, domain.levels, "domain") for d in self.options.domains or ()]
        if self._listed:
            rows = rows[domain.is_among(self._listed)[rows]]
        domain = domain.take(rows)
        _check_count(domain.levels, "domains", MAX_DOMAINS, self._fewer_domains(domain.levels))
        self.domains, self._domain = tuple(domain.levels), domain.codes
        ends = np.bincount(domain.codes).cumsum().tolist()
        self._spans = dict(zip(self.domains, map(slice, [0, *ends], ends), strict=True))
        if too_small := [d for d, span in self._spans.items() if span.stop - span.start < 2]:
            raise dg.InputError(
                f"these domains have a single example: {dg.listing(too_small, 8)}. Correct them, "
                f"or list the others in `domains`{self._fewer_domains(too_small)}"
            )
        if isinstance(label, Words):
            self._set_classes(label.take(rows))
        else:
            self._set_numbers(label[rows])
        self._group = group.take(rows) if group else None
        self._subgroup = subgroup.take(rows).sorted() if subgroup else None
        self.subgroups = self._subgroup.levels if self._subgroup else ()
        if len(self.subgroups) > 100:
            raise dg.InputError(f"there are {len(self.subgroups):,} subgroups; the limit is 100")
        return rows

    def examples(self, domain: str, trial: int) -> dg.Examples:
        span = self._spans[domain]
        return dg.Examples(
            self.x[span],
            self._y[span],
            coarse=domain in self.coarse_domains,
            unit=self._group.codes[span] if self._group else None,
            subgroup=self._subgroup.codes[span] if self._subgroup else None,
            names=None if self.row_numbers is None else self._row_names(self.row_numbers[span]),
        )

    def in_time_order(self) -> Sequence[str]:
        if self._listed:
            return tuple(dict.fromkeys(self._listed))
        if ranks := self._ranks_in_time():
            return tuple(sorted(self.domains, key=ranks.__getitem__))
        raise dg.InputError(
            f"the names of the domains ({dg.listing(self.domains, 5)}) do not show their order in "
            "time. List them in the dataset's `domains`, the earliest first"
        )

    def _ranks_in_time(self) -> Mapping[str, Any] | None:
        return ranks_in_time(self.domains)

    def _row_names(self, numbers: NDArray[Any]) -> NDArray[Any]:
        return numbers

    def _fewer_domains(self, names: Sequence[str]) -> str:
        """A further sentence for a message about too many domains, or too small ones."""
        return ""

    def findings(self) -> Sequence[dg.Finding]:
        if not self._group:
            return list(self._found)
        padded = () if self.options.spellings == "keep" else padded_groups(self._group.levels)
        return [*self._found, *self._shared_groups(self._group), *padded]

    def _shared_groups(self, group: Words) -> Iterator[dg.Finding]:
        pairs = np.unique(group.codes.astype(np.int64) * len(self.domains) + self._domain)
        groups, domains = np.divmod(pairs, len(self.domains))
        is_shared = np.bincount(groups) > 1
        if is_shared.any():
            counts = enumerate(np.bincount(domains[is_shared[groups]]))
            where = dg.listing((f"{self.domains[i]} ({n:,})" for i, n in counts if n), 8)
            text = (
                f"Groups that occur in several domains: {is_shared.sum():,}. They are in {where}. "
                "A model may be tested on groups that it was trained on."
            )
            which = dg.listing(map(repr, itertools.compress(group.levels, is_shared)), 5)
            detail = (
                f"The groups are {which}. If each domain numbers its own groups, put the domain's "
                "name before each number."
            )
            yield dg.Finding("groups-across-domains", text, True, detail)

    def _set_numbers(self, y: NDArray[np.float64]) -> None:
        labels.check_spread(y)
        self._y: NDArray[Any] = y
        if constant := [name for name, span in self._spans.items() if np.ptp(y[span]) == 0]:
            text = f"Domains whose label never varies, and so no R²: {dg.listing(constant, 8)}."
            self._found.append(dg.Finding("constant-label-domains", text, serious=True))

    def _set_classes(self, label: Words) -> None:
        if self.options.classes:
            groups = (self.options.hierarchy or {}).get("groups") or {}
            label = labels.merged(label, self.options.classes, groups)
        elif isinstance(self.options, TaskOptions) and not self._declared_task:
            for finding in labels.counts_as_classes(label):
                if len(label.levels) > MAX_CLASSES:
                    raise dg.InputError(
                        f"the label has {len(label.levels):,} different values. {labels.TO_REGRESS}"
                    )
                self._found.append(finding)
        self._set_labels(label)
        self.exported_labels = labels.class_values(self.classes, self.label_type)
        exact = [name for name in self.domains if name not in self.coarse_domains]
        if single_class := [name for name in exact if np.ptp(self._y[self._spans[name]]) == 0]:
            text = f"Domains with a single class, and so no AUROC: {dg.listing(single_class, 8)}."
            self._found.append(dg.Finding("single-class-domains", text, serious=True))
        self._found += unshared_classes({d: self._y[self._spans[d]] for d in exact}, self.classes)

    def _set_labels(self, label: Words) -> None:
        groups = (self.options.hierarchy or {}).get("groups") or {}
        members = {g: each for g, each in groups.items() if isinstance(each, list)}
        named_classes = {key(str(name)) for each in members.values() for name in each}
        group_of = {key(str(n)): i for i, each in enumerate(members.values()) for n in each}
        group_of |= {key(name): i for i, name in enumerate(members)}
        group_labels = {
            name for name in label.levels if key(name) in group_of.keys() - named_classes
        }
        classes = Words([name for name in label.levels if name not in group_labels], np.arange(0))
        ordered = [name for name in self.options.classes or () if name not in group_labels]
        self.classes = self._with_positive_last(ordered or classes.sorted().levels)
        self._y = label.positions_in(self.classes)
        sizes = np.bincount(self._y[self._y >= 0])
        if rare := [repr(self.classes[i]) for i in np.flatnonzero(sizes < 3)]:
            text = f"Classes with one or two examples, which may be typos: {dg.listing(rare, 8)}."
            self._found.append(dg.Finding("rare-classes", text, serious=True))
        self.coarse_domains = [d for d, span in self._spans.items() if (self._y[span] < 0).any()]
        if self.coarse_domains:
            self._check_declared_coarse()
            self.class_groups = groups
            as_groups = np.array([group_of.get(key(name), 0) for name in label.levels])
            for span in map(self._spans.__getitem__, self.coarse_domains):
                self._y[span] = as_groups[label.codes[span]]

    def _check_declared_coarse(self) -> None:
        """Checks the hierarchy's `coarse` list. If it has an `exact` list, planning checks that."""
        typed = (self.options.hierarchy or {}).get("coarse")
        if typed is not None:
            declared = {key(name) for name in ([typed] if isinstance(typed, str) else typed)}
            if others := [name for name in self.coarse_domains if key(name) not in declared]:
                raise dg.InputError(
                    f"some labels of {dg.listing(others)} name groups, and not classes; correct "
                    "them, or add the domain to `coarse`"
                )

    def _with_positive_last(self, classes: Sequence[str]) -> tuple[str, ...]:
        _check_count(classes, "classes", MAX_CLASSES)
        if self.options.positive is None:
            return tuple(classes)
        if len(classes) != 2:
            raise dg.InputError(
                f"`positive` needs two classes, but there are {dg.listing(classes)}"
            )
        positive = match(self.options.positive, classes, "class")
        return tuple(sorted(classes, key=lambda name: name == positive))

    def _set_training_defaults(self) -> None:
        """A batch has rows from every source, so with more sources each gives fewer rows."""
        rates, most = (1e-4, 1e-2, 1e-3), 64
        if isinstance(self.x, dg.Images):
            self.backbone, self.steps = "timm/resnet18.a1_in1k", 1000
            rates, most = (1e-5, 1e-3, 1e-4), 32
        size = min(most, max(4, 4 * most // (len(self.domains) - 1)))
        self.space = {
            "lr": dg.LogUniform(*rates[:2], default=rates[2]),
            "batch_size": dg.LogUniform(size // 2, size * 3 // 2, default=size, integer=True),
            "weight_decay": dg.LogUniform(1e-6, 1e-2, default=0.0),
        }

    def _answers(self) -> Mapping[str, NDArray[Any]]:
        """Each row's label and domain. The label is −1 in coarse domains."""
        coarse = [self.domains.index(name) for name in self.coarse_domains]
        return {
            "label": np.where(np.isin(self._domain, coarse), -1, self._y),
            "domain": self._domain,
        }


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Puts the file's path in front of each InputError's message."""
    try:
        yield
    except dg.InputError as error:
        if isinstance(source, Path) and not error.problem.startswith(str(source)):
            error.problem = f"{source}: {error.problem}"
        raise


def _check_count(found: Sequence[str], what: str, most: int, fewer: str = "") -> None:
    if not 2 <= len(found) <= most:
        raise dg.InputError(
            f"it needs from 2 to {most:,} {what}, and has {len(found):,}: {dg.listing(found, 5)}"
            + fewer * (len(found) > most)
        )
