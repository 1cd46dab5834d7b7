"""The pilot: ridge fits to a sample's frozen features choose what the flags leave open.

Each question sets a dearer option against a cheaper one. Where the sample leaves it unclear, the
dearer is usually taken, since a wasted minute costs less than a weak model. There are at most five
questions, which is too few for the answers to flatter the score.
"""

import logging
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tfcomp import nets
from tfcomp.core.errors import InputError
from tfcomp.images import decode
from tfcomp.images.sample import FEWEST_IMAGES
from tfcomp.images.settings import MAX_SIDE, spell_size
from tfcomp.inputs.findings import Finding
from tfcomp.nets import catalogue, hardware
from tfcomp.nets.backbones import Backbone
from tfcomp.nets.backbones.own import OwnModel
from tfcomp.scoring.confusion import QuadraticKappa
from tfcomp.scoring.kernel_ridge import Fit
from tfcomp.tasks.classify import defaults
from tfcomp.tasks.classify.config import CODE_STAGES, SECOND_STAGES, Config
from tfcomp.tasks.classify.data import LabelledImages
from tfcomp.tasks.classify.settings import ClassifySettings

_ZOOM = 4 / 3  # from one size to the next, which takes nearly twice as long
_LEAST_SIDE = 64
_MOST_ENLARGEMENT = 3
# What an option must be able to add to the explained variance, as a share of it.
_LARGER_GAIN = 0.04
_SECOND_GAIN = -0.05  # a second backbone that is nearly as good errs differently, and so adds
_FIRST_GAIN = 0.25
_MIDDLE_GAIN = 0.1
_SLOW_PASSES = 6  # more over so few views only learn them by heart
_STAGES_FOR_MIDDLE = 5
log = logging.getLogger(__name__)


def is_wanted(flags: ClassifySettings, data: LabelledImages, config: Config) -> bool:
    """Naming a recipe, or a flag that implies one, skips the pilot."""
    if flags.recipe != "auto" or flags.crop_size or flags.trained_stages is not None:
        return False
    return config.network.backbone.pretrained and len(data.ids) >= FEWEST_IMAGES


class Verdict(IntEnum):
    NO = -1
    UNCLEAR = 0
    YES = 1


@dataclass(frozen=True)
class Choice:
    flags: ClassifySettings
    findings: list[Finding]


def choose(flags: ClassifySettings, data: LabelledImages, config: Config) -> Choice:
    """`config` is what the flags resolve to without a pilot."""
    pilot = _Pilot(data, config)
    network = config.network
    size, *larger_sizes = _sizes_to_try(flags, data, config)
    outputs = pilot.features(network.backbone, size, grids=True)
    stages = outputs[: max(1, len(outputs) - 2)]
    whole = pilot.fit(f"all stages at {spell_size(size)} pixels", stages[CODE_STAGES])

    # Where the last stage has lost what the one before it knew, ImageNet's features are the wrong
    # ones, and training makes better ones. Frozen features need many views to keep up with that.
    training = Verdict.NO
    best = whole
    if network.recipe == "fast" and len(stages) >= _STAGES_FOR_MIDDLE and can_train(flags, config):
        middle = pilot.fit("the middle stage", [outputs[-2]])
        least = _MIDDLE_GAIN if config.records.views > 2 else 0
        training = pilot.ask("train?", middle, pilot.fit("the last", [outputs[-1]]), least)
        if training != Verdict.NO:
            flags = replace(flags, recipe="middle")
            best = max(whole, middle, key=lambda option: option.fit.explained)

    # A fine-tune that clearly pays is dear enough, so what comes on top must pay clearly too.
    enough = Verdict.YES if training == Verdict.YES else Verdict.UNCLEAR
    if flags.second_backbone == "auto" and (second := _second_to_try(flags)):
        name = second.name.rpartition("/")[2]
        option = pilot.fit(name, pilot.features(second, size)[SECOND_STAGES])
        if pilot.ask("second backbone?", option, best, _SECOND_GAIN) >= enough:
            flags = replace(flags, second_backbone=second.name)
            if (
                training == Verdict.NO
                and _can_swap(flags, config)
                and pilot.ask("first backbone?", option, best, _FIRST_GAIN) == Verdict.YES
            ):
                return Choice(_swapped(flags, second, config), pilot.findings)

    for larger in larger_sizes:
        features = pilot.features(network.backbone, larger)[CODE_STAGES]
        option = pilot.fit(f"at {spell_size(larger)} pixels", features)
        is_extra = larger > network.image_size
        verdict = pilot.ask("larger?", option, whole, _LARGER_GAIN)
        if verdict < (enough if is_extra else Verdict.UNCLEAR):
            break
        whole = option
        if is_extra and defaults.second_backbone(flags):  # which gains more from it
            flags = replace(flags, second_size=flags.second_size or spell_size(larger))
        else:
            size = larger

    recipe = network.recipe if flags.recipe == "auto" else flags.recipe
    return Choice(replace(flags, recipe=recipe, image_size=spell_size(size)), pilot.findings)


def can_train(flags: ClassifySettings, config: Config) -> bool:
    """Whether no given flag was meant for another recipe than middle."""
    is_plain = flags.head == "pool" and flags.dropped_stages is None and flags.trained_stages != 0
    return is_plain and defaults.suits_muon(flags, config.hardware)


def _can_swap(flags: ClassifySettings, config: Config) -> bool:
    """A transformer takes squares, and is too slow for 8 views."""
    height, width = config.network.image_size
    is_open = can_train(flags, config) and not flags.image_size and flags.pool_size == 1
    is_frozen = config.network.recipe == "fast" and not config.network.trained_stages
    return is_open and is_frozen and height == width and config.records.views < 8


def _swapped(flags: ClassifySettings, second: Backbone, config: Config) -> ClassifySettings:
    """The second backbone first, where detectors read its patches and not just their mean.

    It gains more from larger images than from more views.
    """
    size = config.network.image_size
    views = flags.orientations or 1
    epochs = min(config.training.epochs * config.records.views, _SLOW_PASSES * views)
    return replace(
        flags,
        recipe="fast",
        backbone=second.name,
        second_backbone=flags.backbone,
        image_size=spell_size(second.nearest_size(zoomed(size, _ZOOM))),
        second_size=spell_size(size),
        orientations=views,
        passes=flags.passes or epochs / views,
    )


def zoomed(size: tuple[int, int], zoom: float) -> tuple[int, int]:
    """In whole multiples of 8."""
    height, width = (min(8 * round(zoom * side / 8), MAX_SIDE) for side in size)
    return height, width


def _sizes_to_try(
    flags: ClassifySettings, data: LabelledImages, config: Config
) -> list[tuple[int, int]]:
    """The usual size, and one on each side of it where that makes sense. The smallest is first."""
    usual = config.network.image_size
    may_take_one_size = isinstance(config.network.backbone, OwnModel)
    if flags.image_size or config.hardware.gpus or may_take_one_size:
        return [usual]
    own_pixels = np.median(data.sizes.prod(1))
    sizes = []
    # A set that is large enough for trained stages gains more from size than a sample can show.
    for zoom in (1, _ZOOM) if config.network.trained_stages else (1 / _ZOOM, 1, _ZOOM):
        height, width = zoomed(usual, zoom)
        is_sensible = _LEAST_SIDE**2 <= height * width <= _MOST_ENLARGEMENT**2 * own_pixels
        if zoom == 1 or is_sensible:
            sizes.append(config.network.backbone.nearest_size((height, width)))
    return list(dict.fromkeys(sizes))


def _second_to_try(flags: ClassifySettings) -> Backbone | None:
    """Only beside the default: whoever names a backbone or its weights gets just that."""
    if flags.backbone != catalogue.DEFAULT or flags.weights != "auto":
        return None
    if flags.class_weights or flags.weight_column:
        return None
    backbone = catalogue.choose(catalogue.SECOND)
    try:
        backbone.fetch()
    except InputError:
        log.warning("The pilot goes on without %s, which cannot be downloaded.", backbone.name)
        return None
    return backbone


class _Option(NamedTuple):
    name: str
    fit: Fit

    def __str__(self) -> str:
        return f"{self.name} {self.fit.explained:.1%}"


class _Pilot:
    def __init__(self, data: LabelledImages, config: Config) -> None:
        self.network = config.network
        self.bands = data.bands
        self.sample = data.sample
        self.targets = self.sample.targets
        if isinstance(config.scoring.metric, QuadraticKappa):  # a near miss is a small error
            grades = config.scoring.metric.grades(self.targets.shape[1])
            self.targets = self.targets @ grades[:, None]
        summary = f"ridge fits to {len(self.targets)} images explain this much of the labels:"
        self.findings = [Finding("Pilot", summary)]

    def features(
        self, backbone: Backbone, size: tuple[int, int], grids: bool = False
    ) -> list[np.ndarray]:
        """`(images, features)` for each output of `network.pooler`."""
        nets.start()
        import tensorflow as tf

        from tfcomp.nets import inference
        from tfcomp.tasks.classify import network

        with hardware.strategy().scope():
            model = network.pooler(backbone, size, replace(self.network, image_size=size), grids)
        pixels, _ = decode.load([image.path for image in self.sample.images], *size, self.bands)

        def run(batch: tf.Tensor) -> list[tf.Tensor]:
            return [tf.cast(x, tf.float32) for x in tf.nest.flatten(model(batch, training=False))]

        forward = inference.Forward(run, tf.TensorSpec((None, *pixels.shape[1:]), tf.uint8))
        outputs = forward.in_batches(pixels, inference.batch_size(*size))
        inference.require_finite(*outputs)
        return outputs

    def fit(self, name: str, features: list[np.ndarray]) -> _Option:
        x = np.hstack(features)
        x = (x - x.mean(0)) / (x.std(0) + 1e-3)
        kernel = x @ x.T / x.shape[1]
        return _Option(name, Fit.of(kernel, self.targets, self.sample.parts))

    def ask(self, question: str, dearer: _Option, cheaper: _Option, least: float) -> Verdict:
        """Whether the gain reaches `least`. Within a standard error of that, it is unclear."""
        gain, error = dearer.fit.gain_over(cheaper.fit)
        surplus = gain - least * max(cheaper.fit.explained, 0)
        verdict = Verdict.UNCLEAR if abs(surplus) <= error else Verdict(int(np.sign(surplus)))
        evidence = f"{dearer}, {cheaper}, give or take {100 * error:.1f}"
        self.findings.append(Finding("Pilot", f"  {question} {verdict.name.lower()}: {evidence}"))
        return verdict
