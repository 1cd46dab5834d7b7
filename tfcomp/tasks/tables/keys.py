"""Making keys match between tables, and noticing when they do not."""

from collections.abc import Mapping, Sequence
from functools import reduce

import polars as pl

from tfcomp.core.errors import InputError
from tfcomp.tasks.tables.overrides import Place
from tfcomp.tasks.tables.schema import MAIN, Relation, Schema

NEW_ROWS = "tfcomp:rows"  # the name of the rows to predict, among the frames of the tables
_SAMPLE = 100_000
_ROUNDED = r"^\d[.,]\d+[eE]\+?\d+$"  # as a spreadsheet writes a long id: 1.23457E+15


def loosely(values: pl.Series) -> pl.Series:
    """Keys without their letter case, their width and their leading zeros."""
    return folded(values.cast(pl.String)).str.replace(r"^0+(\d+)$", "$1")


def folded(text: pl.Series) -> pl.Series:
    """In lower case, and with full-width and half-width characters in their usual form."""
    if (text.str.len_bytes() != text.str.len_chars()).any():
        text = text.str.normalize("NFKC")
    return text.str.to_lowercase()


def harmonise(schema: Schema, frames: Mapping[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
    """Give keys and categories one spelling in all frames, where that is unambiguous."""
    result = dict(frames)
    if schema.version == 1:
        return result
    order = [MAIN, *schema.tables, NEW_ROWS]
    for places in _same_ids(schema, NEW_ROWS in frames):
        # The training rows come first, so that their spelling is the one that models know.
        in_order = sorted(places, key=lambda place: (order.index(place[0]), place[1]))
        values = {place: _distinct(frames, place) for place in in_order}
        if schema.version >= 3:
            for place, (old, new) in _matched_case(values).items():
                _replace(result, place, old, new)
                values[place] = _distinct(result, place)
        for place, (old, new) in _restored_zeros(values).items():
            _replace(result, place, old, new)
    return result


def respell_as_trained(
    schema: Schema, frames: Mapping[str, pl.DataFrame], vocabularies: Mapping[Place, set[str]]
) -> dict[str, pl.DataFrame]:
    """Side tables may have changed the case or width of the values that a model's features name."""
    result = dict(frames)
    if schema.version < 3:
        return result
    groups = _same_ids(schema, with_new_rows=True)
    for place, vocabulary in vocabularies.items():
        table, column = place
        if table == MAIN or column not in schema.tables[table].of_kind("category"):
            continue
        places = next((group for group in groups if place in group), {place})
        trained = pl.Series(sorted(vocabulary), dtype=pl.String)
        if trained.is_in(_distinct(result, place).implode()).all():
            continue
        current = pl.concat([_distinct(result, one) for one in places]).unique()
        for old, new in _matched_case({(MAIN, ""): trained, place: current}).values():
            for one in places:
                _replace(result, one, old, new)
    return result


def _same_ids(schema: Schema, with_new_rows: bool) -> list[set[Place]]:
    """Groups of columns that hold the same ids."""
    pairs = []
    if with_new_rows:
        pairs += [{(MAIN, one), (NEW_ROWS, one)} for one in schema.tables[MAIN].of_kind("category")]
    for relation in schema.relations:
        for left, right in zip(relation.left_key, relation.right_key, strict=True):
            pairs.append({(relation.left, left), (relation.right, right)})
    groups: list[set[Place]] = []
    for pair in pairs:
        touched = [group for group in groups if group & pair]
        groups = [group for group in groups if not group & pair]
        groups.append(pair.union(*touched))
    return groups


def _distinct(frames: Mapping[str, pl.DataFrame], place: Place) -> pl.Series:
    table, column = place
    return frames[table][column].unique().drop_nulls().cast(pl.String)


def _replace(frames: dict[str, pl.DataFrame], place: Place, old: pl.Series, new: pl.Series) -> None:
    table, column = place
    frame = frames[table].clone()
    cells = frame[column].cast(pl.String).replace(old, new).cast(pl.Categorical)
    frames[table] = frame.replace_column(frame.get_column_index(column), cells)


def _matched_case(values: Mapping[Place, pl.Series]) -> dict[Place, tuple[pl.Series, pl.Series]]:
    """Old and new spellings of values that differ only in case or width from one earlier value."""
    lower = {place: folded(text) for place, text in values.items()}
    if all((lower[place] == text).all() for place, text in values.items()):
        return {}
    changes = {}
    known = pl.DataFrame(schema={"folded": pl.String, "text": pl.String})
    for place, text in values.items():
        ours = pl.DataFrame({"folded": lower[place], "text": text})
        unknown = ours.join(known, "text", "anti")
        if place[0] != NEW_ROWS:  # a table that has both aB and Ab tells them apart
            unknown = unknown.join(ours.unique("folded", keep="none"), "text", "semi")
        matched = unknown.join(known.unique("folded", keep="none"), "folded", suffix="_known")
        if len(matched):
            changes[place] = (matched["text"], matched["text_known"])
        known = pl.concat([known, ours.join(matched, "text", "anti")]).unique("text")
    return changes


def _restored_zeros(values: Mapping[Place, pl.Series]) -> dict[Place, tuple[pl.Series, pl.Series]]:
    """If ids with leading zeros all have one width, the columns without any have lost theirs."""
    digits = {place: text.filter(text.str.contains(r"^\d+$")) for place, text in values.items()}
    padded = [place for place, text in digits.items() if text.str.contains(r"^0\d").any()]
    widths = {width for place in padded for width in digits[place].str.len_bytes().unique()}
    if len(widths) != 1:
        return {}
    (width,) = widths
    unpadded = {place: text for place, text in digits.items() if place not in padded}
    return {place: (text, text.str.zfill(width)) for place, text in unpadded.items()}


def describe(relation: Relation) -> str:
    left = f"{relation.left}.{'+'.join(relation.left_key)}"
    right = f"{relation.right}.{'+'.join(relation.right_key)}"
    return f"{left} and {right}"


def match_rates(schema: Schema, frames: Mapping[str, pl.DataFrame]) -> dict[str, float]:
    """For each relation, the share of its keys that are found in the table that they refer to."""
    rates = {}
    for relation in schema.relations:
        # Earlier versions recorded the rate of a key's first column.
        referring, referred = _keys_of(relation, frames, None if schema.version >= 4 else 1)
        found = referring.is_in(referred.implode())
        rate = float(found.sum()) / len(found) if len(found) else 0.0
        rates[describe(relation)] = rate
        if len(found) and rate <= 0.9 and schema.version > 1:
            _refuse_other_spellings(relation, referring.filter(~found), referred, len(found))
    return rates


def joined(columns: Sequence[pl.Series]) -> pl.Series:
    """A key of one or more columns as one text, which is null if any of them is."""
    return reduce(lambda left, right: left + "+" + right, [one.cast(pl.String) for one in columns])


def _keys_of(
    relation: Relation, frames: Mapping[str, pl.DataFrame], columns: int | None
) -> tuple[pl.Series, pl.Series]:
    """A sample of the keys that refer to others, as the main rows' do, and all those others."""

    def keys_in(table: str, key: list[str]) -> pl.DataFrame:
        cells = [frames[table][name].rename(str(number)) for number, name in enumerate(key)]
        return pl.DataFrame(cells[:columns]).drop_nulls()

    referring = keys_in(relation.left, relation.left_key)
    referred = keys_in(relation.right, relation.right_key)
    if relation.right == MAIN or (relation.left != MAIN and relation.type == "one_to_many"):
        referring, referred = referred, referring
    sample = referring.gather_every(1 + len(referring) // _SAMPLE)
    return joined(sample.get_columns()), joined(referred.unique().get_columns())


def _refuse_other_spellings(
    relation: Relation, unmatched: pl.Series, referred: pl.Series, total: int
) -> None:
    explained = {
        "leading zeros or letter case": loosely(unmatched).is_in(loosely(referred).implode()),
        "digits lost to rounding": unmatched.str.contains(_ROUNDED),
    }
    for cause, rows in explained.items():
        examples = unmatched.filter(rows)
        if len(examples) > max(0.1 * total, 0.8 * len(unmatched)):
            raise InputError(
                f"Only {1 - len(unmatched) / total:.0%} of the keys match between "
                f"{describe(relation)}. Others, such as {examples[0]!r}, differ in {cause}. "
                "Save the ids as text, spelt one way."
            )


def drops(before: Mapping[str, float], now: Mapping[str, float]) -> list[str]:
    """A sentence for each relation whose keys match far less often than they did in training."""
    return [
        f"{now[name]:.0%} of the keys match between {name}, and in training {rate:.0%} did."
        for name, rate in before.items()
        if name in now and now[name] < 0.75 * rate - 0.05
    ]
