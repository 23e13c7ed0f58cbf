"""What every function of the Python API does around its work: check keywords, and show progress."""

import functools
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, ParamSpec, TypeAlias, TypeVar

import pydantic

from dgbench.display import Display
from dgbench.errors import InputError
from dgbench.progress import Callback, Count, Message, Progress, Reporter

#: No shell has expanded `~` for a Python caller.
PathLike: TypeAlias = Annotated[str | os.PathLike[str], pydantic.AfterValidator(os.path.expanduser)]
#: In place of a flag that can be repeated. A class stands for its name.
Names: TypeAlias = Annotated[
    str | type | Sequence[str | type],
    # An array, such as a column's `unique()`, is not a Sequence.
    pydantic.BeforeValidator(lambda given: given.tolist() if hasattr(given, "tolist") else given),
]
Plugins: TypeAlias = PathLike | type | Sequence[PathLike | type]
Device: TypeAlias = Literal["auto", "cpu", "cuda", "mps"]
Positive: TypeAlias = Annotated[int, pydantic.Field(ge=1)]

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def checked(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Raises InputError for an argument that does not fit its annotation."""
    config = pydantic.ConfigDict(arbitrary_types_allowed=True, extra="forbid", defer_build=True)
    validated = pydantic.validate_call(config=config)(function)

    @functools.wraps(function)
    def call(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
        try:
            return validated(*arguments, **keywords)
        except pydantic.ValidationError as error:
            if error.title != function.__qualname__:
                raise
            first = error.errors()[0]
            name, problem = first["loc"][0], first["msg"].removeprefix("Input ")
            if isinstance(name, int) and name < function.__code__.co_argcount:
                name = function.__code__.co_varnames[name]
            elif isinstance(name, int):
                name, problem = "too many positional arguments", "give the others as keywords"
            raise InputError(f"{function.__name__}: {name}: {problem}") from None

    return call


def names_of(given: Names) -> list[str]:
    items = [given] if isinstance(given, str | type) else given
    return [each if isinstance(each, str) else each.__name__ for each in items]


def plugins_of(given: Plugins) -> list[Path | type]:
    items = [given] if isinstance(given, str | os.PathLike | type) else given
    return [each if isinstance(each, type) else Path(each).resolve() for each in items]


def folder_of(given: PathLike | None, variable: str) -> str | None:
    """An absolute path. The default is the environment variable's."""
    folder = given or os.environ.get(variable)
    return str(Path(folder).expanduser().resolve()) if folder else None


@contextmanager
def reporting(callback: Callback | None = None) -> Iterator[Reporter]:
    """Without a callback, warnings go through `warnings`, and the rest goes to stderr."""
    if callback:
        yield Reporter(callback)
        return
    with Display() as display:

        def show(event: Message | Progress | Count) -> None:
            if isinstance(event, Message) and event.is_warning:
                _warn(event.text)
            else:
                display(event)

        yield Reporter(show)


def _warn(text: str) -> None:
    """At the user's line, and every time: `warnings.warn` would be silent when a cell is rerun."""
    frame: Any = sys._getframe()
    inner = ("dgbench", "pydantic", "contextlib")
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in inner:
        frame = frame.f_back
    warnings.warn_explicit(text, UserWarning, frame.f_code.co_filename, frame.f_lineno)
