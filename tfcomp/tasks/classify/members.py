"""The members of an ensemble, brought onto the same rows, classes and folds."""

import logging
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tfcomp.core import files
from tfcomp.core.errors import InputError, listing
from tfcomp.core.folds import link, make_folds, read_groups
from tfcomp.core.run import Run, member_names
from tfcomp.core.settings import EnsembleSettings
from tfcomp.inputs.ids import IdIndex
from tfcomp.inputs.labels import Schema, read_labels
from tfcomp.inputs.reader import read_rows
from tfcomp.inputs.table import Table
from tfcomp.tasks.classify.model import Model, Rows

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Predictions:
    """As they were read, but with the classes in the ensemble's order."""

    source: Path
    ids: list[str]
    probabilities: np.ndarray
    folds: np.ndarray | None = None


@dataclass(frozen=True)
class Members:
    names: list[str]
    models: list[Model | None]  # None for a CSV
    schema: Schema
    everything: Rows
    scored: np.ndarray  # the positions in `everything` that have out-of-fold predictions
    probabilities: np.ndarray  # (members, scored rows, classes)
    test_ids: list[str]  # empty unless every member has test predictions
    test_orders: list[np.ndarray]  # where each test id is in each member's own test rows
    test_probabilities: np.ndarray  # (members, test rows, classes)


def read_members(settings: EnsembleSettings) -> Members:
    paths, names = settings.members, member_names(settings.members)
    models = [Model(Run.open(path)) if path.is_dir() else None for path in paths]
    if runs := [model for model in models if model]:
        leader, schema, everything = runs[0].run.path, runs[0].schema, Rows.load(runs[0].run)
        scored = np.flatnonzero(np.isin(everything.folds, runs[0].folds))
        _check_labels(settings, everything, schema, runs)
    else:
        leader, (schema, everything) = paths[0], _rows_from_labels(settings)
        scored = np.arange(len(everything.ids))

    index = IdIndex(everything.ids[scored].tolist())
    folds, folds_from = (everything.folds[scored], leader) if runs else (None, None)
    probabilities = np.empty((len(paths), len(scored), len(schema.classes)), np.float32)
    for number, (path, model) in enumerate(zip(paths, models, strict=True)):
        member = _from_run(model, "oof.parquet", schema) if model else _from_csv(path, schema)
        order = index.order_of(member.ids, str(path), str(leader))
        probabilities[number] = member.probabilities[order]
        if member.folds is not None:
            if folds is None:
                folds, folds_from = np.unique(member.folds[order], return_inverse=True)[1], path
            # A run's code vectors go by the fold's number; another tool may number its folds as it likes.
            theirs = member.folds[order]
            pairs = len(set(zip(folds.tolist(), theirs.tolist(), strict=True)))
            if (model and (theirs != folds).any()) or not pairs == len(set(folds)) == len(set(theirs)):
                raise InputError(
                    f"{path} and {folds_from} have different folds, so one has trained on rows that would score the "
                    "ensemble. Train all members with the same --seed, --folds and --groups."
                )
    if not runs and folds is not None:
        everything = replace(everything, folds=folds)
    return Members(names, models, schema, everything, scored, probabilities, *_read_tests(paths, models, schema))


def _labels_for(ids: list[str], settings: EnsembleSettings) -> tuple[Schema, np.ndarray]:
    table, index = read_rows(settings.required("labels")), IdIndex(ids)
    column = index.id_column(table, settings.id_column)
    schema, truth = read_labels(table, column, settings, (settings.group_column, settings.fold_column))
    return schema, truth[index.rows_in(table, column)]


def _rows_from_labels(settings: EnsembleSettings) -> tuple[Schema, Rows]:
    table = read_rows(settings.members[0])
    ids = sorted(set(table.text(_id_column(table))))
    schema, truth = _labels_for(ids, settings)
    groups = link(len(ids), read_groups(settings.groups, ids) if settings.groups else [])
    return schema, Rows(np.array(ids), truth, make_folds(ids, truth, settings.folds, settings.seed, groups), groups)


def _check_labels(settings: EnsembleSettings, everything: Rows, schema: Schema, runs: list[Model]) -> None:
    """Refuse runs, or a label file, that disagree with the first run about the truth."""
    ids, leader = everything.ids.tolist(), runs[0].run.path
    claims = {settings.labels: _labels_for(ids, settings)} if settings.labels else {}
    index = IdIndex(ids)
    for model in runs[1:]:
        rows = Rows.load(model.run)
        claims[model.run.path] = (
            model.schema,
            rows.truth[index.order_of(rows.ids.tolist(), str(model.run.path), str(leader))],
        )
    for source, (theirs, truth) in claims.items():
        if odd := sorted(set(theirs.classes) ^ set(schema.classes)):
            raise InputError(f"{source} and {leader} have different classes. Only one has:{listing(odd)}")
        differs = (truth[:, [theirs.classes.index(name) for name in schema.classes]] != everything.truth).any(1)
        if differs.any() or theirs.multilabel != schema.multilabel:
            raise InputError(f"{source} and {leader} have different labels.{listing(everything.ids[differs].tolist())}")


def _from_run(model: Model, name: str, schema: Schema) -> Predictions:
    (ids, *folds), values = model.run.read_frame(name, keys=2 if name == "oof.parquet" else 1)
    order = [model.schema.classes.index(name) for name in schema.classes]
    return Predictions(model.run.path / name, ids.tolist(), values[:, order], *folds)


def _id_column(table: Table) -> str:
    """The first column of distinct values that are not fractions, with a heading if possible."""

    def merit(column: str) -> tuple[bool, bool, bool]:
        cells = table.text(column, 200)
        fractions = all(re.fullmatch(r"[01]?([.,]\d*)?|[\d.,]+e-\d+", cell, re.IGNORECASE) for cell in cells)
        return not fractions, len(set(cells)) > 0.9 * len(cells), column in table.names

    return max(table.frame.columns, key=merit)


def _from_csv(path: Path, schema: Schema) -> Predictions:
    table = read_rows(path)
    columns = [table.find(name) for name in schema.classes]
    if missing := [name for name, column in zip(schema.classes, columns, strict=True) if column is None]:
        raise InputError(f"{path} needs a column of probabilities for each class. It lacks:{listing(missing)}")
    values = np.column_stack([table.numbers(column) for column in columns if column is not None])
    for row, column in np.argwhere(~((values >= 0) & (values <= 1 + 1e-6)))[:1]:
        raise InputError(
            f"{table.where(row)}: {values[row, column]} under {schema.classes[column]!r} is not a probability."
        )
    values = np.minimum(values, 1).astype(np.float32)
    if not schema.multilabel:
        values /= np.maximum(values.sum(1, keepdims=True), 1e-30)
    fold = next((c for c in map(table.find, ("fold", "kfold")) if c is not None and c not in columns), None)
    return Predictions(
        path, table.text(_id_column(table)), values, None if fold is None else np.array(table.text(fold))
    )


def _test_file(path: Path) -> Path | None:
    """`a_test.csv` beside `a.csv` or `a_oof.csv`; `test_a.csv` beside `oof_a.csv`."""
    stems = (
        re.sub(r"(?<![a-z])oof(?![a-z])", "test", path.stem, flags=re.IGNORECASE),
        f"{path.stem}_test",
        f"{path.stem}.test",
    )
    return next((test for stem in stems if (test := path.with_stem(stem)) != path and test.is_file()), None)


def _read_tests(
    paths: tuple[Path, ...], models: list[Model | None], schema: Schema
) -> tuple[list[str], list[np.ndarray], np.ndarray]:
    tests, lacking = [], []
    for path, model in zip(paths, models, strict=True):
        if model and (path / "test.parquet").exists():
            tests.append(_from_run(model, "test.parquet", schema))
        elif not model and (test := _test_file(path)):
            tests.append(_from_csv(test, schema))
        else:
            lacking.append(path)
    if lacking:
        if tests:
            log.warning(
                "There will be no submission, since these members have no test predictions:%s", listing(lacking)
            )
        return [], [], np.empty(0)
    index = IdIndex(list(dict.fromkeys(tests[0].ids)))
    orders = [index.order_of(test.ids, str(test.source), str(tests[0].source)) for test in tests]
    return (
        tests[0].ids,
        orders,
        np.stack([test.probabilities[order] for test, order in zip(tests, orders, strict=True)]),
    )


def lack_of_codes(members: Members) -> str | None:
    """Why the code-vector methods cannot be used, if they cannot."""
    for name, model in zip(members.names, members.models, strict=True):
        if not (model and model.has_codes):
            return f"{name} has no code vectors. Only trained runs keep them, within --code_limit."
    return None


def read_codes(members: Members, fold: int) -> list[np.ndarray]:
    """Each member's code vectors of all rows, from its model of that fold."""
    index = IdIndex(members.everything.ids.tolist())
    return [
        files.read_arrays(model.run.fold_path(fold) / "codes.npz")["codes"][
            index.order_of(Rows.load(model.run).ids.tolist(), "", "")
        ]
        for model in members.models
        if model
    ]


def read_test_codes(members: Members) -> np.ndarray:
    """`(folds, test rows, features)`, the members side by side."""
    stored = [files.read_arrays(model.run.path / "test_codes.npz")["codes"] for model in members.models if model]
    return np.concatenate(
        [codes[:, order] for codes, order in zip(stored, members.test_orders, strict=True)], 2, dtype=np.float32
    )
