"""Pasting CUB's birds on Places' backgrounds, for the label-hierarchy bird task."""

from pathlib import Path, PurePosixPath

from PIL import Image, ImageOps

import dgbench as dg

CLASSES = ("landbird", "waterbird", "no_bird")
#: Each kind of background, with its categories in Places365.
BACKGROUNDS = {
    "forest": ("bamboo_forest", "forest/broadleaf"),
    "water": ("ocean", "lake/natural"),
    "desert": ("desert/sand", "desert/vegetation"),
}
#: In each domain, the background of each of `CLASSES`.
DOMAINS = {
    "exact": ("forest", "water", "desert"),
    "coarse-1": ("forest", "water", "desert"),
    "coarse-2": ("water", "forest", "desert"),
    "coarse-3": ("desert", "water", "forest"),
    "target": ("water", "desert", "forest"),
}
SIDE = 256

# The list of the Waterbirds dataset. Only whole words match, so "Eastern" does not match "tern".
_WATERBIRDS = {
    *("albatross", "auklet", "cormorant", "frigatebird", "fulmar", "gadwall", "grebe"),
    *("guillemot", "gull", "jaeger", "kittiwake", "loon", "mallard", "merganser", "pelican"),
    *("puffin", "tern"),
}


def background_of(file: PurePosixPath) -> str | None:
    """The kind of background, from a path such as data_256/f/forest/broadleaf/00000001.jpg."""
    folder = f"/{file.parent}"
    for kind, categories in BACKGROUNDS.items():
        if folder.endswith(tuple(f"/{category[0]}/{category}" for category in categories)):
            return kind
    return None


def compose(birds: Path, masks: Path, places: Path, root: Path) -> None:
    """Writes root/domain/class/file. The smallest set of birds or backgrounds limits the count."""
    photographs, scenes = _shuffled(birds), _shuffled(places)
    unused = {name: [f for f in photographs if _class_of(f) == name] for name in CLASSES[:2]}
    unused |= {kind: [f for f in scenes if background_of(f) == kind] for kind in BACKGROUNDS}
    smallest = min(unused, key=lambda name: len(unused[name]))
    per_class = len(unused[smallest]) // len(DOMAINS)
    if not per_class:
        raise dg.InputError(
            f"the archives have {dg.count(len(unused[smallest]), f'{smallest} image')}, and the "
            f"{len(DOMAINS)} domains need one each"
        )
    for domain, kinds in DOMAINS.items():
        for name, kind in zip(CLASSES, kinds, strict=True):
            (root / domain / name).mkdir(parents=True)
            for number in range(per_class):
                # One size for all, so that an image's shape says nothing of its class.
                image = ImageOps.fit(_open(places / unused[kind].pop(), "RGB"), (SIDE, SIDE))
                if name in unused:
                    bird = unused[name].pop()
                    mask = _open(masks / bird.with_suffix(".png"), "L")
                    cut_out = ImageOps.pad(_open(birds / bird, "RGB"), image.size)
                    image.paste(cut_out, mask=ImageOps.pad(mask, image.size))
                image.save(root / domain / name / f"{number:04}.jpg", quality=95)


def _class_of(photograph: PurePosixPath) -> str:
    words = photograph.parent.name.partition(".")[2].casefold().split("_")
    return "landbird" if _WATERBIRDS.isdisjoint(words) else "waterbird"


def _shuffled(folder: Path) -> list[PurePosixPath]:
    """The images' paths relative to `folder`, in a random order that is the same everywhere."""
    files = dg.image_files(folder) if folder.is_dir() else []
    relative = [PurePosixPath(file).relative_to(folder) for file in files]
    return sorted(relative, key=lambda file: dg.derive_seed("birds", *file.parts[-2:]))


def _open(file: Path, mode: str) -> Image.Image:
    try:
        with Image.open(file, formats=["JPEG", "PNG"]) as image:
            return image.convert(mode)
    except OSError as error:
        cause = error.strerror or "it is damaged"
        raise dg.InputError(f"the archives' {file.name} cannot be read ({cause})") from error
