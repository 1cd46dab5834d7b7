"""Fitting one recipe into a time limit: time the backbone, then shrink what the flags left open."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from tfcomp import nets
from tfcomp.core.errors import InputError
from tfcomp.images.settings import spell_size
from tfcomp.nets.backbones import Backbone
from tfcomp.nets.hardware import Hardware
from tfcomp.runs.run import Run
from tfcomp.tasks.classify.config import Config
from tfcomp.tasks.classify.job import ClassifyJob
from tfcomp.tasks.classify.preparation import Inputs, recorded_settings
from tfcomp.tasks.classify.settings import ClassifySettings
from tfcomp.workflow.planning import Budget, FoldCosts

if TYPE_CHECKING:
    import keras


class _Seconds(NamedTuple):
    """Of forward passes. The detectors do not slow down with the backbone, so each is timed."""

    backbone: float
    detectors: float

    def times(self, factor: float) -> _Seconds:
        return _Seconds(self.backbone * factor, self.detectors * factor)


class _Reduction(NamedTuple):
    scale: float = 1  # on the image's side
    divisor: int = 1  # of the number of views
    frozen: bool = False  # whether the fast recipe gives up the stage that it trains on many rows


# Ever cheaper. On small images the last stage has only a few cells, and is not worth training.
_REDUCTIONS = (
    _Reduction(),
    _Reduction(0.75),
    _Reduction(0.75, 2),
    _Reduction(0.75, frozen=True),
    _Reduction(0.75, 2, frozen=True),
    _Reduction(0.5, 2, frozen=True),
    _Reduction(0.5, 4, frozen=True),
    _Reduction(0.5, 8, frozen=True),
    _Reduction(0.375, 8, frozen=True),
    _Reduction(0.25, 8, frozen=True),
)
# On smaller images, a later trial adds nothing to the first.
_MILD_REDUCTIONS = (_Reduction(), _Reduction(divisor=2))
_TRAINING_COST = 6  # of a training step on an image, in forward passes of the frozen backbone
_LEAST_EPOCHS = 4.0
_LEAST_MUON_EPOCHS = 1.0
_SQUARES_SECONDS = 3e-4  # for each row, to solve a backbone's least-squares branches
_TIMED_SIDE = 96


class TimedJob(ClassifyJob):
    """What `given` leaves open can shrink. The `flags` may hold a trial's choices too."""

    def __init__(
        self, flags: ClassifySettings, inputs: Inputs, given: ClassifySettings | None = None
    ) -> None:
        super().__init__(flags, inputs)
        self.given = given or flags

    @property
    def wants_pilot(self) -> bool:
        return False

    def within(self, run: Run, budget: Budget, optional: bool = False) -> ClassifyJob:
        """The largest version of this job that fits in the budget, or the smallest.

        An `optional` job is only reduced mildly, and is refused if that is not enough.
        """
        network = self.config.network
        pixel_seconds = _seconds_a_pixel(network.backbone, self.inputs.hardware)
        folds = len(self.flags.only_folds) or self.flags.folds
        for flags in self._reduced(run, _MILD_REDUCTIONS if optional else _REDUCTIONS):
            job = TimedJob(flags, self.inputs)
            pixels = math.prod(job.config.records.image_size) * job.config.network.band_groups
            view_seconds = pixel_seconds.times(pixels)
            job.costs = costs = _fold_costs(job.config, self.inputs, view_seconds, optional)
            each_fold = costs.held_out + costs.test + 2 * costs.least_training
            setup = _setup_seconds(job.config, self.inputs, view_seconds.backbone)
            if second := job.config.network.second:
                pixels = math.prod(job.config.network.second_size or job.config.records.image_size)
                image_seconds = pixels * _seconds_a_pixel(second, self.inputs.hardware).backbone
                setup += image_seconds * len(self.data.ids)
                closing = costs.closing + image_seconds * self.inputs.test_rows
                job.costs = costs = replace(costs, held_out=costs.held_out + 1, closing=closing)
            needed = setup + folds * each_fold + costs.closing
            if needed < budget.left:
                return job
        if optional:
            raise InputError(f"It needs about {needed:.0f} s.")
        return job

    def _reduced(self, run: Run, reductions: Sequence[_Reduction]) -> Iterator[ClassifySettings]:
        """The flags with each reduction. Given values stand, and so does a started run's plan."""
        usual = self.config.records
        backbone = self.config.network.backbone
        planned = recorded_settings(run) if run.started else {}
        flags = self.flags.keeping(planned, ["variances"])
        fixed_size = self.given.image_size or planned.get("image_size")
        fixed_views = self.given.orientations or planned.get("orientations")
        if flags.crop_size and not fixed_size:
            fixed_size = spell_size(usual.image_size)
        fixed_stages = planned.get("trained_stages", self.given.trained_stages)
        may_freeze = self.config.network.recipe == "fast" and fixed_stages is None
        for scale, divisor, frozen in reductions:
            height, width = (_scaled(side, scale) for side in usual.image_size)
            size = fixed_size or spell_size(backbone.nearest_size((height, width)))
            views = fixed_views or max(1, usual.views // divisor)
            reduced = replace(flags, image_size=size, orientations=int(views))
            if may_freeze and frozen:
                reduced = replace(reduced, trained_stages=0)
            elif fixed_stages is not None:
                reduced = replace(reduced, trained_stages=int(fixed_stages))
            # A second backbone that was not asked for goes at the first reduction.
            second = flags if (scale, divisor) == (1, 1) else self.given
            yield replace(
                reduced,
                second_backbone=planned.get("second_backbone", second.second_backbone),
                second_size=planned.get("second_size") if planned else second.second_size,
            )


def _scaled(side: int, scale: float) -> int:
    return max(int(side * scale) // 8 * 8, min(side, 32))


def _fold_costs(config: Config, inputs: Inputs, seconds: _Seconds, optional: bool) -> FoldCosts:
    """`seconds` are for one view of one image."""
    view_seconds = seconds.backbone
    recipe = config.network.recipe
    views = config.records.views
    rows = len(inputs.data.ids)
    cells = inputs.data.truth.size
    test_views = inputs.test_rows * views

    # The time of a fold's tail, relative to that of the frozen backbone.
    if recipe == "full":
        tail_share = 2.0
    elif config.network.trained_stages:
        tail_share = 0.45
    else:
        tail_share = 0.0
    if config.learning.augment and recipe != "full":
        tail_share += 1  # nothing is cached
    tail_seconds = tail_share * view_seconds + 5e-5
    step_seconds = view_seconds * _TRAINING_COST if recipe == "full" else 3 * tail_seconds
    if recipe == "fast" and not config.network.trained_stages:
        tail_seconds += seconds.detectors
        step_seconds += 2 * seconds.detectors  # their input needs no gradient

    # A fold predicts every row once, for the code vectors, and its own rows in all views.
    held_out = 1 + tail_seconds * rows * (1 + views / config.training.folds)
    if config.network.variances:
        held_out += _SQUARES_SECONDS * rows
    if config.network.second and config.network.second_variances:
        held_out += _SQUARES_SECONDS * rows
    test = 0.0
    closing = 2 + 1.5e-5 * cells
    if test_views:
        test = 0.5 + tail_seconds * test_views
        closing += 3
    epoch = rows * (1 - 1 / config.training.folds) * step_seconds
    if recipe != "full":
        held_out += 2e-6 * cells
        closing += view_seconds * test_views
    if config.learning.pseudo_labels:  # the test images are predicted, and join a second fit
        held_out += test + view_seconds * test_views / config.training.folds
        epoch *= 2 + inputs.test_rows / rows
    least_epochs = _LEAST_MUON_EPOCHS if config.network.folded else _LEAST_EPOCHS
    epochs = config.training.epochs * views
    least_epochs = min(least_epochs, epochs / 2)
    if optional:  # a starved network only weakens the ensemble of the trials
        least_epochs = max(least_epochs, epochs / 4)
    least_training = 0 if recipe == "probe" else least_epochs * epoch
    return FoldCosts(held_out, test, closing, least_training)


def _setup_seconds(config: Config, inputs: Inputs, view_seconds: float) -> float:
    """Before the first fold: building the network, decoding the images and running the trunk."""
    seconds = 3 + 1e-8 * float(inputs.data.sizes.prod(1).sum())
    if config.network.recipe == "middle":
        view_seconds *= 0.5  # its trunk is the first stages only
    if config.network.recipe != "full":
        seconds += view_seconds * len(inputs.data.ids) * config.records.views
    return seconds


@cache
def _seconds_a_pixel(choice: Backbone, hardware: Hardware) -> _Seconds:
    """On this machine as it is now, with a margin."""
    nets.start()
    import keras

    from tfcomp.nets import backbones, graph, storage
    from tfcomp.tasks.classify.network import detectors

    size = choice.nearest_size((_TIMED_SIDE, _TIMED_SIDE))
    backbone = backbones.build(choice, size).folded()
    pixels = keras.Input((*size, 3), dtype="uint8")
    known = {id(backbone.pixels): pixels}
    graph.replay(backbone.steps, known)
    maps = [known[id(stage)] for stage in backbone.stages]
    frozen = storage.set_precision(keras.Model(pixels, maps[-1]), hardware.precision)
    on_maps = detectors(maps, hardware.precision)
    batch_size = 256 if hardware.gpus else 32
    seconds = _Seconds(
        backbone=_seconds_a_batch(frozen, batch_size),
        detectors=sum(_seconds_a_batch(one, batch_size) for one in on_maps),
    )
    return seconds.times(1.2 / (batch_size * math.prod(size)))


def _seconds_a_batch(model: keras.Model, batch_size: int) -> float:
    import tensorflow as tf

    forward = tf.function(model, autograph=False)
    batch = tf.zeros((batch_size, *model.input.shape[1:]), model.input.dtype)
    times = []
    for _ in range(3):  # the first call traces
        started = time.perf_counter()
        forward(batch).numpy()
        times.append(time.perf_counter() - started)
    return min(times)
