"""TF-IDF, with the vocabulary and the weights of one run's training rows."""

import heapq
import itertools
import math
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

#: Scripts without spaces between words: Thai, Lao, Myanmar, Khmer, kana and Han.
_UNSPACED = re.compile(
    "([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff"
    "\U00020000-\U0003ffff]+)"
)
_ASCII_WORD = re.compile(r"\w\w+")


@dataclass(frozen=True)
class Vocabulary:
    """One column's words. The formula is that of scikit-learn's `TfidfVectorizer` by default."""

    idf: Mapping[str, float]

    @classmethod
    def fit(cls, texts: Sequence[str], most: int) -> Self:
        """Keeps the words that are in the most texts, and in two at least."""
        counts = Counter(word for text in texts for word in set(words_of(text)))
        ranked = heapq.nsmallest(most, ((-n, word) for word, n in counts.items() if n > 1))
        return cls({w: 1 + math.log((1 + len(texts)) / (1 + counts[w])) for _, w in ranked})

    def weigh(self, texts: Sequence[str], out: NDArray[np.float32]) -> None:
        """Fills `out`, which is [texts, words] and all zeros."""
        split = list(map(words_of, texts))
        words, unknown = itertools.chain.from_iterable(split), itertools.repeat(-1)
        places = np.fromiter(map(self._places.get, words, unknown), np.int64)
        rows = np.repeat(np.arange(len(texts)), list(map(len, split)))
        cells, counts = np.unique((rows * len(self.idf) + places)[places >= 0], return_counts=True)
        rows, places = np.divmod(cells, max(1, len(self.idf)))
        values = counts * self._weights[places]
        out[rows, places] = values / np.sqrt(np.bincount(rows, values**2))[rows]

    def knows_a_word_of(self, text: str) -> bool:
        return any(word in self.idf for word in words_of(text))

    def to_json(self) -> dict[str, Any]:
        return {"words": list(self.idf), "idf": list(self.idf.values())}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        return cls(dict(zip(saved["words"], saved["idf"], strict=True)))

    @cached_property
    def _places(self) -> dict[str, int]:
        return {word: place for place, word in enumerate(self.idf)}

    @cached_property
    def _weights(self) -> NDArray[np.float64]:
        return np.array(list(self.idf.values()))


@lru_cache(maxsize=2**16)  # a network is given each text many times
def words_of(text: str) -> tuple[str, ...]:
    """Runs of two or more letters or digits, in lower case.

    In a script without spaces, each character and each pair of neighbours is a word.
    """
    if text.isascii():
        return tuple(map(sys.intern, _ASCII_WORD.findall(text.lower())))
    found: list[str] = []
    for run in _letters().findall(unicodedata.normalize("NFKC", text).lower()):
        for i, part in enumerate(_UNSPACED.split(run)):
            if i % 2:
                found += [*part, *map("".join, itertools.pairwise(part))]
            elif len(part) > 1:
                found.append(part)
    return tuple(map(sys.intern, found))


def count_words(text: str) -> int:
    """About how many words a reader would see. Codes and numbers do not count."""
    unspaced = sum(map(len, _UNSPACED.findall(text)))
    return unspaced // 2 + sum(word[:2].isalpha() or not word.isascii() for word in text.split())


@cache
def _letters() -> re.Pattern[str]:
    """`\\w` alone would break a Hindi or Tamil word at each of its vowel signs."""
    marks = (c for c in map(chr, range(0x300, 0xFE00)) if unicodedata.category(c)[0] == "M")
    return re.compile(rf"[\w{''.join(marks)}]+")
