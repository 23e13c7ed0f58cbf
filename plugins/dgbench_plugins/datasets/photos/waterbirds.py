from pathlib import Path
from typing import Literal

import numpy as np

import dgbench as dg
from dgbench_plugins.datasets.files.downloads import Source
from dgbench_plugins.datasets.photos import metadata_csv
from dgbench_plugins.datasets.photos.base import PhotoOptions, Photos

_VALIDATION, _TEST = "1", "2"


class WaterbirdsOptions(PhotoOptions):
    domains: Literal["place", "group"] = "place"


class Waterbirds(Photos):
    """Landbirds and waterbirds on land or water. Bird and background match in 95% of training.

    The official splits are kept: sources train on its training images and validate on its
    validation images, and the only target, test, holds its 5,794 test images. The background is
    the subgroup. For the usual measure, set select_metric = "worst-group" and score_target =
    "whole". The sampler is "pooled", so that ERM sees the imbalance; "per-domain" rebalances.

    domains: the sources. "place" (the default) makes two, land and water. "group" makes four, one
        for each class on each background, as in the GroupDRO paper. Each of those
        has one class, so methods that align domains make no sense on them.

    Three species of landbird are labelled waterbird, since Eastern and Western contain "tern".

    Credit: Sagawa, Koh, Hashimoto and Liang (ICLR 2020), from CUB-200-2011 and Places, each under
    its own terms.
    """

    Options = WaterbirdsOptions
    options: WaterbirdsOptions

    folder = "waterbird_complete95_forest2water2"
    sources = [Source(f"{folder}.tar.gz", f"https://nlp.stanford.edu/data/dro/{folder}.tar.gz")]
    top_level_entry = "metadata.csv"
    classes = ("landbird", "waterbird")
    subgroups = ("land", "water")
    allowed_targets = ("test",)
    known_counts = {"test": 5794}
    known_total = 11_788
    is_in_domainbed = False
    sampler = "pooled"

    def read(self, root: Path) -> dict[str, dg.Examples]:
        columns = {"img_filename": None, "y": "01", "place": "01", "split": "012"}
        table = metadata_csv.read(root / self.top_level_entry, columns).astype(
            {"y": int, "place": int}
        )
        source_of = {
            (y, place): f"{bird}-on-{ground}" if self.options.domains == "group" else ground
            for y, bird in enumerate(self.classes)
            for place, ground in enumerate(self.subgroups)
        }
        self.domains = (*dict.fromkeys(source_of.values()), "test")
        table["domain"] = [
            "test" if split == _TEST else source_of[y, place]
            for y, place, split in zip(table["y"], table["place"], table["split"], strict=True)
        ]
        return {
            domain: dg.Examples(
                self.images([f"{root}/{file}" for file in rows["img_filename"]]),
                rows["y"].to_numpy(),
                out=None if domain == "test" else np.array(rows["split"] == _VALIDATION),
                subgroup=rows["place"].to_numpy(),
            )
            for domain, rows in metadata_csv.by_domain(table, self.domains).items()
        }

    def notes(self) -> list[str]:
        return [
            *super().notes(),
            "Papers give the worst-group accuracy on the whole target, and a mean accuracy that "
            "weighs the groups as in training. Accuracy here weighs images equally.",
        ]
