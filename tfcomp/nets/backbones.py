"""Building a backbone: the calls that lead from uint8 pixels to its last feature map."""

import contextlib
import io
import sys
from dataclasses import dataclass

import keras
import numpy as np
from safetensors import SafetensorError

from tfcomp.core import files
from tfcomp.core.errors import InputError
from tfcomp.nets import catalogue, graph, se_resnext, vgg_like
from tfcomp.nets.layers import InputScaling

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Backbone:
    pixels: keras.KerasTensor
    steps: list[graph.Step]
    ends: list[int]  # how many steps lie before the end of each stage

    @property
    def stages(self) -> list[keras.KerasTensor]:
        return [self.steps[end - 1].output for end in self.ends]

    def last_steps(self, stages: int) -> list[graph.Step]:
        return self.steps[[0, *self.ends][-stages - 1] :]


def build(
    choice: catalogue.Choice, size: tuple[int, int], with_top: bool = False, options: vgg_like.Options | None = None
) -> Backbone:
    """`with_top` keeps the 1000-way ImageNet layer, whose logits are then the last stage's output."""
    shape = (*size, 3)
    try:
        if choice.family == "applications":
            model, scaling = _application(choice, shape, with_top)
        elif choice.family == "hub":
            model, scaling = _hub(choice, shape, with_top)
        elif choice.family == catalogue.SE_RESNEXT:
            model, scaling = _se_resnext(choice, shape)
        else:
            model = vgg_like.build(shape, options or vgg_like.Options())
            scaling = InputScaling([1 / 127.5] * 3, [-1.0] * 3)
        pixels = keras.Input(shape, dtype="uint8")
        scaled = scaling(pixels)
        steps = [graph.Step(scaling, ((pixels,), {}), scaled), *graph.trace(model, scaled)]
    except InputError:
        raise
    except ValueError as error:
        raise InputError(
            f"{choice.name} cannot take {size[0]} x {size[1]} pixels. Change --image_size.\n{str(error).strip()[:300]}"
        ) from None
    for step in steps:
        for layer in step.operation._flatten_layers() if isinstance(step.operation, keras.Layer) else ():
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.momentum = min(layer.momentum, 0.9)  # slower statistics are still stale after a short fine-tune
    return Backbone(pixels, steps, graph.stage_ends(steps))


def _application(
    choice: catalogue.Choice, shape: tuple[int, int, int], with_top: bool
) -> tuple[keras.Model, InputScaling]:
    construct = getattr(keras.applications, choice.name)
    # With its top, an application insists on its own size. Tracing then applies it to ours.
    layout = (
        {"include_top": True, "classifier_activation": None}
        if with_top
        else {"include_top": False, "input_shape": shape}
    )
    if choice.weights != "imagenet" or not with_top:
        model = construct(weights=None, **layout)  # a size that does not fit shows here, before any download
    try:
        if choice.weights == "imagenet":
            model = construct(weights="imagenet", **layout)
        elif choice.local:
            model.load_weights(choice.local)
    except Exception as error:  # Keras raises a bare Exception when a download fails
        raise catalogue.unavailable(choice, error) from None

    if choice.local and choice.name.startswith("EfficientNetB"):
        # The published weights hold the deviation where the variance belongs. Keras adds a layer
        # that makes up for it, but only when it downloads them itself.
        norm = next(layer for layer in model.layers if isinstance(layer, keras.layers.Normalization))
        if np.allclose(norm.adapt_variance.numpy(), _IMAGENET_STD, atol=1e-4):
            norm.adapt_variance.assign(np.square(_IMAGENET_STD))
            norm.finalize_state()

    # Every family's own scaling is affine, so black, red and white tell all of it.
    preprocess = sys.modules[construct.__module__].preprocess_input
    black, red, white = preprocess(np.array([[[[0, 0, 0], [255, 0, 0], [255, 255, 255]]]], float))[0, 0]
    return model, InputScaling(((white - black) / 255).tolist(), black.tolist(), bgr=bool(red[0] == black[0]))


def _se_resnext(choice: catalogue.Choice, shape: tuple[int, int, int]) -> tuple[keras.Model, InputScaling]:
    weights = catalogue.se_resnext_weights(choice)
    try:
        model = se_resnext.build(shape, weights)
    except (SafetensorError, KeyError, ValueError) as error:
        raise catalogue.unavailable(choice, error) from None
    spread = np.array(_IMAGENET_STD)
    return model, InputScaling((1 / (255 * spread)).tolist(), (-np.array(_IMAGENET_MEAN) / spread).tolist())


def _hub(choice: catalogue.Choice, shape: tuple[int, int, int], with_top: bool) -> tuple[keras.Model, InputScaling]:
    folder = catalogue.fetch_preset(choice)
    scaling = InputScaling(*catalogue.preset_scaling(folder))
    import keras_hub

    # Convolutional networks take any size; a transformer's position embeddings are made for one.
    sized = {"image_shape": shape} if "patch_size" in files.read_json(folder / "config.json") else {}
    if sized and shape[0] != shape[1]:
        raise InputError(f"{choice.name} needs a square --image_size.")
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # some converters print every weight's name
            if with_top:
                model = keras_hub.models.ImageClassifier.from_preset(
                    str(folder), load_weights=choice.pretrained, preprocessor=None
                )
            else:
                model = keras_hub.models.Backbone.from_preset(str(folder), load_weights=choice.pretrained, **sized)
    except Exception as error:  # each converter fails in its own way
        raise catalogue.unavailable(choice, error) from None
    return model, scaling
