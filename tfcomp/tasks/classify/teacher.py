"""Distilling: a small network learns from a finished run's answers, as well as from the labels.

The student of a fold learns only from the teacher's networks of that fold. The teacher's other
networks have learnt that fold's labels, and would pass them on.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tfcomp.core import files
from tfcomp.core.errors import InputError
from tfcomp.images.decode import ImageFile
from tfcomp.inputs.schema import Schema
from tfcomp.runs.run import Run
from tfcomp.scoring import resampling
from tfcomp.scoring.custom import CustomMetric
from tfcomp.tasks.classify.model import ClassModel
from tfcomp.tasks.classify.settings import AnswerSettings, ClassifySettings, ShardSettings
from tfcomp.workflow.results import Result

_TEACHER_SHARE = 0.7  # of what the student learns on a labelled row; the rest is the label
_INHERITED = (ShardSettings.names() | AnswerSettings.names()) - {"image_size"}


class Teacher:
    def __init__(self, path: Path) -> None:
        run = Run.open(path)
        if run.identity["task"] != "classify":
            raise InputError(f"--teacher={path}: only runs that classify images can be distilled.")
        self.model = ClassModel(run)
        if any(self.model.needed_columns()):
            raise InputError(f"--teacher={path} reads columns or pools images. A student cannot.")
        if any(one.served_folds != one.folds for one in self.model.trained_models()):
            raise InputError(f"--teacher={path} is, or holds, a student. Distil its own teacher.")

    def fingerprint(self) -> str:
        return files.digest_files(self.model.run.path / "oof.parquet")

    def student_flags(self, flags: ClassifySettings) -> ClassifySettings:
        """The teacher's input, folds and metric, for one backbone that keeps no code vectors."""
        model = self.model
        flags.refuse(["fold_column"], "does not go with --teacher, whose folds the student takes")
        flags.refuse(["features", "image_columns"], "does not go with --teacher")
        if flags.metric == "auto":
            if isinstance(model.metric, CustomMetric):  # opening a run must not run its code
                raise InputError(f"To run the teacher's metric, pass --metric={model.metric.name}.")
            flags = replace(flags, metric=model.metric.name)
        flags = flags.keeping(next(model.trained_models()).run.flags, _INHERITED)
        flags = flags.keeping({"second_backbone": "none"}, ["second_backbone"])
        return replace(flags, folds_from=model.run.path, code_limit=0)

    def for_folds(self, flags: ClassifySettings) -> ClassifySettings:
        """Once the flags have their number of folds: only those that the teacher has trained."""
        if set(flags.only_folds) - set(self.model.folds):
            raise InputError(f"--only_folds: the teacher has the folds {self.model.folds}.")
        if len(self.model.folds) == flags.folds:
            return flags
        return replace(flags, only_folds=flags.only_folds or tuple(self.model.folds))

    def check(self, schema: Schema) -> None:
        own = self.model.schema
        if own.kind != schema.kind or sorted(own.classes) != sorted(schema.classes):
            raise InputError(
                f"--teacher={self.model.run.path} has other classes than these labels."
            )

    def answers(
        self, images: Sequence[ImageFile], schema: Schema, precision: str
    ) -> dict[int, np.ndarray]:
        """`(images, classes)` by fold, as the student's outputs are."""
        model = self.model
        order = [model.schema.classes.index(name) for name in schema.classes]
        parts: dict[int, list[np.ndarray]] = {fold: [] for fold in model.folds}
        for outputs in model.run_networks(images, precision):
            for fold, own in parts.items():
                probabilities = model.probabilities(model.of_images(outputs, fold=fold), {})
                own.append(schema.to_outputs(model.schema.to_units(probabilities)[:, order]))
        return {fold: np.concatenate(own, dtype=np.float32) for fold, own in parts.items()}

    def beside(self, result: Result) -> Result:
        """The student's result, with the teacher's score on the same rows."""
        if result.metric.name != self.model.metric.name:
            return result
        (ids, _, _), scores = self.model.run.read_frame("scores.parquet", keys=3)
        score_of = dict(zip(ids, scores[:, 0], strict=True))
        if not score_of.keys() >= set(result.ids):  # it was an ensemble of some of the rows
            return result
        theirs = np.array([score_of[name] for name in result.ids])
        (interval,) = resampling.interval((result.scores - theirs)[:, None], result.groups)
        teacher = {"oof": float(theirs.mean()), "difference": interval.tolist()}
        return replace(result, details={**result.details, "teacher": teacher})


def lesson(truth: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """What the student learns. `answers` may go on past the labelled rows."""
    labels = answers.copy()
    labels[: len(truth)] = np.where(np.isnan(truth), labels[: len(truth)], truth)
    return _TEACHER_SHARE * answers + (1 - _TEACHER_SHARE) * labels
