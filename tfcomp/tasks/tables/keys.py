"""Whether keys still match: ids that lost their leading zeros, and broken relations."""

from collections.abc import Mapping

import polars as pl

from tfcomp.core.errors import InputError
from tfcomp.tasks.tables.schema import MAIN, Relation, Schema

NEW_ROWS = "tfcomp:rows"  # the rows to score, among the frames of the tables
_SAMPLE = 100_000


def loosely(values: pl.Series) -> pl.Series:
    return values.cast(pl.String).str.to_lowercase().str.replace(r"^0+(\d+)$", "$1")


def _families(schema: Schema, with_rows: bool) -> list[set[tuple[str, str]]]:
    """The columns that hold the same ids."""
    own = schema.tables[MAIN].of_kind("category")
    pairs = [{(MAIN, column), (NEW_ROWS, column)} for column in own if with_rows]
    for r in schema.relations:
        pairs += [{(r.left, a), (r.right, b)} for a, b in zip(r.left_key, r.right_key, strict=True)]
    families: list[set[tuple[str, str]]] = []
    for pair in pairs:
        joined = pair.union(*(family for family in families if family & pair))
        families = [*(family for family in families if not family & pair), joined]
    return families


def harmonise(schema: Schema, frames: Mapping[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
    """Ids that have one width in some files get back their zeros in the others."""
    mended = dict(frames)
    for family in _families(schema, NEW_ROWS in frames) if schema.version > 1 else ():
        ids = {
            place: frames[place[0]][place[1]].unique().drop_nulls().cast(pl.String)
            for place in family
        }
        ids = {place: text.filter(text.str.contains(r"^\d+$")) for place, text in ids.items()}
        padded = {place for place, text in ids.items() if text.str.contains(r"^0\d").any()}
        widths = {width for place in padded for width in ids[place].str.len_bytes().unique()}
        for table, column in family - padded if len(widths) == 1 else ():
            short = ids[table, column]
            cells = (
                frames[table][column].cast(pl.String).replace(short, short.str.zfill(max(widths)))
            )
            frame = mended[table].clone()
            mended[table] = frame.replace_column(
                frame.get_column_index(column), cells.cast(pl.Categorical)
            )
    return mended


def _share_found(ours: pl.Series, theirs: pl.Series) -> float:
    return float(ours.is_in(theirs.implode()).sum()) / len(ours)


def _sides(r: Relation, frames: Mapping[str, pl.DataFrame]) -> tuple[pl.Series, pl.Series]:
    """A sample of the keys that refer, as the main rows do, and all that they refer to."""
    sides = [(r.left, r.left_key[0]), (r.right, r.right_key[0])]
    if r.right == MAIN or (r.left != MAIN and r.type == "one_to_many"):
        sides.reverse()
    ours, theirs = (frames[table][column].drop_nulls() for table, column in sides)
    return ours.gather_every(1 + len(ours) // _SAMPLE).cast(pl.String), theirs.unique().cast(
        pl.String
    )


def describe(r: Relation) -> str:
    return f"{r.left}.{'+'.join(r.left_key)} and {r.right}.{'+'.join(r.right_key)}"


def match_rates(schema: Schema, frames: Mapping[str, pl.DataFrame]) -> dict[str, float]:
    """For each relation, the share of keys that are found. Refuses keys in two spellings."""
    rates = {}
    for r in schema.relations:
        ours, theirs = _sides(r, frames)
        if not len(ours):
            rates[describe(r)] = 0.0
            continue
        rate = rates[describe(r)] = _share_found(ours, theirs)
        if rate > 0.9 or schema.version == 1:
            continue
        lost = ours.filter(~ours.is_in(theirs.implode()))
        alike = lost.filter(loosely(lost).is_in(loosely(theirs).implode()))
        rounded = lost.filter(lost.str.contains(r"^\d[.,]\d+[eE]\+?\d+$"))
        for cause, odd in (
            ("leading zeros or letter case", alike),
            ("digits lost to rounding", rounded),
        ):
            if len(odd) > max(0.1 * len(ours), 0.8 * len(lost)):
                raise InputError(
                    f"Only {rate:.0%} of the keys match between {describe(r)}. Others, such as "
                    f"{odd[0]!r}, differ in {cause}. Save the ids as text, spelt one way."
                )
    return rates


def drops(before: Mapping[str, float], now: Mapping[str, float]) -> list[str]:
    """A line for each relation whose keys match far less often than they did."""
    return [
        f"{now[name]:.0%} of the keys match between {name}, and in training {rate:.0%} did."
        for name, rate in before.items()
        if name in now and now[name] < 0.75 * rate - 0.05
    ]
