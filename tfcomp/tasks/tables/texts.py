"""Short texts, such as titles and descriptions: their words, and measures of their form."""

import polars as pl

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


def measure(cells: pl.Series, what: str, word: str | None) -> pl.Series:
    """One of `MEASURES` of each text, or whether it has a word. Each text is read only once."""
    distinct = cells.drop_nulls().unique()
    text = folded(distinct.cast(pl.String))
    if what == WORD:
        values = text.str.extract_all(_WORD).list.contains(word)
    elif what == "characters":
        values = text.str.len_chars()
    else:
        values = text.str.count_matches(_WORD if what == "words" else r"\d")
    return cells.to_physical().replace_strict(
        distinct.to_physical(), values.cast(pl.Float64), default=None, return_dtype=pl.Float64
    )
