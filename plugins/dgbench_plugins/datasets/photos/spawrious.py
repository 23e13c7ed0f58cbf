"""The six Spawrious tasks, which are selections from one folder of images."""

from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, NamedTuple

import dgbench as dg
from dgbench_plugins.datasets.files.downloads import Source
from dgbench_plugins.datasets.photos.base import Photos

PER_FOLDER = 3168
#: A task lists its backgrounds in this order. The labels have a different order.
_BREEDS = ("bulldog", "dachshund", "labrador", "corgi")


class FolderPart(NamedTuple):
    """The first `images` files of the folder copy/background/breed. None means all files."""

    copy: int
    background: str
    images: int | None = None


class Spawrious(Photos):
    """Generated pictures of four dog breeds, whose backgrounds predict the breed in the two
    training domains and are misleading in Test, the only target.

    Where a domain takes part of a folder, it takes the first files by name. DomainBed takes them
    in whatever order the disk lists them.

    Credit: Lynch, Dovonon, Kaddour and Silva, Spawrious (arXiv:2303.05470). CC BY 4.0.
    """

    folder = "spawrious224"
    sources = [
        Source(
            "spawrious224.tar.gz",
            "https://www.dropbox.com/s/e40j553480h3f3s/spawrious224.tar.gz?dl=1",
        )
    ]
    top_level_entry = "0"
    crops = False  # as in DomainBed
    domains = ("Test", "SC_group_1", "SC_group_2")
    allowed_targets = ("Test",)
    classes = tuple(sorted(_BREEDS))
    known_counts = dict(zip(domains, (8 * PER_FOLDER, 4 * PER_FOLDER, 4 * PER_FOLDER), strict=True))

    #: Each breed's background, in the order of `_BREEDS`.
    train: ClassVar[tuple[str, str, str, str]]
    test: ClassVar[tuple[str, str, str, str]]

    @abstractmethod
    def parts(self, breed: int) -> Mapping[str, list[FolderPart]]:
        """For one breed, the parts of folders that each domain uses."""

    def read(self, root: Path) -> dict[str, dg.Examples]:
        def files(breed: str, part: FolderPart) -> list[str]:
            folder = Path(str(part.copy), part.background, breed)
            if not (root / folder).is_dir() or not (found := dg.image_files(root / folder)):
                raise dg.InputError(f"there are no images in {folder}")
            return found[: part.images]

        def breed_files(breed: str, domain: str) -> list[str]:
            parts = self.parts(_BREEDS.index(breed))[domain]
            return [file for part in parts for file in files(breed, part)]

        return {
            d: self.labelled([breed_files(breed, d) for breed in self.classes])
            for d in self.domains
        }


class _OneToOne(Spawrious):
    """In the two training domains, 97% and 87% of a breed's images have its own background.
    The rest have a background that all breeds share.
    """

    filler: ClassVar[str]

    def parts(self, breed: int) -> dict[str, list[FolderPart]]:
        def mixed(copy: int, own: int) -> list[FolderPart]:
            return [
                FolderPart(copy, self.train[breed], own),
                FolderPart(copy, self.filler, PER_FOLDER - own),
            ]

        return {
            "Test": [FolderPart(0, self.test[breed]), FolderPart(1, self.test[breed])],
            "SC_group_1": mixed(0, PER_FOLDER * 97 // 100),
            "SC_group_2": mixed(1, PER_FOLDER * 87 // 100),
        }


class _ManyToMany(Spawrious):
    """Two breeds share two backgrounds, which they swap between the training domains. In Test
    they have the backgrounds of the other two breeds.
    """

    def parts(self, breed: int) -> dict[str, list[FolderPart]]:
        partner = breed ^ 1
        return {
            "Test": [FolderPart(0, self.test[breed]), FolderPart(0, self.test[partner])],
            "SC_group_1": [FolderPart(0, self.train[breed], PER_FOLDER)],
            "SC_group_2": [FolderPart(0, self.train[partner], PER_FOLDER)],
        }


class SpawriousO2O_easy(_OneToOne):
    """Dog breeds with one misleading background each: the easy task."""

    train = ("desert", "jungle", "dirt", "snow")
    test = ("dirt", "snow", "desert", "jungle")
    filler = "beach"


class SpawriousO2O_medium(_OneToOne):
    """Dog breeds with one misleading background each: the medium task."""

    train = ("mountain", "beach", "dirt", "jungle")
    test = ("jungle", "dirt", "beach", "snow")
    filler = "desert"


class SpawriousO2O_hard(_OneToOne):
    """Dog breeds with one misleading background each: the hard task."""

    train = ("jungle", "mountain", "snow", "desert")
    test = ("mountain", "snow", "desert", "jungle")
    filler = "beach"


class SpawriousM2M_easy(_ManyToMany):
    """Pairs of dog breeds with pairs of misleading backgrounds: the easy task."""

    train = ("desert", "mountain", "dirt", "jungle")
    test = ("dirt", "jungle", "mountain", "desert")


class SpawriousM2M_medium(_ManyToMany):
    """Pairs of dog breeds with pairs of misleading backgrounds: the medium task."""

    train = ("beach", "snow", "mountain", "desert")
    test = ("desert", "mountain", "beach", "snow")


class SpawriousM2M_hard(_ManyToMany):
    """Pairs of dog breeds with pairs of misleading backgrounds: the hard task."""

    train = ("dirt", "jungle", "snow", "beach")
    test = ("snow", "beach", "dirt", "jungle")
