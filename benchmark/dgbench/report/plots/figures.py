"""What all plots share: their style, their frame, and writing them."""

import io
import itertools
import math
import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.font_manager import fontManager
from PIL import Image

from dgbench.caller import flags
from dgbench.errors import InputError

FORMATS = ("png", "pdf", "svg")
#: Okabe and Ito's palette, whose colours most colour-blind readers can tell apart.
COLOURS = ("#000000", "#E69F00", "#56B4E9", "#009E73", "#D55E00", "#0072B2", "#CC79A7")
BLUE, RED, GREY = "#0072B2", "#D55E00", "#808080"

_MARKERS = "osD^vP<>X*hp"
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a name with $ in it must not be read as math
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.hashsalt": "dgbench",
}
#: Without a date, the same results give the same file.
_METADATA: dict[str, Any] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}
_MIN_WIDTH, _MAX_INCHES = 6.5, 150
#: If installed, these fonts supply the characters that matplotlib's own font lacks.
_FALLBACK_FONTS = ("Noto Sans CJK JP", "Hiragino Sans", "Yu Gothic", "IPAexGothic")


class TooLargeError(InputError):
    """The plot would be too large to read."""


@dataclass(frozen=True)
class Block:
    """The part of a figure that shows one dataset under one rule."""

    title: str
    #: In inches, without the title and the footer.
    size: tuple[float, float]
    draw: Callable[[SubFigure], None]
    footer: str


def stack(blocks: Sequence[Block]) -> Figure:
    width = width_of(blocks)
    titles = [textwrap.fill(block.title, int(11 * width)) for block in blocks]
    footers = [textwrap.fill(block.footer, int(15.5 * width)) for block in blocks]
    heights = [
        block.size[1] + 0.2 * title.count("\n") + 0.15 * footer.count("\n") + 0.6
        for block, title, footer in zip(blocks, titles, footers, strict=True)
    ]
    if max(width, sum(heights)) > _MAX_INCHES:
        raise TooLargeError(
            "this plot would be too large to read; narrow it with "
            + flags("dataset", "rule", "target", "algorithm")
        )
    figure = Figure((width, sum(heights)), layout="constrained")
    grid = figure.add_gridspec(len(blocks), height_ratios=heights)
    for i, block in enumerate(blocks):
        part = figure.add_subfigure(grid[i])
        part.suptitle(titles[i], fontsize=11)
        part.supxlabel(footers[i], fontsize=8)
        block.draw(part)
    return figure


def width_of(blocks: Sequence[Block]) -> float:
    return max(_MIN_WIDTH, *(block.size[0] for block in blocks))


def shape(count: int, most_columns: int) -> tuple[int, int]:
    """The rows and columns of a grid with few empty places."""
    rows = math.ceil(count / most_columns)
    return rows, math.ceil(count / rows)


def panels(
    figure: SubFigure, count: int, most_columns: int, x: str, y: str, shared: bool = True
) -> list[Axes]:
    rows, columns = shape(count, most_columns)
    grid = figure.add_gridspec(rows, columns)
    found = [figure.add_subplot(grid[i]) for i in range(count)]
    for i, axes in enumerate(found):
        is_lowest = i + columns >= count
        axes.tick_params(labelsize=8, labelbottom=is_lowest or not shared)
        axes.tick_params(labelleft=i % columns == 0 or not shared)
        axes.set_xlabel(x * is_lowest, fontsize=9)
        axes.set_ylabel(y * (i % columns == 0), fontsize=9)
        axes.grid(alpha=0.25)
    return found


def same_limits(every: Sequence[Axes]) -> None:
    """Gives all axes the same limits. matplotlib's shared axes would take quadratic time."""
    x, y = ([v for axes in every for v in get(axes)] for get in (_x_limits, _y_limits))
    for axes in every if x else []:
        axes.set(xlim=(min(x), max(x)), ylim=(min(y), max(y)))


def looks(labels: Iterable[str]) -> dict[str, tuple[str, str]]:
    """A colour and a marker for each label."""
    pairs = zip(itertools.cycle(COLOURS), itertools.cycle(_MARKERS))
    return dict(zip(labels, pairs, strict=False))


def short(name: str, letters: int = 28) -> str:
    """Shortens a name by cutting out its middle, since variants differ at the start or the end."""
    name, half = " ".join(name.split()), letters // 2
    return name if len(name) <= letters else f"{name[: half - 1]}…{name[-half:]}"


@contextmanager
def styled() -> Iterator[None]:
    """Applies the style. Use it both while a figure is made and while it is drawn."""
    installed = set(fontManager.get_font_names())
    fonts = [*mpl.rcParams["font.family"], *(f for f in _FALLBACK_FONTS if f in installed)]
    with mpl.rc_context(_STYLE | {"font.family": fonts}), warnings.catch_warnings():
        # No warning is needed: the user will see the missing character as a box.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def encode(draw: Callable[[], Figure], file_format: str, dpi: int = 150) -> bytes:
    file = io.BytesIO()
    with styled():
        draw().savefig(file, format=file_format, dpi=dpi, metadata=_METADATA.get(file_format))
    return file.getvalue()


def with_few_colours(png: bytes) -> bytes:
    """With 256 colours, photographs take a third of the room."""
    Image.open(io.BytesIO(png)).convert("RGB").quantize().save(file := io.BytesIO(), "png")
    return file.getvalue()


def save(draw: Callable[[], Figure], path: Path) -> None:
    content = encode(draw, path.suffix[1:].casefold())
    try:
        path.write_bytes(content)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def _x_limits(axes: Axes) -> Sequence[float]:
    return axes.get_xlim() if axes.has_data() else ()


def _y_limits(axes: Axes) -> Sequence[float]:
    return axes.get_ylim() if axes.has_data() else ()
