"""Notices a copied project, whose store still names the files in the original folder."""

from pathlib import Path

from dgbench.planning.plan import Plan
from dgbench.store import DEFAULT_ROOT, Store


def copied_file(plan: Plan, store: Store) -> tuple[Path, Path] | None:
    """A file that the sweep was launched with, and the file in its place in this project.

    That is the sweep file or, for a sweep given in Python, the file of one of its classes. This
    project is the working directory, or the folder that has the store as its default.
    """
    rows = (row for dataset in plan.datasets for row in dataset.algorithms)
    plugins = (each for row in rows for each in row.code or ())
    code = (Path(each.folder, each.file) for each in plugins if each.folder and each.file)
    files = [Path(plan.origin.file)] if plan.origin.file else dict.fromkeys(code)
    projects = [Path.cwd()]
    if store.root.match(str(DEFAULT_ROOT)):
        projects.append(store.root.parents[len(DEFAULT_ROOT.parts) - 1])
    for file in filter(Path.is_file, files):
        for project in (each for each in projects if not file.is_relative_to(each)):
            for start in range(1, len(file.parts)):
                if (copy := project.joinpath(*file.parts[start:])).is_file():
                    return None if copy.samefile(file) else (file, copy)
    return None
