import json
import shutil
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

import dgbench as dg
from dgbench_plugins.datasets.files import archives
from dgbench_plugins.datasets.files.downloads import Source
from dgbench_plugins.datasets.photos.base import PhotoFolders

_LILA = "https://storage.googleapis.com/public-datasets-lila/caltechcameratraps"
_ANNOTATIONS, _IMAGES = "eccv_18_annotations.tar.gz", "eccv_18_all_images_sm.tar.gz"
_PARTS = ("train", "cis_val", "cis_test", "trans_val", "trans_test")
_KEPT = {
    *("bird", "bobcat", "cat", "coyote", "dog"),
    *("empty", "opossum", "rabbit", "raccoon", "squirrel"),
}


class TerraIncognita(PhotoFolders):
    """Nine animals, or none, before four camera traps: 24,330 images.

    Papers give 24,788, but today's archives are reported to yield this number. As in DomainBed,
    an image of two animals is an example of each, and frames of one burst may fall on both sides
    of a source's split.

    Credit: Beery, Van Horn and Perona, Recognition in Terra Incognita (ECCV 2018), from Caltech
    Camera Traps. Its terms are at lila.science.
    """

    folder = "terra_incognita"
    sources = [Source(name, f"{_LILA}/{name}") for name in (_ANNOTATIONS, _IMAGES)]
    known_counts = {
        "location_100": 4741,
        "location_38": 9736,
        "location_43": 3970,
        "location_46": 5883,
    }
    known_classes = len(_KEPT)
    domains = tuple(known_counts)
    eval_every = 300

    def build(self, files: Mapping[str, Path], scratch: Path) -> Path:
        archives.unpack(files[_ANNOTATIONS], scratch / "annotations")
        places = self._places(archives.folder_with("train_annotations.json", scratch))
        archives.unpack(files[_IMAGES], scratch / "images", lambda path: path.name in places)
        found = {file.name: file for file in (scratch / "images").rglob("*")}
        if lacking := sorted(places.keys() - found.keys()):
            raise dg.InputError(
                f"{files[_IMAGES]} lacks {dg.count(len(lacking), 'annotated image')}: "
                f"{dg.listing(lacking, 3)}"
            )
        root = scratch / "sorted"
        root.mkdir()
        for name, folders in places.items():
            for folder in folders:
                (root / folder).mkdir(parents=True, exist_ok=True)
                shutil.copyfile(found[name], root / folder / name)
        return root

    def _places(self, annotations: Path) -> dict[str, set[Path]]:
        """For each file that is kept, the domain/class folders that it belongs in."""
        places = defaultdict(set)
        try:
            parts = [
                json.loads((annotations / f"{part}_annotations.json").read_bytes())
                for part in _PARTS
            ]
            names = {each["id"]: each["name"] for part in parts for each in part["categories"]}
            images = {each["id"]: each for part in parts for each in part["images"]}
            for annotation in (each for part in parts for each in part["annotations"]):
                image, name = images.get(annotation["image_id"]), names[annotation["category_id"]]
                domain = image and f"location_{image['location']}"
                if image and domain in self.domains and name in _KEPT:
                    places[PurePosixPath(image["file_name"]).name].add(Path(domain, name))
        except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
            raise dg.InputError(f"{_ANNOTATIONS} is not as expected ({error!r})") from error
        return places
