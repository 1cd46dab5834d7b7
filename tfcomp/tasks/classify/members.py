"""What the members of an ensemble hold: probabilities, labels and code vectors."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tfcomp.core import files
from tfcomp.core.errors import InputError, listing
from tfcomp.core.settings import EnsembleSettings
from tfcomp.inputs import binary
from tfcomp.inputs.ids import IdIndex, without_suffix
from tfcomp.inputs.labels import Schema, read_labels
from tfcomp.inputs.reader import read_rows, uncompressed
from tfcomp.inputs.table import Table
from tfcomp.runs.run import Run
from tfcomp.scoring import splits
from tfcomp.scoring.folds import link
from tfcomp.tasks.classify.model import Model, Rows
from tfcomp.workflow.members import Member, Members, align, is_run, same_partition

_FOLD_HEADINGS = ("fold", "kfold", "fold_id")
_FRACTION = re.compile(r"[01]?([.,]\d*)?|[\d.,]+e-\d+", re.IGNORECASE)


@dataclass(frozen=True)
class Predictions:
    """The members' probabilities, with the classes in one order."""

    members: Members
    models: list[Model | None]  # None for a table
    schema: Schema
    everything: Rows  # with the rows of folds that were not trained
    rows: Rows
    probabilities: np.ndarray  # (members, rows, classes)
    test_probabilities: np.ndarray  # (members, test rows, classes)


class _RunSource:
    def __init__(self, path: Path) -> None:
        self.model = Model(Run.open(path))
        test_path = path / "test.parquet"
        test_ids = files.read_parquet(test_path)["id"].to_numpy() if test_path.exists() else None
        self.member = Member.of_run(self.model.run, test_ids)

    def probabilities(self, schema: Schema, test: bool) -> np.ndarray:
        run = self.model.run
        _, values = (
            run.read_frame("test.parquet", keys=1)
            if test
            else run.read_frame("oof.parquet", keys=2)
        )
        return values[:, [self.model.schema.classes.index(name) for name in schema.classes]]


class _TableSource:
    model = None

    def __init__(self, path: Path, settings: EnsembleSettings, known: IdIndex) -> None:
        self.table = read_rows(path)
        self.positive_class = settings.positive_class
        self.id_column = known.id_column(_without_probabilities(self.table), settings.id_column)
        headings = (
            [settings.fold_column, *_FOLD_HEADINGS] if settings.fold_column else _FOLD_HEADINGS
        )
        fold = next(filter(None, map(self.table.find, headings)), None)
        is_class = fold and any(re.search(r"[.,]", cell) for cell in self.table.text(fold, 20))
        folds = np.array(self.table.text(fold)) if fold and not is_class else None
        test_path = _test_file(path)
        self.test = read_rows(test_path) if test_path else None
        test_ids = None
        if self.test:
            test_ids = np.array(
                self.test.text(self.test.find(self.id_column) or _id_by_looks(self.test))
            )
        self.member = Member(
            path, None, np.array(self.table.text(self.id_column)), folds, None, test_ids
        )

    def probabilities(self, schema: Schema, test: bool) -> np.ndarray:
        return _read_probabilities(
            self.test if test and self.test else self.table, schema, self.positive_class
        )


def read_predictions(settings: EnsembleSettings) -> Predictions:
    runs = {path: _RunSource(path) for path in settings.members if is_run(path)}
    models = [source.model for source in runs.values()]
    labels = read_rows(settings.labels) if settings.labels else None
    if models:
        everything = Rows.load(models[0].run)
        known = IdIndex(everything.ids.tolist())
        _check_labels(everything, models, labels, settings)
    else:
        labels = labels or read_rows(settings.required("labels"))
        known = IdIndex(labels.text(labels.find(settings.id_column) or _id_by_looks(labels)))
    sources = [runs.get(path) or _TableSource(path, settings, known) for path in settings.members]
    members = align(
        [source.member for source in sources], needs_tests=bool(settings.sample_submission)
    )

    if models:
        schema = models[0].schema
        scored = everything.ids.argsort()[
            np.searchsorted(np.sort(everything.ids), members.ids.astype(str))
        ]
    else:
        assert labels
        schema, truth = _labels_for(members.ids.tolist(), labels, settings)
        scored = np.arange(len(truth))
        everything = Rows(members.ids, truth, scored, scored)
    everything = _with_split(everything, members, settings)

    def stacked(orders: list[np.ndarray], test: bool) -> np.ndarray:
        parts = [
            source.probabilities(schema, test)[order]
            for source, order in zip(sources, orders, strict=False)
        ]
        return np.array(parts, np.float32)

    return Predictions(
        members,
        [source.model for source in sources],
        schema,
        everything,
        everything[scored],
        stacked(members.orders, test=False),
        stacked(members.test_orders, test=True),
    )


def _with_split(everything: Rows, members: Members, settings: EnsembleSettings) -> Rows:
    """The members' folds, which the flags must agree with; or, if the members state none, the flags'."""
    ids = everything.ids.tolist()
    if members.folds is None:
        split = splits.split_rows(
            ids, everything.truth, settings, settings.labels, settings.id_column
        )
        if (split.folds == splits.NEVER_HELD_OUT).any():
            raise InputError(
                "The members have predicted rows that the given folds never hold out. Remove those rows."
            )
        return replace(everything, folds=split.folds, groups=split.groups)

    folds = everything.folds if members.runs else members.folds
    if "folds" in settings.given() and settings.folds != folds.max() + 1:
        raise InputError(
            f"--folds={settings.folds}: the members were trained with {folds.max() + 1}."
        )
    given = splits.read_given(
        ids, _without_members_column(settings), settings.labels, settings.id_column
    )
    if given.split and not same_partition(given.split.folds, folds):
        raise InputError(
            "The members were trained on other folds than --fold_column or --folds_from gives."
        )
    if parted := everything.ids[splits.in_several_folds(given.groups, folds)].tolist():
        raise InputError(
            "The members' folds part these rows from others of their group, so their predictions have seen them. "
            f"Train the members with these groups:{listing(parted)}"
        )
    return replace(
        everything,
        folds=folds,
        groups=link(len(ids), everything.groups.tolist(), given.groups.tolist()),
    )


def _without_members_column(settings: EnsembleSettings) -> EnsembleSettings:
    """`--fold_column` may name a column that only the members' tables have."""
    paths = list(filter(None, (settings.groups, settings.labels)))
    tables = [path for path in settings.members if not is_run(path)]
    if (
        settings.fold_column
        and _any_has(tables, settings.fold_column)
        and not _any_has(paths, settings.fold_column)
    ):
        return replace(settings, fold_column="")
    return settings


def _any_has(paths: list[Path], column: str) -> bool:
    return any(read_rows(path).find(column) for path in paths)


def _labels_for(
    ids: list[str], table: Table, settings: EnsembleSettings
) -> tuple[Schema, np.ndarray]:
    index = IdIndex(ids)
    column = index.id_column(table, settings.id_column)
    schema, truth = read_labels(
        table, column, settings, (settings.group_column, settings.fold_column)
    )
    return schema, truth[index.rows_in(table, column)]


def _check_labels(
    everything: Rows, models: list[Model], labels: Table | None, settings: EnsembleSettings
) -> None:
    """Refuse runs, or a label file, that disagree with the first run about the truth."""
    ids = everything.ids.tolist()
    leader = models[0].run.path
    schema = models[0].schema
    claims = {labels.path: _labels_for(ids, labels, settings)} if labels else {}
    index = IdIndex(ids)
    for model in models[1:]:
        rows = Rows.load(model.run)
        order = index.order_of(rows.ids.tolist(), str(model.run.path), str(leader))
        claims[model.run.path] = (model.schema, rows.truth[order])
    for source, (theirs, truth) in claims.items():
        if odd := sorted(set(theirs.classes) ^ set(schema.classes)):
            raise InputError(
                f"{source} and {leader} have different classes. Only one has:{listing(odd)}"
            )
        differs = (
            truth[:, [theirs.classes.index(name) for name in schema.classes]] != everything.truth
        ).any(1)
        if differs.any() or theirs.multilabel != schema.multilabel:
            raise InputError(
                f"{source} and {leader} have different labels.{listing(everything.ids[differs].tolist())}"
            )


def _without_probabilities(table: Table) -> Table:
    names = [
        name
        for name in table.frame.columns
        if not all(map(_FRACTION.fullmatch, table.text(name, 200)))
    ]
    return table.only(names or table.frame.columns)


def _id_by_looks(table: Table) -> str:
    """The ids of a table that has nothing to be matched with."""
    candidates = _without_probabilities(table)

    def merit(name: str) -> tuple[bool, ...]:
        cells = table.text(name, 200)
        counts_rows = cells == [str(row) for row in range(len(cells))]
        is_index = counts_rows and (
            name not in table.names or name.casefold() in ("index", "idx", "level_0")
        )
        return (
            len(set(cells)) > 0.9 * len(cells),
            without_suffix(cells[0]) != cells[0],
            not is_index,
        )

    return max(candidates.frame.columns, key=merit)


def _read_probabilities(table: Table, schema: Schema, positive_class: str) -> np.ndarray:
    columns = [table.find(name) for name in schema.classes]
    if not all(columns) and len(columns) == 2 and not schema.multilabel:
        return _read_one_score(table, schema, positive_class)
    if missing := [
        name for name, column in zip(schema.classes, columns, strict=True) if column is None
    ]:
        raise InputError(
            f"{table.path} needs a column of probabilities for each class. It lacks:{listing(missing)}"
        )
    values = np.column_stack([_probability_column(table, name) for name in schema.classes])
    return values if schema.multilabel else values / np.maximum(values.sum(1, keepdims=True), 1e-30)


def _read_one_score(table: Table, schema: Schema, positive_class: str) -> np.ndarray:
    """Of two classes, a table may give the probability of one."""
    fractional = [name for name in table.names if not set(table.text(name)) <= {"0", "1"}]
    scores = [name for name in fractional if all(map(_FRACTION.fullmatch, table.text(name)))]
    if len(scores) != 1:
        raise InputError(
            f"{table.path} needs one column of probabilities, or one for each of {schema.classes}."
        )
    positive = binary.positive_class(schema.classes, positive_class, scores[0])
    if positive is None:
        raise binary.ask_positive_class(f"The column {scores[0]!r} of {table.path}", schema.classes)
    values = _probability_column(table, scores[0])
    return np.column_stack([1 - values, values] if positive else [values, 1 - values])


def _probability_column(table: Table, name: str) -> np.ndarray:
    values = table.numbers(name)
    for row in np.flatnonzero(~((values >= 0) & (values <= 1 + 1e-6)))[:1]:
        raise InputError(f"{table.where(row)}: {values[row]} under {name!r} is not a probability.")
    return np.minimum(values, 1).astype(np.float32)


def _test_file(path: Path) -> Path | None:
    """`a_test.csv` beside `a.csv` or `a_oof.csv`; `test_a.csv` beside `oof_a.csv`."""
    stem = uncompressed(path).stem
    stems = (
        re.sub(r"(?<![a-z])oof(?![a-z])", "test", stem, flags=re.IGNORECASE),
        f"{stem}_test",
        f"{stem}.test",
    )
    candidates = (path.with_name(other + path.name.removeprefix(stem)) for other in stems)
    return next((test for test in candidates if test != path and test.exists()), None)


def lack_of_codes(predictions: Predictions) -> str | None:
    """Why the code-vector methods cannot be used, if they cannot."""
    for name, model in zip(predictions.members.names, predictions.models, strict=True):
        if not (model and model.has_codes):
            return f"{name} has no code vectors. Only trained runs keep them, within --code_limit."
    return None


def read_codes(predictions: Predictions, fold: int) -> list[np.ndarray]:
    """Each member's code vectors of all rows, from its model of that fold."""
    index = IdIndex(predictions.everything.ids.tolist())
    parts = []
    for run in predictions.members.runs:
        order = index.order_of(Rows.load(run).ids.tolist(), "", "")
        parts.append(files.read_arrays(run.fold_path(fold) / "codes.npz")["codes"][order])
    return parts


def read_test_codes(predictions: Predictions, folds: list[int]) -> np.ndarray:
    """`(folds, test rows, features)`, the members side by side."""
    parts = []
    for model, order in zip(predictions.models, predictions.members.test_orders, strict=True):
        assert model
        codes = files.read_arrays(model.run.path / "test_codes.npz")["codes"]
        parts.append(codes[list(map(model.folds.index, folds))][:, order])
    return np.concatenate(parts, 2, dtype=np.float32)
