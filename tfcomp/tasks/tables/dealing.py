"""Stratified folds for rows without a time. Copies, and the rows of one entity, stay together."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tfcomp.core.errors import InputError
from tfcomp.inputs.findings import Finding
from tfcomp.inputs.values import as_text
from tfcomp.scoring import splits
from tfcomp.scoring.folds import as_strata, make_folds
from tfcomp.tasks.tables import columns, names
from tfcomp.tasks.tables.data import Inputs
from tfcomp.tasks.tables.database import typed_rows
from tfcomp.tasks.tables.keys import loosely
from tfcomp.tasks.tables.settings import TableSettings
from tfcomp.tasks.tables.timeline import MIN_TRAINING_ROWS
from tfcomp.tasks.tables.untimed import NONE, TIME

_ENTITY = re.compile(
    r"^(patient|subject|participant|person|user|customer|client|account|household|player|speaker"
    r"|student|employee|device|session|author)( (no|nr|num|number|name|code))?$"
)
_MIN_ENTITIES = 20
_MIN_REPEATED = 0.05  # the share of the rows whose entity has another row
_MIN_TEST_ROWS = 20


@dataclass(frozen=True)
class Deal:
    """The labelled rows in a random order, with each group's rows side by side.

    So the last rows of any sample, on which features are chosen, are like a fold.
    """

    order: np.ndarray  # each row's position in its file
    folds: np.ndarray  # -1 for a row that is never held out
    groups: np.ndarray
    times: np.ndarray  # all the same
    finding: Finding

    @classmethod
    def of(cls, inputs: Inputs, settings: TableSettings) -> Deal:
        groups, together = _groups(inputs, settings)
        random = np.random.default_rng(settings.seed)
        groups = random.permutation(groups.max() + 1)[groups]
        order = np.argsort(groups, kind="stable")
        if settings.fold_column:
            split = _given_split(inputs, groups, settings)
            folds, finding = split.folds[order], split.findings[0]
        else:
            folds = _deal(inputs.y[order], bool(inputs.target.classes), groups[order], settings)
            summary = "; ".join([f"{settings.folds} stratified folds, without a time", *together])
            sizes = [f"fold {fold}: {size:,} rows" for fold, size in enumerate(np.bincount(folds))]
            finding = Finding("Folds", summary, sizes)
        fewest = len(folds) - np.bincount(folds[folds >= 0]).max()
        if fewest < MIN_TRAINING_ROWS:
            raise InputError(
                f"A fold would be trained on {fewest} rows, and {MIN_TRAINING_ROWS} are needed."
            )
        return cls(order, folds, groups[order], inputs.rows[TIME].to_numpy(), finding)

    @property
    def known(self) -> np.ndarray:
        """The time after which features may use each label. Only new rows come later."""
        return self.times

    def training_rows(self, fold: int) -> np.ndarray:
        return np.flatnonzero(self.folds != fold)


def _deal(
    y: np.ndarray, has_classes: bool, groups: np.ndarray, settings: TableSettings
) -> np.ndarray:
    """Of rows that are in a random order."""
    if groups.max() + 1 < len(y):
        strata = y[:, None] == np.unique(y) if has_classes else as_strata(y[:, None])
        ids = list(map(str, range(len(y))))
        return make_folds(ids, strata, settings.folds, settings.seed, groups)
    if len(y) < settings.folds:
        raise InputError(f"{settings.folds} folds need as many rows. Lower --folds.")
    strata = y if has_classes else as_strata(y[:, None]).argmax(1)
    folds = np.empty(len(y), int)
    folds[np.argsort(strata, kind="stable")] = np.arange(len(y)) % settings.folds
    return folds


def _given_split(inputs: Inputs, groups: np.ndarray, settings: TableSettings) -> splits.Split:
    table = inputs.main
    cells = as_text(table.column(settings.fold_column)).to_list()
    lines = [table.line(row) for row in range(table.height)]
    split = splits.from_column(cells, lines, groups, settings.fold_column)
    if len(np.unique([groups, split.folds], axis=1).T) > groups.max() + 1:
        raise InputError(
            f"--fold_column={settings.fold_column} parts the rows of one {settings.group_column!r}."
        )
    return split


def _groups(inputs: Inputs, settings: TableSettings) -> tuple[np.ndarray, list[str]]:
    """A number for each row, counted from 0 without gaps, and what was kept together."""
    rows = inputs.rows.drop(TIME)
    test = typed_rows(inputs.test, inputs.schema, settings.dates) if inputs.test else None
    keys = []
    together = []
    if settings.group_column not in ("", NONE):
        name = inputs.main.require(settings.group_column)
        keys.append(loosely(columns.convert(inputs.main, name, "category")))
        together.append(f"the rows of one {name} share a fold")
    infers = not settings.fold_column and settings.group_column != NONE
    if infers and not keys and (found := _entity(rows, inputs.y, test, settings.folds)):
        name, reason = found
        keys.append(loosely(rows[name]))
        together.append(
            f"the rows of one {name} share a fold, since {reason} (--group_column changes this)"
        )
    if infers and (copies := _copies(rows)) is not None:
        keys.append(copies)
        together.append(f"{copies.is_duplicated().sum():,} rows share a fold with their copies")
    return _linked(len(inputs.y), keys), together


def _linked(count: int, keys: list[pl.Series]) -> np.ndarray:
    """Rows that any chain of equal keys joins get one number. A missing key joins nothing."""
    own = np.arange(count)
    firsts = [own]
    for key in keys:
        frame = pl.DataFrame({"key": key}).with_row_index()
        first = frame.select(pl.col("index").first().over("key")).to_series().to_numpy()
        firsts.append(np.where(key.is_null().to_numpy(), own, first))
    edges = (np.tile(own, len(firsts)), np.concatenate(firsts))
    return connected_components(coo_array((np.ones(len(edges[0])), edges), (count, count)))[1]


def _entity(
    rows: pl.DataFrame, y: np.ndarray, test: pl.DataFrame | None, folds: int
) -> tuple[str, str] | None:
    """The column that names patients, users or the like with several rows each, and the evidence.

    Test rows show whether new data has the same ones. Without them, it is assumed not to.
    """
    new_in_test = []
    suspects = []
    for cells in rows:
        is_named = bool(columns.KEY_NAME.search(cells.name)) or names.matches(_ENTITY, cells.name)
        filled = cells.drop_nulls()
        if not (cells.dtype == pl.Categorical or (cells.dtype == pl.Float64 and is_named)):
            continue
        count = filled.n_unique()
        repeated = int(filled.is_duplicated().sum()) / len(cells)
        is_dominated = (filled.unique_counts() > len(cells) / 2).any()
        if count < folds or repeated < _MIN_REPEATED or is_dominated:
            continue
        if test is not None and len(test) >= _MIN_TEST_ROWS:
            theirs = loosely(test[cells.name].drop_nulls())
            seen = theirs.is_in(loosely(filled).implode()).sum()
            if seen < 0.5 * repeated * len(theirs):
                new_in_test.append((count, cells.name, "the test rows have new ones"))
        elif count >= _MIN_ENTITIES and is_named:
            suspects.append((count, cells.name, "it repeats, and is named like an id"))
        elif count >= _MIN_ENTITIES and _settles_label(cells, y):
            suspects.append((count, cells.name, "each has one label"))
    # New hospitals have new patients, so the widest is taken. Among ids, a patient has more values
    # than a ward or a type of illness, which new data will share.
    found = min(new_in_test, default=None) or max(suspects, default=None)
    return found[1:] if found else None


def _settles_label(cells: pl.Series, y: np.ndarray) -> bool:
    pairs = pl.DataFrame({"key": cells, "y": y}).drop_nulls()
    repeated = pairs.filter(pl.col("key").is_duplicated())
    return repeated.n_unique() == repeated["key"].n_unique() and repeated["y"].n_unique() > 1


def _copies(rows: pl.DataFrame) -> pl.Series | None:
    """A key that equal rows share, unless they have so few values that they are equal by chance."""
    rows = pl.DataFrame([cells for cells in rows if not _is_row_id(cells)])
    if not rows.width:
        return None
    # The chance that two rows are equal, if the columns were independent.
    chances = [((cells.hash().unique_counts() / len(cells)) ** 2).sum() for cells in rows]
    hashes = rows.hash_rows()
    by_chance = np.prod(np.array(chances)) * len(rows) > 0.01
    return None if by_chance or hashes.is_unique().all() else hashes


def _is_row_id(cells: pl.Series) -> bool:
    is_whole = cells.dtype == pl.Float64 and (cells % 1 == 0).all()
    return (is_whole or cells.dtype == pl.Categorical) and cells.n_unique() == len(cells)
