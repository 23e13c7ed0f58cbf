"""Opening made-up tables."""

from pathlib import Path

from dgbench.planning.datasets import open_dataset
from dgbench_plugins.datasets.own.table import Table
from tests.own_files import opened, visits


def kinds(dataset):
    return {each.kind: each for each in dataset.findings()}


def in_memory(frame, **options):
    options = {"label": "diagnosis", "domain": "site"} | options
    file = Table.save_data(frame, options, Path())
    return open_dataset(Table, Table.Options.parse(options | {"path": str(file)}), None)


def with_columns(options=None, **columns):
    visits().assign(**columns).to_csv("visits.csv", index=False)
    return opened(**options or {})
