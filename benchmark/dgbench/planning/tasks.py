"""Classification or regression: a sweep's task, and which of its plugins can take part in it."""

from collections.abc import Iterable, Mapping

import numpy as np

from dgbench.api.dataset import Dataset, TaskKind, checked_examples, kind_of_task
from dgbench.api.metric import SUMS_OF_TASK, require_sums
from dgbench.errors import InputError
from dgbench.plugin_code.planned import BUILT_INS
from dgbench.plugin_code.syntax import top_package

DEFAULT_METRICS: Mapping[TaskKind, str] = {"classification": "accuracy", "regression": "rmse"}
#: Of the labels, as a share of their mean.
_SMALLEST_SPREAD = 1e-5
#: A subclass may define these and still optimise what its base does.
_NO_PART_IN_THE_OBJECTIVE = {
    "search_space",
    "check",
    "check_backbone",
    "space_for_backbone",
    "averaging",
    "__annotate_func__",
}


def task_of(datasets: Mapping[str, Dataset]) -> TaskKind:
    """A sweep has one `select_metric`, and so one task."""
    example_of = {kind_of_task(dataset): label for label, dataset in datasets.items()}
    if len(example_of) > 1:
        raise InputError(
            f"{example_of['regression']} is a regression and {example_of['classification']} has "
            "classes, so no metric suits both; give each its own sweep"
        )
    return next(iter(example_of))


def supported_tasks(cls: type) -> tuple[TaskKind, ...]:
    """Those of an algorithm or refinement. Regression is not inherited along with new methods."""
    declared = next(filter(None, map(_declared_by, cls.__mro__)), ("classification",))
    if not is_covered(cls, (each for each in cls.__mro__ if "regression" in _declared_by(each))):
        return tuple(task for task in declared if task != "regression")
    return declared


def is_covered(cls: type, declaring: Iterable[type]) -> bool:
    """A declaration speaks for the code of its class and its bases, and for no other in `cls`."""
    covered = {base for each in declaring for base in each.__mro__}
    return not any(_has_code(base) for base in cls.__mro__ if base not in covered)


def check_precision(dataset: Dataset) -> None:
    """Raises InputError for labels that float32 predictions cannot tell apart."""
    if dataset.task == "regression":
        y = np.concatenate([checked_examples(dataset, each, 0).y for each in dataset.domains])
        if np.ptp(y) > 0 and y.std() < _SMALLEST_SPREAD * abs(y.mean()):
            raise InputError(
                f"the label varies by only {y.std():.3g} around {y.mean():.10g}, and predictions "
                f"have seven digits. Subtract a constant from it, such as {y.min():.10g}"
            )


def require_support(cls: type, task: TaskKind) -> None:
    if task in supported_tasks(cls):
        return
    problem = f"it does not declare that it can do {task}"
    if top_package(cls.__module__) != BUILT_INS:
        raise InputError(
            f"{problem}. If it can, set `tasks = {tuple(DEFAULT_METRICS)}` on the class"
        )
    raise InputError("its objective needs classes, and a regression has none")


def require_sums_of(task: TaskKind, reader: str, needs: Iterable[str]) -> None:
    require_sums(reader, needs, SUMS_OF_TASK[task])


def _declared_by(cls: type) -> tuple[TaskKind, ...]:
    """Empty if the class has no `tasks`, or uses that name for something of its own."""
    given = vars(cls).get("tasks")
    listed = given if isinstance(given, tuple | list | set) else ()
    return tuple(kind for kind in DEFAULT_METRICS if kind in listed)


def _has_code(cls: type) -> bool:
    """Whether the class itself defines anything that may change what is optimised."""
    own = (v for k, v in vars(cls).items() if k not in _NO_PART_IN_THE_OBJECTIVE)
    return any(callable(value) or isinstance(value, property | classmethod) for value in own)
