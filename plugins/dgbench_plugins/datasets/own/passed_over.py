"""Finding what may stand for a domain's or a class's folder, and is not read as one."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import dgbench as dg
from dgbench_plugins.datasets.own.words import key

_ARCHIVE = re.compile(r"(?i)(.+?)\.(zip|7z|rar|tgz|tar(\.\w+)?)")
#: The hidden folders in which tools keep copies, previews or images of their own.
_OF_A_TOOL = re.compile(
    r"(?i)\.(ipynb_checkpoints|git|hg|svn|dvc|venv|env|conda|pixi|tox|idea|vscode|(\w+_)?cache"
    r"|.*thumb(s|nails)?|trash(es|-\d+)?|snapshots?|zfs|stversions|dropbox\.cache|appledouble"
    r"|picasaoriginals|comments)"
)


def hidden_folders(folder: Path) -> Iterator[Path]:
    """Those directly in `folder` that hold images, and are not a tool's."""
    for each in sorted(folder.glob(".*")):
        if not _OF_A_TOOL.fullmatch(each.name):
            files = (name for _, _, names in os.walk(each) for name in names)
            if any(dg.is_visible(name) and dg.is_image(name) for name in files):
                yield each


def unextracted_archives(folder: Path) -> Iterator[Path]:
    """One that is named like `folder`, or like a folder beside it, is taken to be extracted."""
    extracted = {key(each.name) for each in (folder, *dg.subfolders(folder))}
    for each in sorted(folder.iterdir()):
        archive = dg.is_visible(each.name) and _ARCHIVE.fullmatch(each.name)
        if archive and key(archive[1]) not in extracted and each.is_file():
            yield each
