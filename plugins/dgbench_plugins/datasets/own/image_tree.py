"""Listing a tree of images by its layout, and accounting for all that is left out."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import dgbench as dg
from dgbench_plugins.datasets.files.nesting import Place, folders_of
from dgbench_plugins.datasets.own.passed_over import hidden_folders, unextracted_archives
from dgbench_plugins.datasets.own.words import key

USUAL_LAYOUT = "DOMAIN/CLASS"
_ANY_NAME = ("DOMAIN", "CLASS", "*")


def checked_layout(typed: str) -> str:
    levels = typed.replace("\\", "/").strip("/ ").removesuffix("/FILE").split("/")
    if levels.count("DOMAIN") != 1 or levels.count("CLASS") != 1 or "" in levels:
        raise ValueError('it needs DOMAIN and CLASS once each, as in "DOMAIN/train/CLASS"')
    return "/".join(levels)


@dataclass
class Listed:
    """An entry for each image."""

    paths: list[str] = field(default_factory=list)
    places: list[Place] = field(default_factory=list)
    domains: list[str] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)


class ImageTree:
    def __init__(self, root: Path, layout: str) -> None:
        self.root, self.layout, self._levels = root, layout, layout.split("/")
        self._domain_level, self._class_level = map(self._levels.index, ("DOMAIN", "CLASS"))
        #: Folders, each with the level of the layout that it holds.
        self._above_domains: dict[Path, str] = {}
        self._above_classes: dict[Path, str] = {}
        folders = [root]
        for level in self._levels[: self._domain_level + 1]:
            self._above_domains |= dict.fromkeys(folders, level)
            folders = _inside(folders, level)
        self._domain_folders: dict[str, list[Path]] = defaultdict(list)
        for folder in folders:
            self._domain_folders[folder.name].append(folder)
        self.domains = list(self._domain_folders)
        self._other_files: list[Path] = []
        self._without_images: list[Path] = []

    def read(self, domains: Sequence[str]) -> Listed:
        listed, folders = Listed(), [each for d in domains for each in self._domain_folders[d]]
        for folder, files in zip(folders, dg.data_files(*folders), strict=True):
            by_place = defaultdict(list)
            for file, place in zip(files, folders_of(files, folder), strict=True):
                by_place[place].append(file)
            top, filled = folder.relative_to(self.root).parts, set()
            for below, its_files in by_place.items():
                if images := self._images_in(place := (*top, *below), its_files):
                    listed.paths += images
                    listed.places += [place] * len(images)
                    listed.domains += [folder.name] * len(images)
                    listed.classes += [place[self._class_level]] * len(images)
                    filled.add(self.root.joinpath(*place[: len(self._levels)]))
            innermost = [folder]
            for level in self._levels[self._domain_level + 1 :]:
                self._above_classes |= dict.fromkeys(innermost, level)
                innermost = _inside(innermost, level)
            self._without_images += _unfilled(folder, innermost, filled)
        return listed

    def findings(self, has_every_domain: bool) -> Iterator[dg.Finding]:
        if self._other_files:
            suffixes = Counter(f.suffix.casefold() or "with no suffix" for f in self._other_files)
            where = self._named(dict.fromkeys(file.parent for file in self._other_files))
            text = (
                f"Files that are skipped in {where}, because their format cannot be read: "
                f"{dg.listing(f'{number:,} {suffix}' for suffix, number in suffixes.items())}."
            )
            yield dg.Finding("other-files", text, serious=True)
        if self._without_images:
            text = f"Folders that give no images: {self._named(self._without_images)}."
            yield dg.Finding("empty-folders", text, serious=True)
        beside = (file for folder in self._above_domains for file in sorted(folder.iterdir()))
        if loose := [f for f in beside if dg.is_visible(f.name) and dg.is_image(f.name)]:
            text = f"Images that are in no domain's folder are left out: {self._named(loose)}."
            yield dg.Finding("loose-images", text, serious=has_every_domain)
        yield from self._passed_over(has_every_domain)

    def _passed_over(self, has_every_domain: bool) -> Iterator[dg.Finding]:
        parents = (self._above_domains if has_every_domain else {}) | self._above_classes
        folders = [folder for folder, level in parents.items() if level in _ANY_NAME]
        if hidden := [each for folder in folders for each in hidden_folders(folder)]:
            text = f"Folders of images are left out for their leading dot: {self._named(hidden)}."
            advice = "Rename them to read them, or else move them away."
            yield dg.Finding("hidden-folders", text, True, advice)
        if archives := [each for folder in folders for each in unextracted_archives(folder)]:
            text = f"Archives with no folder of their name are not read: {self._named(archives)}."
            yield dg.Finding("archives", text, True, "Extract them, or else move them away.")

    def _images_in(self, place: Place, files: Sequence[str]) -> list[str]:
        if not all(map(_fits, place, self._levels)):
            return []
        images = list(filter(dg.is_image, files))
        if len(place) >= len(self._levels):
            others = (Path(file) for file in files if not dg.is_image(file))
            self._other_files += filter(_may_be_image, others)
        elif images:
            raise dg.InputError(
                f"{Path(images[0]).relative_to(self.root)} is not in a class folder. The layout is "
                f"{self.layout}/FILE; to skip a folder, list the others in `domains`"
            )
        return images

    def _named(self, paths: Iterable[Path]) -> str:
        """Without the root, since findings are printed under tables."""
        return dg.listing((path.relative_to(self.root).as_posix() for path in paths), 8)


def _unfilled(domain: Path, innermost: Sequence[Path], filled: set[Path]) -> list[Path]:
    """A disk that is not mounted leaves an empty folder. A folder of notes is no domain."""
    if not filled:
        entries = [each for each in domain.iterdir() if dg.is_visible(each.name)]
        is_notes = entries and not dg.subfolders(domain) and dg.data_files(domain) == [[]]
        return [] if is_notes else [domain]
    return [folder for folder in innermost if folder not in filled]


def _inside(folders: Sequence[Path], level: str) -> list[Path]:
    return [each for folder in folders for each in dg.subfolders(folder) if _fits(each.name, level)]


def _fits(name: str, level: str) -> bool:
    return level in _ANY_NAME or key(name) == key(level)


def _may_be_image(file: Path) -> bool:
    """A file with no suffix may be a README, or a scan. Only the scan has zero bytes."""
    if file.suffix or not file.is_file():
        return bool(file.suffix)
    with file.open("rb") as opened:
        return b"\0" in opened.read(1024)
