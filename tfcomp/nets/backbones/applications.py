"""Keras Applications."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tfcomp.nets.backbones import timm_weights
from tfcomp.nets.backbones.base import HUB, IMAGENET_STD, Backbone, Scaling

if TYPE_CHECKING:
    import keras

_FROM_THE_HUB = (
    " Where Keras's own weights cannot be fetched, use "
    "--backbone=DenseNet121 --weights=hf://timm/densenet121.ra_in1k."
)


@dataclass(frozen=True)
class Family:
    """Applications that share a module of `keras.applications`, and what they have in common."""

    module: str
    names: str  # with spaces between
    min_side: int = 32
    tracing_side: int = 256
    has_batch_norm: bool = True
    std_as_variance: bool = False  # whether the published weights need `_correct_variance`


FAMILIES = (
    Family(
        "convnext",
        "ConvNeXtTiny ConvNeXtSmall ConvNeXtBase ConvNeXtLarge ConvNeXtXLarge",
        has_batch_norm=False,
    ),
    Family("densenet", "DenseNet121 DenseNet169 DenseNet201"),
    Family("efficientnet", " ".join(f"EfficientNetB{n}" for n in range(8)), std_as_variance=True),
    Family(
        "efficientnet_v2",
        " ".join(f"EfficientNetV2{size}" for size in ("B0", "B1", "B2", "B3", "S", "M", "L")),
    ),
    Family("mobilenet", "MobileNet"),
    Family("mobilenet_v2", "MobileNetV2"),
    Family("mobilenet_v3", "MobileNetV3Small MobileNetV3Large"),
    Family("resnet", "ResNet50 ResNet101 ResNet152"),
    Family("resnet_v2", "ResNet50V2 ResNet101V2 ResNet152V2"),
    Family("inception_resnet_v2", "InceptionResNetV2", min_side=75),
    Family("inception_v3", "InceptionV3", min_side=75),
    Family("nasnet", "NASNetLarge NASNetMobile", tracing_side=384),
    Family("vgg16", "VGG16", has_batch_norm=False),
    Family("vgg19", "VGG19", has_batch_norm=False),
    Family("xception", "Xception", min_side=71),
)


@dataclass(frozen=True, kw_only=True)
class Application(Backbone):
    family: Family

    has_top = True

    @property
    def has_batch_norm(self) -> bool:
        return self.family.has_batch_norm

    @property
    def min_side(self) -> int:
        return self.family.min_side

    @property
    def tracing_side(self) -> int:
        return self.family.tracing_side

    def check_size(self, size: tuple[int, int], with_top: bool = False) -> None:
        if not with_top:  # otherwise Keras never sees our size, and its minimum does not apply
            super().check_size(size)

    def model(self, size: tuple[int, int], with_top: bool) -> keras.Model:
        import keras

        construct = getattr(keras.applications, self.name)
        layout: dict[str, object]
        if with_top:
            # With its top, an application is built at its own size. Tracing applies it to ours.
            layout = {"include_top": True, "classifier_activation": None}
        else:
            layout = {"include_top": False, "input_shape": (*size, 3)}
        # Building it without weights first shows a size that does not fit before any download.
        if self.weights != "imagenet" or not with_top:
            model = construct(weights=None, **layout)
        try:
            if self.weights == "imagenet":
                model = construct(weights="imagenet", **layout)
            elif self.local:
                model.load_weights(self.local)
        except Exception as error:  # Keras raises a bare Exception when a download fails
            raise self.load_error(error, "" if self.local else _FROM_THE_HUB) from None
        if self.local and self.family.std_as_variance:
            _correct_variance(model)
        return model

    def scaling(self) -> Scaling:
        import keras

        # Every family's preprocessing is affine, so three colours determine it.
        preprocess = getattr(keras.applications, self.family.module).preprocess_input
        colours = np.array([[[[0, 0, 0], [255, 0, 0], [255, 255, 255]]]], float)
        black, red, white = preprocess(colours)[0, 0]
        scale = (white - black) / 255
        return Scaling(scale.tolist(), black.tolist(), bgr=bool(red[0] == black[0]))


def _correct_variance(model: keras.Model) -> None:
    """EfficientNet's published weights hold the standard deviation where the variance belongs.

    Keras adds a layer that makes up for it, but only when it downloads the weights itself.
    """
    import keras

    norm = next(layer for layer in model.layers if isinstance(layer, keras.layers.Normalization))
    if np.allclose(norm.adapt_variance.numpy(), IMAGENET_STD, atol=1e-4):
        norm.adapt_variance.assign(np.square(IMAGENET_STD))
        norm.finalize_state()


@dataclass(frozen=True, kw_only=True)
class DenseNet(Application):
    """timm's DenseNets are the same networks, so their weights serve too."""

    takes_hub_weights = True

    def fetch(self) -> Path | None:
        return timm_weights.download(self.weights) if self.weights.startswith(HUB) else self.local

    def model(self, size: tuple[int, int], with_top: bool) -> keras.Model:
        path = self.fetch()
        if not (path and path.suffix == ".safetensors"):
            return super().model(size, with_top)
        model = replace(self, weights="random").model(size, with_top)
        timm_weights.load(self, model, path, timm_weights.densenet_name)
        return model


ALL = tuple(
    (DenseNet if family.module == "densenet" else Application)(name, family=family)
    for family in FAMILIES
    for name in family.names.split()
)
