"""The dataset kind `image-folder`."""

from collections.abc import Collection, Iterator, Sequence
from typing import Annotated

from pydantic import AfterValidator

import dgbench as dg
from dgbench_plugins.datasets.files.nesting import Place, classes_further_down
from dgbench_plugins.datasets.own.base import ImageOptions, OwnData, OwnOptions
from dgbench_plugins.datasets.own.image_tree import USUAL_LAYOUT, ImageTree, checked_layout
from dgbench_plugins.datasets.own.words import Words, folded, match

_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}


class ImageFolderOptions(OwnOptions, ImageOptions):
    #: What each level of folders is. None means DOMAIN/CLASS, after a check that it fits.
    layout: Annotated[str, AfterValidator(checked_layout)] | None = None


class ImageFolder(OwnData):
    """Your own images, as DOMAIN/CLASS/FILE. A class has the same label in every domain."""

    Options = ImageFolderOptions
    options: ImageFolderOptions

    def read(self) -> None:
        options = self.options
        if not options.path.is_dir():
            raise dg.InputError("no such folder")
        tree = ImageTree(options.path, options.layout or USUAL_LAYOUT)
        images = tree.read(self._wanted(tree.domains))
        self._found += tree.findings(has_every_domain=not options.domains)
        if not images.paths:
            causes = (each.text for each in self._found)
            raise dg.InputError(" ".join([f"it holds no images as {tree.layout}/FILE.", *causes]))
        if not options.layout:
            self._found += _doubts_about_layout(set(images.places))
        label = self._speller.tidied(Words.of(images.classes), "the list of class folders", "label")
        domain = self._speller.tidied(Words.of(images.domains), "the list of domains", "folder")
        rows = self.arrange(label, domain)
        self.x = dg.Images(images.paths, options.size, options.augment, bits=options.bits)[rows]

    def _wanted(self, folders: Sequence[str]) -> list[str]:
        """The folders of the option `domains`. Several may spell the name of one domain."""
        if not self.options.domains:
            return list(folders)
        names = {folder: self._speller.spelt(folder) for folder in folders}
        known = list(dict.fromkeys(names.values()))
        form = folded if self.options.letter_case == "ignore" else str
        wanted = dict.fromkeys(form(match(d, known, "domain")) for d in self.options.domains)
        return [folder for each in wanted for folder in folders if form(names[folder]) == each]


def _doubts_about_layout(places: Collection[Place]) -> Iterator[dg.Finding]:
    """The shape shows that two levels could be the classes. Names can only settle which one is."""
    classes = sorted({place[1] for place in places})
    nesting = classes_further_down(places)
    if nesting and _count_splits(nesting.inner) < 2:
        between = "*/" * nesting.depth
        is_split_first = _count_splits(nesting.domains) > 1
        layout = f"{between}DOMAIN/CLASS" if is_split_first else f"DOMAIN/{between}CLASS"
        text = (
            f'The folders {nesting}. If those are the classes, set layout = "{layout}", with a '
            f'folder\'s name in place of * to read only that one. If not, set "{USUAL_LAYOUT}".'
        )
        if is_split_first or _count_splits(nesting.outer) > 1:
            raise dg.InputError(f"t{text[1:-1]}")
        yield dg.Finding("layout", text, serious=True)
    if _count_splits(classes) == len(classes):
        raise dg.InputError(
            f"its class folders are called {dg.listing(classes)}. The layout is DOMAIN/CLASS/FILE "
            "unless you set `layout`, and dgbench makes its own splits"
        )


def _count_splits(names: Collection[str]) -> int:
    return sum(name.casefold() in _SPLITS for name in names)
