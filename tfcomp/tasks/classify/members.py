"""What the members of an ensemble hold: labels, folds, probabilities and code vectors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tfcomp.core import files
from tfcomp.core.errors import InputError, listing
from tfcomp.inputs.ids import IdIndex
from tfcomp.inputs.reader import read_rows
from tfcomp.inputs.schema import Schema
from tfcomp.inputs.table import Table
from tfcomp.runs.run import Run
from tfcomp.scoring import splits
from tfcomp.scoring.folds import as_strata, link
from tfcomp.tasks.classify.data import read_labels_for
from tfcomp.tasks.classify.model import ClassModel, Rows
from tfcomp.tasks.classify.outside_tables import TableSource, guess_id_column
from tfcomp.tasks.classify.settings import ClassifyEnsembleSettings
from tfcomp.workflow.members import Member, Members, align, is_run, same_partition


@dataclass(frozen=True)
class MemberData:
    """The members' predictions, with the rows and the classes in one order."""

    members: Members
    models: list[ClassModel]  # of the members that are runs
    schema: Schema
    all_rows: Rows  # with those of folds that were not trained
    rows: Rows
    probabilities: np.ndarray  # (members, rows, classes)
    test_probabilities: np.ndarray  # (members, test rows, classes)

    def without_codes(self) -> list[str]:
        """The names of the members that keep no code vectors, or read more than those hold."""
        have_codes = {model.run for model in self.models if model.has_codes and not model.columns}
        named = zip(self.members.names, self.members.members, strict=True)
        return [name for name, member in named if member.run not in have_codes]

    def codes(self, fold: int) -> list[np.ndarray]:
        """Each member's code vectors of all rows, from its model of that fold."""
        index = IdIndex(self.all_rows.ids.tolist())
        parts = []
        for run in self.members.runs:
            order = index.order_of(Rows.load(run).ids.tolist(), str(run.path), "the ensemble")
            parts.append(files.read_arrays(run.fold_path(fold) / "codes.npz")["codes"][order])
        return parts

    def test_codes(self, folds: Sequence[int]) -> np.ndarray:
        """`(folds, test rows, features)`, with the members side by side."""
        parts = []
        for model, order in zip(self.models, self.members.test_orders, strict=True):
            codes = files.read_arrays(model.run.path / "test_codes.npz")["codes"]
            parts.append(codes[[model.folds.index(fold) for fold in folds]][:, order])
        return np.concatenate(parts, axis=2, dtype=np.float32)


class _RunSource:
    def __init__(self, path: Path) -> None:
        self.model = ClassModel(Run.open(path))
        self.member = Member.of(self.model)

    def probabilities(self, schema: Schema, test: bool) -> np.ndarray:
        """`(rows, classes)`, in the order of the schema's classes."""
        if test:
            _, values = self.model.run.read_frame("test.parquet", keys=1)
        else:
            _, values = self.model.run.read_frame("oof.parquet", keys=2)
        columns = [self.model.schema.classes.index(name) for name in schema.classes]
        return schema.to_outputs(values[:, columns])


def read_members(flags: ClassifyEnsembleSettings) -> MemberData:
    """The labels are those of the first run or, if all members are tables, of `--labels`."""
    runs = {path: _RunSource(path) for path in flags.members if is_run(path)}
    models = [source.model for source in runs.values()]
    if models:
        schema = models[0].schema
        all_rows = Rows.load(models[0].run)
        _check_labels(all_rows, models, flags)
        known = IdIndex(all_rows.ids.tolist())
    else:
        labels = read_rows(flags.required("labels"))
        known = IdIndex(labels.text(labels.find(flags.id_column) or guess_id_column(labels)))

    sources = [
        runs.get(path)
        or TableSource(path, known, flags.id_column, flags.fold_column, flags.positive_class)
        for path in flags.members
    ]
    needs_tests = bool(flags.sample_submission)
    members = align([source.member for source in sources], needs_tests)

    if models:
        by_id = all_rows.ids.argsort()
        predicted = by_id[np.searchsorted(all_rows.ids[by_id], members.ids.astype(str))]
    else:
        schema, truth = _labels_for(members.ids.tolist(), labels, flags)
        predicted = np.arange(len(truth))
        all_rows = Rows(members.ids, truth, folds=predicted, groups=predicted)  # not yet split
    all_rows = _with_split(all_rows, members, flags)

    def stacked(orders: list[np.ndarray], test: bool) -> np.ndarray:
        pairs = zip(sources, orders, strict=False)  # there may be no test rows
        parts = [source.probabilities(schema, test)[order] for source, order in pairs]
        return np.array(parts, np.float32)

    return MemberData(
        members=members,
        models=models,
        schema=schema,
        all_rows=all_rows,
        rows=all_rows[predicted],
        probabilities=stacked(members.orders, test=False),
        test_probabilities=stacked(members.test_orders, test=True),
    )


def _with_split(rows: Rows, members: Members, flags: ClassifyEnsembleSettings) -> Rows:
    """The rows with the members' folds or, if they state none, with those of the fold flags."""
    ids = rows.ids.tolist()
    if members.folds is None:
        split = splits.split_rows(ids, as_strata(rows.truth), flags, flags.labels, flags.id_column)
        if (split.folds == splits.NEVER_HELD_OUT).any():
            raise InputError(
                "The members have predicted rows that the given folds never hold out. "
                "Remove those rows."
            )
        return replace(rows, folds=split.folds, groups=split.groups)

    folds = rows.folds if members.runs else members.folds
    count = folds.max() + 1
    if "folds" in flags.given() and flags.folds != count:
        raise InputError(f"--folds={flags.folds}: the members were trained with {count}.")
    if flags.fold_column and _only_members_have(flags.fold_column, flags):
        flags = replace(flags, fold_column="")  # it has been read with their predictions
    given = splits.read_given(ids, flags, flags.labels, flags.id_column)
    if given.split and not same_partition(given.split.folds, folds):
        raise InputError(
            "The members were trained on other folds than --fold_column or --folds_from gives."
        )
    if separated := rows.ids[splits.in_several_folds(given.groups, folds)].tolist():
        raise InputError(
            "The members' folds separate these rows from others of their group, which flatters "
            f"their predictions. Train the members with these groups:{listing(separated)}"
        )
    groups = link(len(ids), rows.groups.tolist(), given.groups.tolist())
    return replace(rows, folds=folds, groups=groups)


def _only_members_have(column: str, flags: ClassifyEnsembleSettings) -> bool:
    tables = [path for path in flags.members if not is_run(path)]
    others = [path for path in (flags.groups, flags.labels) if path]
    in_members = any(read_rows(path).find(column) for path in tables)
    return in_members and not any(read_rows(path).find(column) for path in others)


def _labels_for(
    ids: list[str], table: Table, flags: ClassifyEnsembleSettings
) -> tuple[Schema, np.ndarray]:
    index = IdIndex(ids)
    column = index.id_column(table, flags.id_column)
    reserved = (flags.group_column, flags.fold_column)
    schema, truth = read_labels_for(flags.metric, table, column, flags, reserved)
    return schema, truth[index.rows_in(table, column)]


def _check_labels(rows: Rows, models: list[ClassModel], flags: ClassifyEnsembleSettings) -> None:
    """Refuse runs, or a label file, that disagree with the first run, whose `rows` these are."""
    ids = rows.ids.tolist()
    first = models[0].run.path
    schema = models[0].schema
    others = {}
    if flags.labels:
        problem = "regression" if schema.scale and flags.problem == "auto" else flags.problem
        table = read_rows(flags.labels)
        others[flags.labels] = _labels_for(ids, table, replace(flags, problem=problem))
    index = IdIndex(ids)
    for model in models[1:]:
        their_rows = Rows.load(model.run)
        order = index.order_of(their_rows.ids.tolist(), str(model.run.path), str(first))
        others[model.run.path] = (model.schema, their_rows.truth[order])

    for path, (their_schema, their_truth) in others.items():
        if unshared := sorted(set(their_schema.classes) ^ set(schema.classes)):
            raise InputError(
                f"{path} and {first} have different classes. Only one has:{listing(unshared)}"
            )
        columns = [their_schema.classes.index(name) for name in schema.classes]
        ours = schema.to_units(rows.truth)
        theirs = their_schema.to_units(their_truth)[:, columns]
        same = ours == theirs
        if ours.dtype != bool:  # numbers are rounded, each run's on its own scale
            same = np.isclose(ours, theirs, atol=1e-5 * np.nanstd(ours, 0), equal_nan=True)
        differing = rows.ids[~same.all(1)].tolist()
        if differing or their_schema.kind != schema.kind:
            raise InputError(f"{path} and {first} have different labels.{listing(differing)}")
