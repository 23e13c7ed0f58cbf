"""Reading columns of free text."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

import dgbench as dg
from dgbench_plugins.datasets.own.tf_idf import count_words
from dgbench_plugins.datasets.own.words import Words, as_seen
from dgbench_plugins.toolkit import packed_text

#: Of the array that holds a table's text. Every row takes as much room as the longest.
MAX_TEXT_BYTES = 8 * 10**9
_FEWEST_TEXTS, _FEWEST_WORDS, _TEXTS_JUDGED = 20, 5, 500


class TextOptions(dg.Options):
    text: list[str] = []
    #: The size of each text column's vocabulary.
    text_words: int = Field(default=2000, ge=1, le=100_000)
    #: The characters of each cell that are read.
    text_length: int = Field(default=4000, ge=1, le=100_000)

    @model_validator(mode="after")
    def _check_no_image(self) -> Self:
        if self.text and getattr(self, "image", None):
            raise ValueError("a table with `image` has no other inputs, and so no `text`")
        return self


def cleaned(column: Words, marks: Sequence[object]) -> Words:
    """The same text from every file format, and "" for a missing one."""
    return column.renamed([as_seen(each) for each in column.levels]).with_gaps_empty(marks)


def with_room_for(numbers: int, texts: Mapping[str, Words], length: int) -> NDArray[np.float32]:
    """An array of `numbers` columns to fill, and then the first `length` characters of `texts`."""
    cut = [Words([each[:length] for each in w.levels], w.codes) for w in texts.values()]
    rows = packed_text.encoded([each.spelt_out() for each in cut])
    width = packed_text.width_of(rows)
    if (size := 4 * len(rows) * width) > MAX_TEXT_BYTES:
        raise dg.InputError(
            f"its text would take {size / 1e9:.1f} GB, as each row takes the room of the longest, "
            f"and the limit is {MAX_TEXT_BYTES / 1e9:g} GB. Lower `text_length`, or use fewer rows"
        )
    x = np.empty((len(rows), numbers + width), np.float32)
    packed_text.pack(rows, x[:, numbers:])
    return x


def cut_short(texts: Mapping[str, Words], length: int) -> dict[str, int]:
    """By column: the number of cells that are longer than `length`, if any are."""
    counts = {
        name: int(np.array([len(each) > length for each in words.levels])[words.codes].sum())
        for name, words in texts.items()
    }
    return {name: count for name, count in counts.items() if count}


def text_findings(texts: Mapping[str, Words], length: int) -> Iterator[dg.Finding]:
    if texts:
        yield dg.Finding("text", f"Read as free text: {dg.listing(texts)}.")
    if cut := cut_short(texts, length):
        rows = len(next(iter(texts.values())).codes)
        where = dg.listing(f"{name} ({count:,} of {rows:,})" for name, count in cut.items())
        text = (
            f"Texts of which only the first {length:,} characters are read: {where}. To read "
            "more, raise `text_length`."
        )
        yield dg.Finding("long-texts", text, serious=max(cut.values()) > rows / 20)


def undeclared_text(names: Sequence[str]) -> Iterator[dg.Finding]:
    if names:
        text = (
            "Columns that look like free text, but are read as categories, so that their words "
            f"are not used: {dg.listing(names)}. List them in `text`, or in `drop`."
        )
        yield dg.Finding("undeclared-text", text, serious=True)


def is_free_text(column: Words) -> bool:
    """Sentences that mostly differ. Long answers from a fixed list repeat, and names are short."""
    filled = [each for each in column.levels if each]
    if len(filled) < max(_FEWEST_TEXTS, (~column.is_among([""])).sum() / 4):
        return False
    some = filled[:: max(1, len(filled) // _TEXTS_JUDGED)]
    return statistics.median(map(count_words, some)) >= _FEWEST_WORDS
