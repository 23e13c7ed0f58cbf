"""The six Spawrious tasks, which are selections from one folder of images."""

from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, NamedTuple

import dgbench as dg
from dgbench_plugins.datasets.files.downloads import Source
from dgbench_plugins.datasets.photos.base import Photos

PER_FOLDER = 3168
#: The order in which a task lists its backgrounds, which is not that of the labels.
_BREEDS = ("bulldog", "dachshund", "labrador", "corgi")


class Share(NamedTuple):
    """The first images of the folder copy/background/breed."""

    copy: int
    background: str
    images: int | None = None


class Spawrious(Photos):
    """Generated pictures of four dog breeds, on backgrounds that give the breed away in the two
    training domains and mislead in Test, the only target.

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
    landmark = "0"
    crops = False  # as in DomainBed
    domains = ("Test", "SC_group_1", "SC_group_2")
    allowed_targets = ("Test",)
    classes = tuple(sorted(_BREEDS))
    known_counts = dict(zip(domains, (8 * PER_FOLDER, 4 * PER_FOLDER, 4 * PER_FOLDER), strict=True))

    #: Each breed's background.
    train: ClassVar[tuple[str, str, str, str]]
    test: ClassVar[tuple[str, str, str, str]]

    @abstractmethod
    def shares(self, breed: int) -> Mapping[str, list[Share]]:
        """What each domain takes of one breed."""

    def read(self, root: Path) -> dict[str, dg.Examples]:
        def files(breed: str, share: Share) -> list[str]:
            folder = Path(str(share.copy), share.background, breed)
            if not (root / folder).is_dir() or not (found := dg.image_files(root / folder)):
                raise dg.InputError(f"there are no images in {folder}")
            return found[: share.images]

        def of(breed: str, domain: str) -> list[str]:
            shares = self.shares(_BREEDS.index(breed))[domain]
            return [file for share in shares for file in files(breed, share)]

        return {d: self.labelled([of(breed, d) for breed in self.classes]) for d in self.domains}


class _OneToOne(Spawrious):
    """A breed is on its own background in 97% and 87% of the training domains' images, and on
    one that all breeds share in the rest.
    """

    filler: ClassVar[str]

    def shares(self, breed: int) -> dict[str, list[Share]]:
        def mixed(copy: int, own: int) -> list[Share]:
            return [Share(copy, self.train[breed], own), Share(copy, self.filler, PER_FOLDER - own)]

        return {
            "Test": [Share(0, self.test[breed]), Share(1, self.test[breed])],
            "SC_group_1": mixed(0, PER_FOLDER * 97 // 100),
            "SC_group_2": mixed(1, PER_FOLDER * 87 // 100),
        }


class _ManyToMany(Spawrious):
    """Two breeds share two backgrounds, which they swap between the training domains. In Test
    they are on those of the other two breeds.
    """

    def shares(self, breed: int) -> dict[str, list[Share]]:
        partner = breed ^ 1
        return {
            "Test": [Share(0, self.test[breed]), Share(0, self.test[partner])],
            "SC_group_1": [Share(0, self.train[breed], PER_FOLDER)],
            "SC_group_2": [Share(0, self.train[partner], PER_FOLDER)],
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
