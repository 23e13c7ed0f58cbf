"""Merging the spellings of one name, and saying which were merged."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, TypeAlias
from unicodedata import normalize

import numpy as np

import dgbench as dg
from dgbench_plugins.datasets.own.words import Words, as_seen, folded, tidy

LetterCase: TypeAlias = Literal["ignore", "keep"] | None
#: What to do with names such as 250 and 250.0. None merges them, with a warning.
Spellings: TypeAlias = Literal["merge", "keep"] | None

#: Rarer spellings of a category can mislead from this share of the rows.
_SERIOUS_SHARE = 0.02
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u202a-\u202e\u2060\ufeff]")
_LEADING_ZEROS = re.compile(r"(?<![\d.])0+(?=\d)")
_BETWEEN_WORDS = re.compile(r"(?<=[^\W_])[ _-]+(?=[^\W\d_])")


class Speller:
    """Tidies a dataset's columns of names, and remembers what that did to them."""

    def __init__(self, letter_case: LetterCase, spellings: Spellings, lists_labels: bool) -> None:
        """With `lists_labels`, the option `classes` says which labels are the same."""
        self._lists_labels = lists_labels
        self._letter_case, self._spellings = letter_case, spellings
        self.spelt: Callable[[str], str] = as_seen if spellings == "keep" else tidy
        self._harmless: list[str] = []
        self._doubtful: list[str] = []
        self._look_alike: list[str] = []
        self._joined_otherwise: list[str] = []
        #: By input column: its names that differ in case, and the share of rows that is affected.
        self._cased_otherwise: dict[str, tuple[list[str], float]] = {}

    def tidied(self, words: Words, what: str, role: str) -> Words:
        """`what` is the column's name in messages, and `role` is "label", "group" or the like."""
        spelt = list(map(self.spelt, words.levels))
        for same in _collisions(words.levels, spelt):
            differ_visibly = len({_in_one_width(name).casefold() for name in same}) > 1
            # Merging two groups only keeps more rows in one split.
            is_doubtful = role == "folder" or (differ_visibly and role != "group")
            warns = is_doubtful and self._spellings != "merge"
            (self._doubtful if warns else self._harmless).append(_phrase(same, what))
        words = words.renamed(spelt)
        if role != "group":
            visible = [_INVISIBLE.sub("", name).strip() for name in words.levels]
            self._look_alike += [_phrase(same, what) for same in _collisions(words.levels, visible)]
        if role == "label" and self._lists_labels:
            return words
        if role == "input" and self._letter_case is None:
            self._note_cases(words, what)
        elif self._letter_case != "keep":
            words = self._in_one_case(words, what)
        if role in ("label", "domain", "folder") and self._spellings != "keep":
            cased = words.levels if self._letter_case == "keep" else map(folded, words.levels)
            spaced = [_BETWEEN_WORDS.sub(" ", name) for name in cased]
            self._joined_otherwise += [_phrase(s, what) for s in _collisions(words.levels, spaced)]
        return words

    def findings(self) -> Iterator[dg.Finding]:
        if self._doubtful:
            text = (
                f"Different names are read as one: {_some(self._doubtful)}. If they are the same, "
                'set spellings = "merge". If not, rename them, or set "keep" where more than '
                "spaces differ."
            )
            yield dg.Finding("merged-names", text, serious=True)
        if self._harmless:
            yield dg.Finding("merged-spellings", f"Read as one name: {_some(self._harmless)}.")
        if self._look_alike:
            text = f"Names that differ only by an invisible character: {_some(self._look_alike)}."
            yield dg.Finding("look-alike-names", text, serious=True)
        if self._joined_otherwise:
            text = f"Names that are alike, and are kept apart: {_some(self._joined_otherwise)}."
            advice = 'If they are the same, rename them. If not, set spellings = "keep".'
            yield dg.Finding("similar-names", text, True, advice)
        if self._cased_otherwise:
            text = (
                "Inputs with categories that differ only in letter case or a full stop, and are "
                f"kept apart: {dg.listing(self._cased_otherwise, 8)}. Set letter_case = "
                '"ignore" if they are the same, or "keep" if not.'
            )
            phrases, shares = zip(*self._cased_otherwise.values(), strict=True)
            which = f"They are {_some([phrase for each in phrases for phrase in each])}."
            yield dg.Finding("letter-case", text, max(shares) >= _SERIOUS_SHARE, which)

    def _note_cases(self, words: Words, what: str) -> None:
        if alike := _collisions(words.levels, list(map(folded, words.levels))):
            counts = np.bincount(words.codes, minlength=len(words.levels)).tolist()
            rows = dict(zip(words.levels, counts, strict=True))
            rarer = sum(sum(sorted(rows[name] for name in same)[:-1]) for same in alike)
            phrases = [_phrase(same, what) for same in alike]
            self._cased_otherwise[what] = phrases, rarer / len(words.codes)

    def _in_one_case(self, words: Words, what: str) -> Words:
        first: dict[str, str] = {}
        spellings = [first.setdefault(folded(level), level) for level in words.levels]
        if len(first) < len(spellings) and self._letter_case is None:
            one, other = next(p for p in zip(spellings, words.levels, strict=True) if p[0] != p[1])
            raise dg.InputError(
                f'{what} has both {one!r} and {other!r}. Set letter_case = "ignore" if they are '
                'the same, or "keep" if not'
            )
        return words.renamed(spellings)


def padded_groups(groups: Sequence[str]) -> Iterator[dg.Finding]:
    """A spreadsheet turns 001 into 1. Findings are published, so only the detail has names."""
    if alike := _collisions(groups, [_LEADING_ZEROS.sub("", name) for name in groups]):
        text = (
            "Groups that are written with and without leading zeros, and are kept apart: "
            f"{len(alike):,}. A model may be tested on groups that it was trained on."
        )
        which = _some([" and ".join(map(repr, same[:2])) for same in alike], 3)
        advice = 'If they are the same, write them alike. If not, set spellings = "keep".'
        yield dg.Finding("padded-groups", text, True, f"They are {which}. {advice}")


def _in_one_width(name: str) -> str:
    """East Asian keyboards type the same letter in full or half width."""
    return as_seen(re.sub("[\uff00-\uffef]+", lambda wide: normalize("NFKC", wide[0]), name))


def _collisions(names: Sequence[str], forms: Sequence[str]) -> list[list[str]]:
    """The sets of names that share a form."""
    if len(set(forms)) == len(forms):
        return []
    by_form = defaultdict(list)
    for name, form in zip(names, forms, strict=True):
        by_form[form].append(name)
    return [same for form, same in by_form.items() if form and len(same) > 1]


def _phrase(same: Sequence[str], what: str) -> str:
    # Two encodings of an accent would print alike.
    spell = ascii if len(set(map(as_seen, same))) < len({name.strip() for name in same}) else repr
    return f"{dg.listing(map(spell, same), 5)} in {what}"


def _some(phrases: Sequence[str], most: int = 6) -> str:
    rest = [f"and {len(phrases) - most:,} more"] if len(phrases) > most else []
    return "; ".join([*phrases[:most], *rest])
