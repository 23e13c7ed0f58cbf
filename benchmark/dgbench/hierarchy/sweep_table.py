"""A sweep file's `[hierarchy.DATASET]` tables."""

from collections.abc import Callable, Mapping
from typing import Any

from dgbench import names
from dgbench.api.options import Options
from dgbench.errors import InputError, dotted, under_key

#: A dataset that reads labels from a user's file gets its table in this option, because it has to
#: know which labels are groups.
_OPTION = "hierarchy"


class HierarchyTable(Options):
    groups: dict[str, Any] | None = None
    coarse: list[str] | str | None = None
    exact: list[str] | str | None = None


def tables_by_dataset(
    typed_tables: Mapping[str, Any],
    kinds: Mapping[str, str],
    is_known_dataset: Callable[[str], bool],
    warn: Callable[[str], None],
) -> dict[str, HierarchyTable]:
    """Matches each table to a dataset. `kinds` has each dataset's registered name, by label."""
    labels, tables = list(kinds), {}
    label_of_kind = {k: label for label, k in kinds.items() if not names.find(label, typed_tables)}
    for typed, table in typed_tables.items():
        with under_key("hierarchy", typed):
            label = names.find(typed, labels)
            if not label and names.find(typed, HierarchyTable.model_fields):
                raise InputError(f"belongs under {heading(labels[0])}")
            if not isinstance(table, dict):
                raise InputError("should be a table, with `groups` and `coarse`")
            if label in tables:
                raise InputError("is given twice")
            if label:
                tables[label] = HierarchyTable.parse(table)
            elif kind := names.find(typed, label_of_kind):
                raise InputError(f"should use the dataset's label: {heading(label_of_kind[kind])}")
            elif is_known_dataset(typed):
                warn(f"{heading(typed)} has no effect: it is not in `datasets`")
            else:
                raise InputError(names.unknown(typed, labels, "dataset"))
    return tables


def refuse_typed_option(label: str, options: type[Options], typed: Mapping[str, Any]) -> None:
    """Refuses a `hierarchy` option from the user. Only planning may set it."""
    if _OPTION in options.model_fields and names.find(_OPTION, typed):
        raise InputError(f"belongs under {heading(label)}", _OPTION)


def options_with_table(options: Options, table: HierarchyTable | None) -> Options:
    if table is None or _OPTION not in type(options).model_fields:
        return options
    return options.model_copy(update={_OPTION: table.model_dump()})


def heading(dataset: str) -> str:
    return f"[{dotted('hierarchy', dataset)}]"
