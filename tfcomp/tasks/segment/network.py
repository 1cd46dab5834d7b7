"""The networks: a frozen trunk that all folds share, and for each fold a gate and a U-Net on it.

The trunk is the backbone's first stages; the full recipe has none. The gate and the U-Net each have
their own copy of the other stages. All take any size whose sides are multiples of 32.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import keras
from keras import KerasTensor, layers, ops

from tfcomp.core.errors import InputError
from tfcomp.nets import backbones, graph, storage
from tfcomp.nets.layers import Projection
from tfcomp.tasks.segment.config import NetworkConfig
from tfcomp.tasks.segment.settings import STRIDE

GATE_STRIDE = 16
_INITIAL_LOGIT = -4.0  # of every pixel, since defects are rare
type FeatureMaps = dict[int, KerasTensor]  # by stride


@dataclass(frozen=True)
class Branch:
    """The gate or the U-Net."""

    model: keras.Model  # from a dict of inputs to logits (images, height, width, classes)
    encoder: list[keras.Variable]  # its weights that come from the backbone


@dataclass(frozen=True)
class Network:
    trunk: keras.Model | None  # from pixels to a dict of feature maps
    gate: Branch | None
    unet: Branch


def logits_of(
    model: keras.Model, batch: Mapping[str, KerasTensor], training: bool = False
) -> KerasTensor:
    """Run a branch's model on the entries of `batch` that it takes."""
    inputs = {name: batch[name] for name in model.input}
    return ops.cast(model(inputs, training=training), "float32")


def build(config: NetworkConfig, classes: int) -> Network:
    encoder = _Encoder(config)
    finest_stride = 2 * config.output_stride
    trunk = encoder.trunk(finest_stride)
    gate = None
    if config.gate == "cells":
        gate = encoder.branch(
            GATE_STRIDE, lambda maps: _dense_head(maps, GATE_STRIDE, classes, config)
        )
    elif config.gate == "any":
        gate = encoder.branch(STRIDE, _pooled_head)
    unet = encoder.branch(
        finest_stride, lambda maps: _dense_head(maps, config.output_stride, classes, config)
    )
    return Network(trunk, gate, unet)


@dataclass(frozen=True)
class _Stage:
    output: KerasTensor  # in the backbone's own graph
    stride: int

    @property
    def name(self) -> str:
        return f"features_{self.stride}"


class _Encoder:
    """The backbone, cut into frozen and trained stages.

    It is built at a fixed size that all its stages have room in. Replaying its layers on new inputs
    then applies it to images of any size.
    """

    def __init__(self, config: NetworkConfig) -> None:
        self.precision = config.precision
        self.side = config.backbone.tracing_side
        backbone = backbones.build(config.backbone, (self.side, self.side))
        if any(output.ndim != 4 for output in backbone.stages[:-1]):
            raise InputError(
                f"{config.backbone.name} has no feature maps of several sizes. "
                "Masks need a convolutional backbone."
            )
        outputs = [output for output in backbone.stages if output.ndim == 4]
        stages = [
            _Stage(output, stride=2 ** round(math.log2(self.side / output.shape[1])))
            for output in outputs[: config.encoder_stages]
        ]
        self.stages = [stage for stage in stages if stage.stride <= STRIDE]
        self.pixels = backbone.pixels
        self.steps = backbone.steps
        self.frozen: list[_Stage] = []
        if config.recipe == "fast":
            if config.trained_stages >= len(self.stages):
                raise InputError(
                    f"The encoder has {len(self.stages)} stages. "
                    "Lower --trained_stages, or pass --recipe=full."
                )
            self.frozen = self.stages[: len(self.stages) - config.trained_stages]
            keep = [stage.output for stage in self.stages]
            self.steps = graph.fold_batch_norm(backbone.steps, keep)

    def _steps_in(self, stages: list[_Stage]) -> int:
        """The number of steps up to the end of the last of these stages."""
        if not stages:
            return 0
        return next(n + 1 for n, step in enumerate(self.steps) if step.output is stages[-1].output)

    def trunk(self, finest_stride: int) -> keras.Model | None:
        if not self.frozen:
            return None
        image = _image_input()
        tensors = {id(self.pixels): image}
        graph.replay(self.steps[: self._steps_in(self.frozen)], tensors)
        outputs = {
            stage.name: tensors[id(stage.output)] for stage in _needed(self.frozen, finest_stride)
        }
        return storage.set_precision(keras.Model(image, outputs), self.precision)

    def branch(self, finest_stride: int, head: Callable[[FeatureMaps], KerasTensor]) -> Branch:
        """A copy of the trained stages, with a head on the maps from `finest_stride` on."""
        dtype = storage.feature_dtype(self.precision)
        tensors = {} if self.frozen else {id(self.pixels): _image_input()}
        for stage in _needed(self.frozen, finest_stride):
            shape = (None, None, stage.output.shape[3])
            tensors[id(stage.output)] = keras.Input(shape, dtype=dtype, name=stage.name)
        inputs = {tensor.name: tensor for tensor in tensors.values()}
        trained = self.steps[self._steps_in(self.frozen) : self._steps_in(self.stages)]
        steps = [graph.copied(step) for step in trained]
        graph.replay(steps, tensors)
        maps = {}
        for stage in _needed(self.stages, finest_stride):
            missing_cells = self.side // stage.stride - stage.output.shape[1]
            maps[stage.stride] = _padded(tensors[id(stage.output)], missing_cells)
        model = storage.set_precision(keras.Model(inputs, head(maps)), self.precision)
        weights = [weight for step in steps for weight in getattr(step.operation, "weights", ())]
        return Branch(model, weights)


def _needed(stages: list[_Stage], finest_stride: int) -> list[_Stage]:
    """The stages that are coarse enough for a head, and always the last."""
    return [stage for stage in stages if stage.stride >= finest_stride or stage is stages[-1]]


def _image_input() -> KerasTensor:
    return keras.Input((None, None, None), dtype="uint8", name="image")


def _padded(x: KerasTensor, cells: int) -> KerasTensor:
    """Backbones that do not pad their convolutions lose a few cells at the edges."""
    if not cells:
        return x
    padding = (cells // 2, cells - cells // 2)
    return layers.ZeroPadding2D((padding, padding))(x)


def _project(maps: FeatureMaps, stride: int, width: int) -> KerasTensor:
    return Projection(width, name=f"projection_{stride}")(maps[stride])


def _pooled_head(maps: FeatureMaps) -> KerasTensor:
    """One logit for the whole image."""
    x = layers.GlobalAveragePooling2D(keepdims=True)(_project(maps, max(maps), 256))
    return layers.Conv2D(1, 1, kernel_initializer="zeros", name="logits")(x)


def _dense_head(maps: FeatureMaps, stride: int, classes: int, config: NetworkConfig) -> KerasTensor:
    """A logit for each class in each cell of `stride` pixels a side."""
    batch_norm = config.recipe == "full"
    x = _decoder(maps, config.decoder_width, batch_norm)
    decoder_stride = min(maps)
    if decoder_stride < stride:
        x = layers.MaxPooling2D(stride // decoder_stride)(x)
    factor = max(1, decoder_stride // stride)
    # On normalised features, only this layer can make the logits large, and it would be too slow.
    normalised = batch_norm or config.whiten
    gain = 4 if normalised else 1
    logits = layers.Conv2DTranspose(
        classes,
        kernel_size=factor,
        strides=factor,
        kernel_initializer=keras.initializers.RandomNormal(0, 0.01),
        bias_initializer=keras.initializers.Constant(_INITIAL_LOGIT / gain),
        name="logits",
    )(x)
    return logits * gain if normalised else logits


def _decoder(maps: FeatureMaps, width: int, batch_norm: bool) -> KerasTensor:
    """From the coarsest map to the finest, each joined with the upsampled result so far."""
    x = None
    previous_stride = 0
    for stride in sorted(maps, reverse=True):
        channels = max(16, width * min(stride, 16) // 16)
        skip = _project(maps, stride, channels)
        if x is None:
            x = skip
        else:
            factor = previous_stride // stride
            x = layers.Concatenate()([skip, layers.Conv2DTranspose(channels, factor, factor)(x)])
        for _ in range(2 if batch_norm else 1):
            x = layers.Conv2D(
                channels, 3, padding="same", kernel_initializer="he_normal", use_bias=not batch_norm
            )(x)
            if batch_norm:
                x = layers.BatchNormalization(momentum=0.9)(x)
            x = layers.ReLU()(x)
        previous_stride = stride
    return x
