"""A classifier is a frozen trunk, which all folds share, and a tail, which each fold trains.

The tail has one or more branches. Each has its own output layer and loss; their probabilities are
weighed afterwards, out of fold.

| recipe | trunk | branches |
| --- | --- | --- |
| probe | the backbone | ridge classifiers on the code vector, one a penalty |
| fast | the backbone | detectors on two middle maps; a hidden layer on the code vector; any trained stages |
| full | none | the backbone |
"""

import dataclasses
from dataclasses import dataclass
from typing import Any

import keras
from keras import KerasTensor, layers, ops

from tfcomp.core.errors import InputError
from tfcomp.nets import backbones, catalogue, graph, storage, vgg_like
from tfcomp.nets.layers import Crop, Detectors, Logits, Patches, Pool, Standardise
from tfcomp.tasks.classify.settings import ClassifySettings

PROBE_PENALTIES = (1000.0, 100.0, 10.0)  # against the summed loss, on standardised features
_CODE_STAGES = 4
_CODE_UNITS = 512
_DETECTORS = 256


@dataclass(frozen=True)
class Network:
    trunk: keras.Model | None  # pixels to a dict of features
    tail: keras.Model  # a dict of inputs to "logits" (images, branches, classes) and "code" (images, width)
    fine_tuned: list[keras.Variable]  # the backbone's own, where the tail has new layers beside them


def run_tail(tail: keras.Model, batch: dict[str, Any], training: bool = False) -> dict[str, Any]:
    return tail({name: batch[name] for name in tail.input}, training=training)


def to_probabilities(logits: Any, multilabel: bool) -> Any:
    return ops.sigmoid(logits) if multilabel else ops.softmax(logits)


def row_losses(logits: Any, truth: Any, multilabel: bool) -> Any:
    """Each row's cross-entropy: the mean over the branches and, for tags, over the classes."""
    truth = ops.cast(truth, "float32")[:, None]
    if multilabel:
        return ops.mean(ops.softplus(logits) - truth * logits, axis=(1, 2))
    return -ops.mean(ops.sum(truth * ops.log_softmax(logits), axis=2), axis=1)


def build(settings: ClassifySettings, classes: int) -> Network:
    trained_stages = settings.trained_stages or 0
    options = {field.name: getattr(settings, field.name) for field in dataclasses.fields(vgg_like.Options)}
    choice = catalogue.choose(settings.backbone, settings.weights)
    backbone = backbones.build(choice, settings.network_size, settings.head == "imagenet", vgg_like.Options(**options))
    pixels = keras.Input((*settings.size, None), dtype="uint8", name="image")
    inputs: dict[str, KerasTensor] = {}
    trunk = None
    if settings.recipe == "full":
        inputs["image"] = pixels
        start = Crop(*settings.network_size)(pixels) if settings.crop_size else pixels
        hidden = [_trained(backbone, len(backbone.ends), start, settings)]
    else:
        trunk = storage.set_precision(_trunk(backbone, trained_stages, pixels, settings), settings.precision)
        dtype = storage.feature_dtype(settings.precision)
        inputs = {name: keras.Input(x.shape[1:], dtype=dtype, name=name) for name, x in trunk.output.items()}
        hidden = [Standardise(name="standard_features_code")(inputs["features_code"])]
    if settings.size_input:
        inputs["size"] = keras.Input((2,), name="size")
        size = Standardise(name="standard_size")(inputs["size"])

    if settings.recipe == "probe":
        hidden = [layers.Concatenate()([*hidden, size]) if settings.size_input else hidden[0]]
        branches = hidden * len(PROBE_PENALTIES)
    else:
        if settings.recipe == "fast":
            code = layers.Dropout((settings.dropout or 0) * 2 / 3)(hidden[0])
            hidden = [layers.Dense(_CODE_UNITS, "relu", name="code_hidden")(code)]
            maps = [name for name in inputs if name.startswith("features_map")]
            hidden += [Detectors(_DETECTORS, name=f"standard_{name}")(inputs[name]) for name in maps]
            if trained_stages:
                hidden.append(_trained(backbone, trained_stages, inputs["features_cut"], settings))
        branches = [layers.Dropout(settings.dropout)(x) if settings.dropout else x for x in hidden]
        if settings.size_input:
            size = layers.Dense(128, "relu", name="size_hidden")(layers.Dense(32, "relu", name="size_ranges")(size))
            branches, hidden = [layers.Concatenate()([x, size]) for x in branches], [*hidden, size]
    logits = [Logits(classes, name=f"logits_{number}")(x) for number, x in enumerate(branches)]
    outputs = {"logits": ops.stack(logits, axis=1), "code": layers.Concatenate()(hidden) if hidden[1:] else hidden[0]}
    stages = backbone.last_steps(trained_stages)
    fine_tuned = [weight for step in stages for weight in getattr(step.operation, "trainable_weights", ())]
    return Network(trunk, storage.set_precision(keras.Model(inputs, outputs), settings.precision), fine_tuned)


def _trunk(
    backbone: backbones.Backbone, trained_stages: int, pixels: KerasTensor, settings: ClassifySettings
) -> keras.Model:
    stages = backbone.stages
    if trained_stages >= len(stages):
        raise InputError(
            f"{settings.backbone} has {len(stages)} stages. Lower --trained_stages, or pass --recipe=full."
        )
    steps = graph.fold_batch_norm(backbone.steps, keep=stages)
    # The tail trains the originals of the last stages; the trunk's must stay as they are.
    trained = {id(step.operation) for step in backbone.last_steps(trained_stages)}
    steps = [graph.copied(step) if id(step.operation) in trained else step for step in steps]
    known = {id(backbone.pixels): pixels}
    graph.replay(steps, known)
    maps = [known[id(stage)] for stage in stages]

    pooled = [*(Pool()(x) for x in maps[-_CODE_STAGES:-1]), Pool(settings.pool_size)(maps[-1])]
    outputs = {"features_code": layers.Concatenate()(pooled) if pooled[1:] else pooled[0]}
    if settings.recipe == "fast":
        # The finer map is read in patches of 2 x 2, so both have the same places.
        for size, x in zip((1, 2), maps[-2::-1], strict=False):
            outputs[f"features_map{size}"] = Patches(size)(x)
    if trained_stages:
        outputs["features_cut"] = maps[-trained_stages - 1]
    return keras.Model(pixels, outputs)


def _trained(backbone: backbones.Backbone, stages: int, start: KerasTensor, settings: ClassifySettings) -> KerasTensor:
    """The pooled output of the backbone's last stages, given their input."""
    known = {id([backbone.pixels, *backbone.stages][-stages - 1]): start}
    graph.replay(backbone.last_steps(stages), known)
    return Pool(settings.pool_size)(known[id(backbone.stages[-1])])
