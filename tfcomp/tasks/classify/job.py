"""The training job of one recipe. The workflow calls its methods in the order they have here."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from tfcomp import nets
from tfcomp.core import files
from tfcomp.images import decode, thumbnails
from tfcomp.images.records import Records, Sharder
from tfcomp.images.settings import spell_size
from tfcomp.inputs.findings import Finding
from tfcomp.runs.run import Run
from tfcomp.tasks.classify import defaults, pilot
from tfcomp.tasks.classify.model import ClassModel, Rows, compact
from tfcomp.tasks.classify.preparation import Inputs, write_records
from tfcomp.tasks.classify.settings import ClassifySettings
from tfcomp.workflow.planning import Budget, FoldCosts
from tfcomp.workflow.results import Result
from tfcomp.workflow.task import FoldFitter, Job

if TYPE_CHECKING:
    from tfcomp.runs.board import Board

_SAMPLE_IMAGES = 8  # in TensorBoard


class ClassifyJob(Job):
    rows: Rows  # once they are split

    def __init__(self, flags: ClassifySettings, inputs: Inputs) -> None:
        self.flags = flags  # as given
        self.inputs = inputs
        self.data = inputs.data
        self.settings, self.config = defaults.resolve(flags, inputs.data, inputs.hardware)
        self.fingerprints = dict(inputs.fingerprints)
        # A run from before these flags has no values to compare them with.
        if options := self.settings.learning_flags:
            self.fingerprints["training options"] = files.digest(options)
        self.findings = [*inputs.findings, Finding("Plan", self.plan())]
        if flags.class_weights or flags.weight_column:
            self.findings.append(Finding("Plan", "the loss is weighted; the score is not"))
        self.costs = FoldCosts()  # only a time limit needs them

    def plan(self) -> str:
        config = self.config
        network = config.network
        backbones = " and ".join(one.name for one in (network.backbone, network.second) if one)
        plan = (
            f"recipe {network.recipe} with {backbones} at {spell_size(network.image_size)} pixels "
            f"in {config.records.views} orientations, on {config.hardware}; scored by "
            f"{config.scoring.metric.name}"
        )
        return f"unless the pilot finds better, {plan}" if self.wants_pilot else plan

    @property
    def wants_pilot(self) -> bool:
        return pilot.is_wanted(self.flags, self.data, self.config)

    def piloted(self) -> ClassifySettings:
        """The flags with the pilot's choices. Its evidence joins the findings about the input."""
        if not self.wants_pilot:
            return self.flags
        choice = pilot.choose(self.flags, self.data, self.config)
        told = {one.summary for one in self.findings}  # by the job that this one resumes
        evidence = [one for one in choice.findings if one.summary not in told]
        self.inputs.findings += evidence
        self.findings = [*self.findings, *evidence]
        return choice.flags

    def within(self, run: Run, budget: Budget) -> ClassifyJob:
        return ClassifyJob(self.piloted(), self.inputs) if self.wants_pilot else self

    @cached_property
    def _sharded(self) -> tuple[Records, Sharder]:
        network = self.config.network
        for backbone in filter(None, (network.backbone, network.second)):
            backbone.fetch()  # a failed download shows before the long work
        return write_records(self.config.records, self.data)

    def _read_thumbnails(self) -> thumbnails.Thumbnails:
        """They are made while sharding, so that no image is decoded twice."""
        _, sharder = self._sharded
        return sharder.read_thumbnails()

    def split(self, run: Run | None) -> Sequence[Finding]:
        data = self.data
        if run:
            split = self.inputs.split_for(run, self._read_thumbnails)
        else:
            with decode.naming_all(data.bands, data.folder):
                split = self.inputs.splitter.split(thumbnails.read(data.images))
        self.rows = Rows(np.array(data.ids), data.truth, split.folds, split.groups)
        return split.findings

    def start(self, run: Run, budget: Budget) -> FoldFitter:
        records, _ = self._sharded
        nets.start()
        from tfcomp.tasks.classify.fitting import ClassFitter

        return ClassFitter(
            self.config, self.data, self.rows.folds, records, self.inputs, run, self.costs
        )

    def finish(self, run: Run, budget: Budget) -> Result:
        """Tune the weights of the branches, and any thresholds, on the out-of-fold predictions."""
        from tfcomp.blend import Average
        from tfcomp.tasks.classify import stage_result
        from tfcomp.tasks.classify.scoring import Tuner, logistic_stack, store_result

        rows = self.rows[np.isin(self.rows.folds, run.done_folds())]
        branches = _out_of_fold(run, rows, lambda views, _: views.mean(0))
        tuner = Tuner(rows, self.config.scoring)
        views = _out_of_fold(run, rows, lambda views, _: views) if tuner.needs_views else None
        combiner = logistic_stack(tuner.metric) if self.config.calibrate else Average()
        cross_fit = tuner.cross_fit(combiner, branches, views)
        fitted, decision = tuner.fit(combiner, branches, views)
        fitted.save(run.path / "combiner.npz")
        del branches, views
        model: dict[str, object] = {
            "size": self.config.records.image_size,
            "views": self.config.predicted_views,
        }
        if self.inputs.teacher:
            model["served_folds"] = run.done_folds()[:1]
        data = self.data
        if data.source and data.columns:
            scoring = self.config.scoring
            result = stage_result.store(run, data.source, self.rows, cross_fit, scoring, model)
        else:
            by_view = _out_of_fold(run, rows, partial(tuner.combine_views, cross_fit))
            files.write_arrays(run.path / "oof_views.npz", {"views": data.schema.to_units(by_view)})
            cross_fit = replace(cross_fit, first_view=by_view[0])
            result = store_result(run, data.schema, tuner, self.rows, cross_fit, decision, model)
        if self.inputs.teacher:
            result = self.inputs.teacher.beside(result)
        return replace(result, draw=partial(self._draw, run))

    def _draw(self, run: Run, board: Board) -> None:
        data = self.data
        for row in np.unique(np.linspace(0, len(data.ids) - 1, _SAMPLE_IMAGES).astype(int)):
            image = data.images[row].decode().convert("RGB")
            pixels = decode.resize(image, *self.config.records.image_size, aspect=data.bands.aspect)
            board.image(f"samples/{data.ids[row]}: {data.schema.describe(data.truth[row])}", pixels)
        # One fold only: the code vectors of different folds' models lie in different spaces.
        fold = run.done_folds()[0]
        codes = run.fold_result(fold, "sample_codes")["sample_codes"]
        shown = self.rows[np.flatnonzero(self.rows.folds == fold)[: len(codes)]]
        labels = [data.schema.describe(truth) for truth in shown.truth]
        board.projector(codes, {"id": shown.ids.tolist(), "label": labels})

    def write_test(self, run: Run) -> None:
        test = self.inputs.test
        if test is None:
            return
        model = ClassModel(run)
        keep_codes = model.has_codes
        of_images = []
        views = []
        codes = []
        for outputs in model.run_networks(test.images, self.config.network.precision):
            of_images.append(model.of_images(outputs))
            by_view = np.moveaxis(outputs[model].by_view, 0, 2)
            views.append(np.stack([model.combiner.apply(view) for view in by_view]))
            if keep_codes:
                codes.append(compact(outputs[model].codes.swapaxes(0, 1)))
        if not self.data.columns:
            test_views = model.schema.to_units(np.concatenate(views, axis=1))
            files.write_arrays(run.path / "test_views.npz", {"views": test_views})
        if keep_codes:
            test_codes = np.concatenate(codes, axis=1)
            files.write_arrays(run.path / "test_codes.npz", {"codes": test_codes})
        model.store_test(test.layout, model.of_rows(of_images, test))


def _out_of_fold(
    run: Run, rows: Rows, reduce: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> np.ndarray:
    """`(..., rows, classes)`, reduced from one fold after another so that memory stays small.

    `reduce` gets a fold's probabilities `(views, branches, rows, classes)`, and which its rows are.
    """
    joined: np.ndarray = np.empty(0, np.float32)
    for fold in run.done_folds():
        own = rows.folds == fold
        reduced = reduce(run.fold_result(fold, "branches")["branches"], own)
        if not joined.size:
            joined = np.empty(reduced.shape[:-2] + rows.truth.shape, np.float32)
        joined[..., own, :] = reduced
    return joined
