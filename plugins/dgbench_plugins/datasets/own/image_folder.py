"""The dataset kind `image-folder`."""

from collections import Counter
from pathlib import Path

import dgbench as dg
from dgbench_plugins.datasets.own.base import ImageOptions, OwnData, OwnOptions
from dgbench_plugins.datasets.own.words import Words, match, tidy

# Files that often lie beside images. They are skipped without a warning.
_IGNORED_SUFFIXES = {".txt", ".md", ".json", ".xml", ".csv", ".db", ".ini", ".xmp", ""}
_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}


class ImageFolderOptions(OwnOptions, ImageOptions):
    pass


class ImageFolder(OwnData):
    """Your own images, as DOMAIN/CLASS/FILE. A class has the same label in every domain."""

    Options = ImageFolderOptions
    options: ImageFolderOptions

    def read(self) -> None:
        options, root = self.options, self.options.path
        if not root.is_dir():
            raise dg.InputError("no such folder")
        folders = {tidy(folder.name): folder for folder in _subfolders(root)}
        wanted = [match(name, list(folders), "domain") for name in options.domains or folders]
        paths, domains, labels = list[str](), list[str](), list[str]()
        skipped: Counter[str] = Counter()
        for name in dict.fromkeys(wanted):
            files = [Path(file) for file in dg.image_files(folders[name])]
            if loose := [file for file in files if file.parent == folders[name]]:
                raise dg.InputError(
                    f"{loose[0].relative_to(root)} is not in a class folder. The layout is "
                    "DOMAIN/CLASS/FILE; to skip a folder, list the others in `domains`"
                )
            paths += map(str, files)
            domains += [name] * len(files)
            labels += [file.relative_to(folders[name]).parts[0] for file in files]
            skipped.update(_other_suffixes(folders[name], set(files)))
        others = dg.listing(f"{number:,} {suffix}" for suffix, number in skipped.items())
        if not paths:
            raise dg.InputError(f"it holds no images as DOMAIN/CLASS/FILE. {others}".strip())
        if skipped:
            text = f"Files that are skipped, because their format cannot be read: {others}."
            self._found.append(dg.Finding("other-files", text, serious=True))
        if {name.casefold() for name in labels} <= _SPLITS:
            raise dg.InputError(
                f"its class folders are called {dg.listing(dict.fromkeys(labels))}. The layout is "
                "DOMAIN/CLASS/FILE, and dgbench makes its own splits"
            )
        label = Words.of(labels).tidied("the list of class folders", options.letter_case)
        rows = self.arrange(label, Words.of(domains).tidied("it", options.letter_case))
        self.x = dg.Images(paths, options.size, options.augment, bits=options.bits)[rows]


def _subfolders(folder: Path) -> list[Path]:
    return sorted(each for each in folder.iterdir() if each.is_dir() and dg.is_visible(each.name))


def _other_suffixes(folder: Path, images: set[Path]) -> list[str]:
    return [
        suffix
        for each in _subfolders(folder)
        for file in each.iterdir()
        if file not in images and dg.is_visible(file.name) and file.is_file()
        if (suffix := file.suffix.casefold()) not in _IGNORED_SUFFIXES
    ]
