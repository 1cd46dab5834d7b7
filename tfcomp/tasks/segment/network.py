"""The networks: a frozen trunk that all folds share, and for each fold a gate and a U-Net on top of it.

The trunk is the backbone's first stages, or with the full recipe nothing. The gate and the U-Net each
have their own copy of the other stages. All take any size whose sides are multiples of 32.
"""

import math
from dataclasses import dataclass
from typing import Any, TypeVar

import keras
import numpy as np
from keras import KerasTensor, layers, ops

from tfcomp.core.errors import InputError
from tfcomp.nets import backbones, catalogue, graph, storage
from tfcomp.nets.layers import Projection
from tfcomp.tasks.segment.settings import SegmentSettings

GATE_STRIDE = 16
_MISSED = 0.15  # the weight of a defect's own cross-entropy, beside its Dice loss
_RARE = -4.0  # the first logit of every pixel
_NEVER = -30.0
Tensor = TypeVar("Tensor", np.ndarray, KerasTensor)


@dataclass(frozen=True)
class Part:
    model: keras.Model  # a dict of inputs to logits (images, lines, columns, classes)
    encoder: list[keras.Variable]  # its weights that come from the backbone


@dataclass(frozen=True)
class Network:
    trunk: keras.Model | None  # pixels to a dict of feature maps
    gate: Part | None
    unet: Part


def run_part(model: keras.Model, batch: dict[str, Any], training: bool = False) -> Any:
    return ops.cast(
        model({name: batch[name] for name in model.input}, training=training), "float32"
    )


def image_logits(cells: Any) -> Any:
    """The gate's answer for a whole image, `(images, classes)`: its surest cell."""
    return ops.max(cells, axis=(1, 2))


def _cross_entropy(logits: Any, truth: Any) -> Any:
    return ops.softplus(logits) - truth * logits


def without_unsure(logits: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    """Take the unsure pixels, which are the masks' last channel, out of any loss.

    There both the answer and the truth become a certain "no", which costs nothing and has no gradient.
    """
    unsure = masks[..., -1:]
    masks = masks[..., :-1]
    if logits.shape[1:3] != masks.shape[1:3]:  # one answer for the whole crop
        return logits, masks
    ignored = unsure > 0.5
    # In a cell that is partly unsure, the rest decides.
    masks = ops.minimum(masks / ops.maximum(1 - unsure, 0.5), 1)
    return ops.where(ignored, _NEVER, logits), ops.where(ignored, 0.0, masks)


def unet_losses(logits: Any, masks: Any, weights: Any, dice_weight: float) -> Any:
    """Each crop's loss. `masks` go from 0 to 1, and `weights` are the classes'.

    The Dice loss counts for each mask that is there, as the score does, so a small defect weighs as
    much as a large one. It has no gradient for a defect that is wholly missed, so the cross-entropy of the
    defect's own pixels goes with it.
    """
    losses = ops.mean(_cross_entropy(logits, masks), axis=(1, 2)) * logits.shape[-1]
    if dice_weight:
        chosen = ops.sigmoid(logits)
        hits, total, true = (ops.sum(x, axis=(1, 2)) for x in (chosen * masks, chosen, masks))
        missed = ops.sum(masks * ops.softplus(-logits), axis=(1, 2)) / ops.maximum(true, 1)
        losses += (
            dice_weight
            * ops.minimum(true, 1)
            * (1 - 2 * hits / (total + true + 1e-3) + _MISSED * missed)
        )
    return ops.sum(losses * weights, axis=1)


def gate_losses(logits: Any, masks: Any, weights: Any) -> Any:
    """Each crop's loss: for what it holds and, where the gate has cells, for where."""
    marked = ops.cast(masks > 0.02, "float32")
    present = ops.max(marked, axis=(1, 2))
    if logits.shape[1:3] != masks.shape[1:3]:  # one answer, for any defect
        return _cross_entropy(logits[:, 0, 0, 0], ops.max(present, axis=1))
    whole = ops.sum(_cross_entropy(image_logits(logits), present) * weights, axis=1)
    return unet_losses(logits, marked, weights, 0.5) + 0.25 * whole


def build(settings: SegmentSettings, classes: int) -> Network:
    assert settings.decoder_width and settings.output_stride
    # Built at a size where the maps of every backbone have room; tracing then applies it to any.
    chosen = catalogue.choose(settings.backbone, settings.weights)
    side = chosen.tracing_side
    backbone = backbones.build(chosen, (side, side))
    if any(stage.ndim != 4 for stage in backbone.stages[:-1]):
        raise InputError(
            f"{settings.backbone} has no feature maps of several sizes. Masks need a convolutional backbone."
        )
    stages = [stage for stage in backbone.stages if stage.ndim == 4][: settings.encoder_stages]
    stride_of = {id(stage): 2 ** round(math.log2(side / stage.shape[1])) for stage in stages}
    stages = [stage for stage in stages if stride_of[id(stage)] <= 32]
    full = settings.recipe == "full"
    frozen = 0 if full else len(stages) - (settings.trained_stages or 0)
    if frozen < 1 and not full:
        raise InputError(
            f"The encoder has {len(stages)} stages. Lower --trained_stages, or pass --recipe=full."
        )
    steps = backbone.steps if full else graph.fold_batch_norm(backbone.steps, keep=stages)
    ends = [next(n + 1 for n, step in enumerate(steps) if step.output is stage) for stage in stages]
    cut = ends[frozen - 1] if frozen else 0
    finest = 2 * settings.output_stride

    def pixels() -> KerasTensor:
        return keras.Input((None, None, None), dtype="uint8", name="image")

    trunk, shared = (
        None,
        [s for s in stages[:frozen] if stride_of[id(s)] >= finest or s is stages[frozen - 1]],
    )
    if frozen:
        known = {id(backbone.pixels): pixels()}
        graph.replay(steps[:cut], known)
        outputs = {f"features_{stride_of[id(stage)]}": known[id(stage)] for stage in shared}
        trunk = storage.set_precision(
            keras.Model(known[id(backbone.pixels)], outputs), settings.precision
        )

    def part(least_stride: int, head: Any) -> Part:
        dtype = storage.feature_dtype(settings.precision)
        known = {id(backbone.pixels): pixels()} if full else {}
        for stage in shared:
            if stride_of[id(stage)] >= least_stride or stage is shared[-1]:
                name = f"features_{stride_of[id(stage)]}"
                known[id(stage)] = keras.Input((None, None, stage.shape[3]), dtype=dtype, name=name)
        inputs = {x.name: x for x in known.values()}
        own = [graph.copied(step) for step in steps[cut : ends[-1]]]
        graph.replay(own, known)
        maps = {
            stride: _padded(known[id(stage)], side // stride - stage.shape[1])
            for stage in stages
            if (stride := stride_of[id(stage)]) >= least_stride or stage is stages[-1]
        }
        model = storage.set_precision(keras.Model(inputs, head(maps)), settings.precision)
        return Part(
            model, [weight for step in own for weight in getattr(step.operation, "weights", ())]
        )

    def dense(maps: dict[int, KerasTensor], stride: int, width: int) -> KerasTensor:
        x, reached = _decoder(maps, width, full)
        if reached < stride:
            x, reached = layers.MaxPooling2D(stride // reached)(x), stride
        gain = (
            4 if full else 1
        )  # after BatchNorm, only this layer's small steps could make logits large
        start = {"kernel_initializer": keras.initializers.RandomNormal(0, 0.01), "name": "logits"}
        start["bias_initializer"] = keras.initializers.Constant(_RARE / gain)
        logits = layers.Conv2DTranspose(classes, reached // stride, reached // stride, **start)(x)
        return logits * gain if full else logits

    def pooled(maps: dict[int, KerasTensor]) -> KerasTensor:
        x = layers.GlobalAveragePooling2D(keepdims=True)(_project(maps, max(maps), 256))
        return layers.Conv2D(1, 1, kernel_initializer="zeros", name="logits")(x)

    width = settings.decoder_width
    gate = None
    if settings.gate != "none":
        cells = settings.gate == "cells"
        gate = part(
            GATE_STRIDE if cells else 32,
            (lambda maps: dense(maps, GATE_STRIDE, width)) if cells else pooled,
        )
    return Network(trunk, gate, part(finest, lambda maps: dense(maps, finest // 2, width)))


def _padded(x: KerasTensor, lack: int) -> KerasTensor:
    """Backbones that do not pad their convolutions lose a few cells at the edges."""
    return layers.ZeroPadding2D(((lack // 2, lack - lack // 2),) * 2)(x) if lack else x


def _project(maps: dict[int, KerasTensor], stride: int, width: int) -> KerasTensor:
    return Projection(width, name=f"projection_{stride}")(maps[stride])


def _decoder(maps: dict[int, KerasTensor], width: int, batch_norm: bool) -> tuple[KerasTensor, int]:
    """From the coarsest map to the finest, each joined to what came up from below. Returns the stride too."""
    x, reached = None, 0
    for stride in sorted(maps, reverse=True):
        channels = max(16, width * min(stride, 16) // 16)
        skip = _project(maps, stride, channels)
        if x is not None:
            factor = reached // stride
            skip = layers.Concatenate()([skip, layers.Conv2DTranspose(channels, factor, factor)(x)])
        x, reached = skip, stride
        for _ in range(2 if batch_norm else 1):
            x = layers.Conv2D(
                channels, 3, padding="same", kernel_initializer="he_normal", use_bias=not batch_norm
            )(x)
            x = layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x) if batch_norm else x)
    return x, reached
