"""Classification or regression: a sweep's task, and which of its plugins can take part in it."""

from collections.abc import Iterable, Mapping
from typing import Any

from dgbench.api.dataset import Dataset, TaskKind
from dgbench.api.metric import SUMS_OF_TASK, require_sums
from dgbench.errors import InputError

DEFAULT_METRICS: Mapping[TaskKind, str] = {"classification": "accuracy", "regression": "rmse"}
#: A subclass may define these and still optimise what its base does.
_NO_PART_IN_THE_OBJECTIVE = {
    "search_space",
    "check",
    "check_backbone",
    "averaging",
    "__annotate_func__",
}


def task_of(datasets: Mapping[str, Dataset]) -> TaskKind:
    """A sweep has one `select_metric`, and so one task."""
    example_of = {dataset.task: label for label, dataset in datasets.items()}
    if len(example_of) > 1:
        raise InputError(
            f"{example_of['regression']} is a regression and {example_of['classification']} has "
            "classes, so no metric suits both; give each its own sweep"
        )
    return next(iter(example_of))


def supported_tasks(cls: Any) -> tuple[TaskKind, ...]:
    """Those of an algorithm or refinement. Regression is not inherited along with new methods."""
    for base in cls.__mro__:
        if "tasks" in vars(base):
            break
        if any(_is_code(v) for k, v in vars(base).items() if k not in _NO_PART_IN_THE_OBJECTIVE):
            return tuple(task for task in cls.tasks if task != "regression")
    return tuple(cls.tasks)


def require_support(cls: type, task: TaskKind) -> None:
    if task in supported_tasks(cls):
        return
    problem = f"it does not declare that it can do {task}"
    if cls.__module__.partition(".")[0] != "dgbench_plugins":
        raise InputError(
            f"{problem}. If it can, set `tasks = {tuple(DEFAULT_METRICS)}` on the class"
        )
    raise InputError("its objective needs classes, and a regression has none")


def require_sums_of(task: TaskKind, reader: str, needs: Iterable[str]) -> None:
    require_sums(reader, needs, SUMS_OF_TASK[task])


def _is_code(value: object) -> bool:
    return callable(value) or isinstance(value, property | classmethod)
