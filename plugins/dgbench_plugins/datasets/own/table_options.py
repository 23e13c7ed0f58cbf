"""The options of the kind `table`."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from dgbench_plugins.datasets.own.base import ImageOptions, OwnOptions, TaskOptions
from dgbench_plugins.datasets.own.dates import DateOrder, Period
from dgbench_plugins.datasets.own.table_files import FileOptions
from dgbench_plugins.datasets.own.text import TextOptions


class TableOptions(OwnOptions, TaskOptions, FileOptions, ImageOptions, TextOptions):
    #: A file, a pattern such as wards/*.csv, or a list of either.
    path: Path | Annotated[list[Path], Field(min_length=1)]  # type: ignore[assignment]
    label: str
    #: A column, or several. None makes a domain of each file.
    domain: str | Annotated[list[str], Field(min_length=1)] | None = None
    #: Makes a domain of each such period of the dates in `domain`.
    period: Period | None = None
    date_order: DateOrder | None = None
    group: str | None = None
    subgroup: str | None = None
    image: str | None = None
    columns: list[str] | None = Field(default=None, min_length=1)
    drop: list[str] = []
    categorical: list[str] = []
    #: Inputs that are quantities, although they look like dates or codes.
    numeric: list[str] = []
    #: What to do with a row that has no label or no domain.
    unlabelled: Literal["refuse", "drop", "keep"] = "refuse"

    @property
    def domain_columns(self) -> list[str]:
        return [self.domain] if isinstance(self.domain, str) else self.domain or []
