"""A classification run as a model: networks or members, then a combiner, then a decision.

Methods that take `xp` compute with NumPy or, for an export, with `keras.ops`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tfcomp import nets
from tfcomp.core import files
from tfcomp.core.arrays import Array, largest_column
from tfcomp.core.errors import InputError
from tfcomp.core.progress import progress
from tfcomp.core.settings import ExportSettings
from tfcomp.images.decode import ImageFile
from tfcomp.images.originals import bands_of
from tfcomp.inputs.schema import Schema
from tfcomp.nets import hardware
from tfcomp.runs.run import Run
from tfcomp.scoring.catalogue import metric_for
from tfcomp.tasks.classify import submission
from tfcomp.tasks.classify.columns import Columns, RowInputs
from tfcomp.tasks.classify.new_rows import RowSource
from tfcomp.tasks.classify.prediction import (
    ClassPrediction,
    ImagesToPredict,
    read_images_to_predict,
)
from tfcomp.tasks.classify.settings import ClassifyPredictSettings
from tfcomp.workflow.model import Model

if TYPE_CHECKING:  # scikit-learn is slow to load, and bad input is answered without it
    from tfcomp.blend.base import Combiner, Decision
    from tfcomp.blend.code_vectors import CodeClassifier
    from tfcomp.blend.columns import ColumnStack
    from tfcomp.tasks.classify.predictor import Predictor

_BATCHES_AT_ONCE = 8  # for each device, that are decoded together
_FLOAT16_MAX = 65504


class Outputs(NamedTuple):
    """What a trained run's networks say about some images."""

    by_view: Array  # (images, views, branches, classes): probabilities, the mean over the folds
    by_fold: Array  # (images, folds, branches, classes): the mean over the views
    codes: Array  # (images, folds, width): the mean over the views


def compact(codes: np.ndarray) -> np.ndarray:
    """Code vectors as they are stored."""
    return np.clip(codes, -_FLOAT16_MAX, _FLOAT16_MAX).astype(np.float16)


@dataclass(frozen=True)
class Rows:
    """Labelled rows. A run stores all of its own, whether or not their fold was trained."""

    ids: np.ndarray
    truth: np.ndarray  # (rows, classes), as from `read_labels`
    folds: np.ndarray
    groups: np.ndarray  # one number for rows that belong together

    def __getitem__(self, rows: np.ndarray) -> Rows:
        return Rows(self.ids[rows], self.truth[rows], self.folds[rows], self.groups[rows])

    def labels(self, multilabel: bool) -> np.ndarray:
        """The truth as the estimators in `blend` take it."""
        return self.truth if multilabel else self.truth.argmax(1)

    def save(self, run: Run) -> None:
        files.write_arrays(run.path / "rows.npz", vars(self))

    @classmethod
    def load(cls, run: Run) -> Rows:
        return cls(**files.read_arrays(run.path / "rows.npz"))


class ClassModel(Model[ClassifyPredictSettings]):
    training_only = ("*codes.npz", "*_views.npz")

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.schema = Schema.from_json(self.description["schema"])
        self.metric = metric_for(self.description["metric"], self.schema)
        self.columns = Columns.from_json(self.description.get("columns", {}))
        self._predictors: dict[str, Predictor] = {}  # by precision

    @property
    def image_size(self) -> tuple[int, int]:
        height, width = self.description["size"]
        return height, width

    @property
    def views(self) -> int:
        return self.description["views"]

    @property
    def served_folds(self) -> list[int]:
        """Those whose networks predict new images. A distilled run serves only one."""
        return self.description.get("served_folds", self.folds)

    @property
    def has_codes(self) -> bool:
        if self.columns.image_columns:  # they are of images, and not of this run's rows
            return False
        return all((self.run.fold_path(fold) / "codes.npz").exists() for fold in self.folds)

    @cached_property
    def combiner(self) -> Combiner:
        """Of a trained run's branches, or of an ensemble's members."""
        from tfcomp.blend.base import Combiner

        return Combiner.load(self.run.path / "combiner.npz")

    @cached_property
    def column_stack(self) -> ColumnStack:
        from tfcomp.blend.columns import ColumnStack

        return ColumnStack.load(self.run.path / "columns.npz")

    @cached_property
    def code_classifiers(self) -> list[CodeClassifier]:
        """What an ensemble on code vectors has in place of a combiner: one for each fold."""
        from tfcomp.blend.code_vectors import CodeClassifier

        folders = map(self.run.fold_path, self.folds)
        return [CodeClassifier.load(folder / "combiner.npz") for folder in folders]

    @cached_property
    def decision(self) -> Decision | None:
        from tfcomp.blend.base import Decision

        is_tuned = self.schema.kind == "tags" or self.metric.decision not in ("usual", "none")
        return Decision.load(self.run.path / "decision.npz") if is_tuned else None

    def predict(self, settings: ClassifyPredictSettings) -> ClassPrediction:
        schema = submission.with_answers(self.schema, settings.answers, settings.positive_class)
        bands = bands_of(next(self.trained_models()).run)
        folder = settings.required("images")
        rows = RowSource("rows", settings.rows, self.needed_columns())
        new = read_images_to_predict(
            folder, schema, self.metric, bands, settings.sample_submission, settings.id_column, rows
        )
        slices = self.run_networks(new.images, hardware.detect(settings.precision).precision)
        probabilities = self.of_rows([self.of_images(outputs) for outputs in slices], new)
        values = self.schema.to_units(probabilities)
        return ClassPrediction(values, self.choose(probabilities), self.schema, new.layout)

    def needed_columns(self) -> list[Columns]:
        """Of each trained model. All get the same images, so they must agree on what a row is."""
        needs = [model.columns for model in self.trained_models()]
        if len({(one.key, *one.image_columns) if one.image_columns else () for one in needs}) > 1:
            raise InputError(
                f"The members of {self.run.path} differ in --image_columns or --id_column, so it "
                "cannot take new data. Predict with each, or train them with the same."
            )
        return needs

    def run_networks(
        self, images: Sequence[ImageFile], precision: str
    ) -> Iterator[dict[ClassModel, Outputs]]:
        """Each trained model's outputs, for one slice of the images after another."""
        predictors = {model: model._predictor(precision) for model in self.trained_models()}
        batch_size = min(predictor.batch_size for predictor in predictors.values())
        step = _BATCHES_AT_ONCE * len(hardware.devices()) * batch_size
        with progress("Predicting", len(images)) as bar:
            for start in range(0, len(images), step):
                paths = [image.path for image in images[start : start + step]]
                yield {model: predictor(paths) for model, predictor in predictors.items()}
                bar.update(len(paths))

    def _predictor(self, precision: str) -> Predictor:
        """Loaded once, onto every device."""
        nets.start()
        from tfcomp.tasks.classify.predictor import Predictor

        if precision not in self._predictors:
            with hardware.strategy().scope():
                self._predictors[precision] = Predictor(self, precision)
        return self._predictors[precision]

    def of_images(
        self, outputs: Mapping[ClassModel, Outputs], xp: ModuleType = np, fold: int | None = None
    ) -> dict[ClassModel, Array]:
        """Probabilities from each image alone, by each model that reads the networks' outputs.

        They come from the networks of all folds, or of one `fold`.
        """
        if not self.is_ensemble:
            if fold is None:
                branches = xp.mean(outputs[self].by_view, axis=1)
            else:
                branches = outputs[self].by_fold[:, self.served_folds.index(fold)]
            return {self: self.combiner.apply(xp.swapaxes(branches, 0, 1), xp)}
        if not self.description.get("on_codes"):
            found = [member.of_images(outputs, xp, fold) for member in self.members]
            return {model: own for by_model in found for model, own in by_model.items()}

        def codes_of(fold: int) -> Array:
            parts = [outputs[one].codes[:, one.folds.index(fold)] for one in self.members]
            return xp.concatenate(parts, axis=1)

        if fold is None:
            return {self: self.classify_codes(list(map(codes_of, self.folds)), xp)}
        return {self: self.code_classifiers[self.folds.index(fold)].apply(codes_of(fold), xp)}

    def of_rows(
        self, slices: Sequence[Mapping[ClassModel, np.ndarray]], new: ImagesToPredict
    ) -> np.ndarray:
        """`(rows, classes)` from the slices of `of_images`, which may each hold part of a pool."""
        of_images = {model: np.concatenate([one[model] for one in slices]) for model in slices[0]}
        inputs = {model: model.columns.read(*new.source) for model in of_images if new.source}
        return self.probabilities(of_images, inputs)[new.firsts]

    def probabilities(
        self,
        of_images: Mapping[ClassModel, Array],
        inputs: Mapping[ClassModel, RowInputs],
        xp: ModuleType = np,
    ) -> Array:
        """`(images, classes)` from 0 to 1. `inputs` are needed for the models that read columns."""
        if self.columns:
            from tfcomp.tasks.classify.stage import evidence

            x = evidence(self.columns, of_images[self], inputs[self], self.schema.multilabel, xp)
            return self.column_stack.apply(x, xp)
        if self in of_images:
            return of_images[self]
        parts = []
        for member in self.members:
            order = np.array([member.schema.classes.index(name) for name in self.schema.classes])
            # Members may have learnt the same numbers on different scales.
            values = member.schema.to_units(member.probabilities(of_images, inputs, xp), xp)
            parts.append(self.schema.to_outputs(xp.take(values, order, axis=1), xp))
        return self.combiner.apply(xp.stack(parts), xp)

    def classify_codes(self, codes: Array | list[Array], xp: ModuleType = np) -> Array:
        """From `(folds, images, features)`. Each fold's classifier reads only that fold's codes."""
        by_fold = [one.apply(codes[k], xp) for k, one in enumerate(self.code_classifiers)]
        return sum(by_fold) / len(by_fold)

    def choose(self, probabilities: Array, xp: ModuleType = np) -> Array:
        """Booleans `(images, classes)`. Of numbers, none is chosen."""
        if self.schema.scale:
            return xp.zeros_like(probabilities, dtype="bool")
        if self.decision:
            return self.decision.apply(probabilities, xp)
        classes = np.arange(len(self.schema.classes), dtype=np.int32)
        return xp.equal(largest_column(probabilities, xp)[:, None], classes)

    def store_test(self, layout: submission.Layout, probabilities: np.ndarray) -> None:
        """Write the test rows' probabilities and the submission into the run."""
        values = self.schema.to_units(probabilities)
        self.run.write_frame("test.parquet", {"id": layout.ids}, self.schema.classes, values)
        chosen = self.choose(probabilities)
        layout.write(self.run.path / "submission.csv", self.schema, values, chosen)

    def test_ids(self) -> np.ndarray | None:
        path = self.run.path / "test.parquet"
        return files.read_parquet(path)["id"].to_numpy() if path.exists() else None

    def export(self, folder: Path, settings: ExportSettings) -> str:
        precision = hardware.export_precision(settings)
        nets.start()
        from tfcomp.tasks.classify import exporting

        return exporting.export(self, settings.format, precision, folder)
