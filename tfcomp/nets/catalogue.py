"""The table of backbones. It needs no TensorFlow, so a mistyped name or path shows at once."""

import difflib
from dataclasses import replace
from pathlib import Path

from tfcomp.core.errors import InputError
from tfcomp.nets.backbones import Backbone, applications
from tfcomp.nets.backbones.base import HUB
from tfcomp.nets.backbones.hub import HubModel
from tfcomp.nets.backbones.own import OwnModel
from tfcomp.nets.backbones.se_resnext import SEResNeXt50
from tfcomp.nets.backbones.vgg_like import VggLike

DEFAULT = "hf://timm/resnet18.tv_in1k"
SECOND = "hf://facebook/dinov2-small"  # which a pilot tries beside the default
# Each has its default weights. Any other name is taken for the user's own or a hub model.
BACKBONES: tuple[Backbone, ...] = (*applications.ALL, SEResNeXt50(), VggLike())


def choose(name: str, weights: str = "auto") -> Backbone:
    """The backbone that `--backbone` and `--weights` name. Nothing is downloaded or built."""
    backbone = _named(name)
    keyword = weights.lower()
    if keyword == "imagenet":
        backbone = replace(backbone, weights="imagenet")
    elif keyword in ("random", "none"):
        backbone = replace(backbone, weights="random")
    elif weights.startswith(HUB):
        if not backbone.takes_hub_weights:
            raise InputError(
                f"{backbone.name} cannot take weights from the hub. Try --backbone={weights}."
            )
        backbone = replace(backbone, weights=weights)
    elif keyword != "auto":
        backbone = replace(backbone, weights=str(Path(weights).expanduser().absolute()))
    backbone.check_weights()
    return backbone


def fetch(backbone: Backbone) -> None:
    """Download the weights now, so that a failure shows before the long work."""
    backbone.fetch()


def _named(name: str) -> Backbone:
    known = {backbone.name.casefold(): backbone for backbone in BACKBONES}
    backbone = known.get(name.casefold()) or OwnModel.named(name) or HubModel.named(name)
    if backbone:
        return backbone
    suggestions = difflib.get_close_matches(name.casefold(), known) or known
    names = ", ".join(known[key].name for key in suggestions)
    raise InputError(
        f"--backbone={name} is unknown. Name a Keras Application or a built-in backbone ({names}), "
        f"a hub model such as {DEFAULT}, a folder that holds one, or your own model as "
        "MODULE:NAME, FILE.py:NAME or FILE.keras."
    )
