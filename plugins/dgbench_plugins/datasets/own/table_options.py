"""The options of the kind `table`."""

from typing import Literal

from pydantic import Field

from dgbench_plugins.datasets.own.base import ImageOptions, OwnOptions
from dgbench_plugins.datasets.own.table_files import FileOptions
from dgbench_plugins.datasets.own.text import TextOptions


class TableOptions(OwnOptions, FileOptions, ImageOptions, TextOptions):
    label: str
    domain: str
    group: str | None = None
    subgroup: str | None = None
    image: str | None = None
    columns: list[str] | None = Field(default=None, min_length=1)
    drop: list[str] = []
    categorical: list[str] = []
    #: What to do with a row that has no label or no domain.
    unlabelled: Literal["refuse", "drop", "keep"] = "refuse"
