"""Short texts, such as titles and descriptions: their words, and measures of their form."""

import numpy as np
import polars as pl

from tfcomp.tasks.tables.database import codes_of
from tfcomp.tasks.tables.keys import folded

WORD = "word"  # as a feature's `text`: whether the text has the word in `equals`
MEASURES = ("characters", "words", "digits")
_WORD = r"\p{Han}|[\w--\p{Han}]+"  # Chinese has no spaces, so each of its characters counts as one
_MIN_TEXTS = 30  # fewer different values are a category like any other
_MIN_WORDS = 1.5  # on average
_SAMPLE = 2000


def words(cells: pl.Series) -> pl.Series:
    """The different words of each text in lower case, or the different items of each list."""
    if cells.dtype != pl.List:
        cells = folded(cells.cast(pl.String)).str.extract_all(_WORD)
    return cells.list.unique(maintain_order=True)


def is_text(cells: pl.Series) -> bool:
    """Whether a category has many values of several words, which they share with each other."""
    distinct = cells.drop_nulls().unique(maintain_order=True).head(_SAMPLE)
    if len(distinct) < _MIN_TEXTS:
        return False
    found = words(distinct).explode().drop_nulls()
    letters = found.filter(found.str.contains(r"^\D+$"))
    return len(letters) >= _MIN_WORDS * len(distinct) and letters.is_duplicated().any()


class Texts:
    """A column of texts, each of which is read only once however often it occurs."""

    def __init__(self, cells: pl.Series) -> None:
        distinct = cells.unique().drop_nulls()
        self._texts = folded(distinct.cast(pl.String))
        self._words = self._texts.str.extract_all(_WORD)
        codes = codes_of(distinct)
        positions = np.full(codes.max(initial=0) + 2, -1)  # the last is for a missing text
        positions[codes] = np.arange(len(codes))
        self._positions = positions[codes_of(cells)]

    def measure(self, what: str, word: str | None) -> np.ndarray:
        """One of `MEASURES` of each text, or whether it has a word."""
        if what == WORD:
            values = self._words.list.contains(word)
        elif what == "words":
            values = self._words.list.len()
        elif what == "characters":
            values = self._texts.str.len_chars()
        else:
            values = self._texts.str.count_matches(r"\d")
        return np.append(values.to_numpy(), np.nan)[self._positions]
