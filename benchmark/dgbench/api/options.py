"""Typed options: a table of the sweep file, checked against a model."""

import json
import typing
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, Self

import pydantic
import pydantic_core

from dgbench import names
from dgbench.errors import InputError, under_key


class Options(pydantic.BaseModel):
    """The options of a dataset, backbone or rule: subclass it, and declare fields with defaults.

    A `Path` field is read relative to the sweep file, and never enters a run's id.
    """

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, table: Mapping[str, Any], folder: Path = Path()) -> Self:
        """Checks a table as a user typed it. Keys and fixed words match in any letter case."""
        values: dict[str, Any] = {}
        for typed, value in table.items():
            key = names.find(typed, cls.model_fields)
            if key is None:
                raise InputError(cls._explain_unknown(typed))
            if key in values:
                raise InputError("is given twice", key)
            with under_key(key):
                values[key] = _coerce(value, cls.model_fields[key].annotation, folder)
        try:
            # Strict JSON validation suits TOML: "3" is not a number, but a string can be a path.
            return cls.model_validate_json(json.dumps(values, default=str), strict=True)
        except pydantic.ValidationError as error:
            raise _explain(error, values) from None

    @classmethod
    def _explain_unknown(cls, key: str) -> str:
        return names.unknown(key, cls.model_fields, "key")

    def without_paths(self) -> dict[str, Any]:
        """The values that enter a run's id."""
        return {k: _portable(v) for k, v in self.model_dump().items() if not isinstance(v, Path)}


def paths_in(value: Any) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, dict):
        yield from paths_in(list(value.values()))
    elif isinstance(value, list | tuple | set | frozenset):
        for item in sorted(value) if isinstance(value, set | frozenset) else value:
            yield from paths_in(item)


def _portable(value: Any) -> Any:
    """Converts a value to JSON data that is the same in every process and folder."""
    if isinstance(value, dict):
        return {str(key): _portable(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(_portable, value), key=repr)
    if isinstance(value, list | tuple):
        return list(map(_portable, value))
    return None if isinstance(value, Path) else pydantic_core.to_jsonable_python(value)


def _parts(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in typing.get_args(annotation):
        yield from _parts(argument)


def _coerce(value: Any, annotation: Any, folder: Path) -> Any:
    parts = list(_parts(annotation))
    if isinstance(value, list):
        return [_coerce(item, annotation, folder) for item in value]
    if isinstance(value, float) and value.is_integer() and int in parts and float not in parts:
        return int(value)  # steps = 1e4
    if isinstance(value, str) and str not in parts:
        if Path in parts:
            return str((folder / Path(value).expanduser()).absolute())
        literals = [part for part in parts if typing.get_origin(part) is Literal]
        if words := [w for part in literals for w in typing.get_args(part) if isinstance(w, str)]:
            return names.match(value, words, "value")
    return value


def _explain(error: pydantic.ValidationError, values: Mapping[str, Any]) -> InputError:
    first = error.errors()[0]
    key = [str(part) for part in first["loc"][:1]]
    if first["type"] == "missing" and key[0] not in values:
        return InputError("is required", *key)
    problem = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
    problem = problem.replace("a valid array", "a list, in [brackets]")
    problem = problem.replace("a valid string", "text, in quotes")
    problem = problem.replace("an object", "a table")
    if first["type"] == "too_short" and not first["input"]:
        return InputError("cannot be empty", *key)
    return InputError(f"{problem} (got {json.dumps(first['input'], default=str)})", *key)
