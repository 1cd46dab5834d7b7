"""Which backbones there are and where their weights lie. Needs no TensorFlow, so mistakes show at once."""

import difflib
import re
import textwrap
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tfcomp.core import files
from tfcomp.core.errors import InputError

DEFAULT = "hf://timm/resnet18.tv_in1k"
VGG_LIKE = "vgg_like"
SE_RESNEXT, _SE_RESNEXT_WEIGHTS = "SEResNeXt50", "hf://timm/seresnext50_32x4d.racm_in1k"
APPLICATIONS = (
    *(f"ConvNeXt{size}" for size in ("Tiny", "Small", "Base", "Large", "XLarge")),
    *(f"DenseNet{depth}" for depth in (121, 169, 201)),
    *(f"EfficientNetB{size}" for size in range(8)),
    *(f"EfficientNetV2{size}" for size in ("B0", "B1", "B2", "B3", "S", "M", "L")),
    *(f"MobileNet{version}" for version in ("", "V2", "V3Small", "V3Large")),
    *(f"ResNet{depth}{version}" for depth in (50, 101, 152) for version in ("", "V2")),
    *("InceptionResNetV2", "InceptionV3", "NASNetLarge", "NASNetMobile", "VGG16", "VGG19", "Xception"),
)
_NO_BATCH_NORM = re.compile(r"vgg\d|convnext|dino|vit|deit", re.IGNORECASE)


@dataclass(frozen=True)
class Choice:
    """A backbone by its full name, and its weights: "imagenet", "random" or a path."""

    name: str
    weights: str

    @property
    def family(self) -> str:
        return (
            "applications" if self.name in APPLICATIONS else self.name if self.name in (VGG_LIKE, SE_RESNEXT) else "hub"
        )

    @property
    def pretrained(self) -> bool:
        return self.weights != "random"

    @property
    def local(self) -> Path | None:
        return None if self.weights in ("imagenet", "random") else Path(self.weights)

    @property
    def fine_tuning_rate(self) -> float:
        """Without BatchNorm, Adam at 1e-3 wipes out what a network has learnt."""
        return 5e-5 if self.pretrained and _NO_BATCH_NORM.search(self.name) else 1e-3


def choose(backbone: str, weights: str) -> Choice:
    """From the flags `--backbone` and `--weights`."""
    known = {name.casefold(): name for name in (*APPLICATIONS, VGG_LIKE, SE_RESNEXT)}
    if backbone.casefold() in known:
        name = known[backbone.casefold()]
    elif Path(backbone, "config.json").is_file():
        name = str(Path(backbone).absolute())
    elif re.fullmatch(r"(hf://)?\w[\w.-]*/[\w.-]+", backbone):
        name = "hf://" + backbone.removeprefix("hf://")
    else:
        close = [known[name] for name in difflib.get_close_matches(backbone.casefold(), known)]
        raise InputError(
            f"--backbone={backbone} is unknown. Name a Keras Application ({', '.join(close or APPLICATIONS)}), "
            f"a hub model such as {DEFAULT}, a folder that holds one, {SE_RESNEXT} or {VGG_LIKE}."
        )

    word = {"none": "random", "auto": "random" if name == VGG_LIKE else "imagenet"}.get(
        weights.lower(), weights.lower()
    )
    choice = Choice(name, word if word in ("imagenet", "random") else str(Path(weights).expanduser().absolute()))
    if name == VGG_LIKE and choice.pretrained:
        raise InputError(f"{VGG_LIKE} is trained from scratch. Leave out --weights.")
    if choice.local and not (choice.local / "config.json" if choice.family == "hub" else choice.local).is_file():
        wanted = "a folder with the model's config.json and weights" if choice.family == "hub" else "a weights file"
        raise InputError(f"--weights={weights}: expected imagenet, random or {wanted}.")
    return choice


def fetch(choice: Choice) -> None:
    """Download what can be without TensorFlow, so that a wrong name shows before the long work."""
    if choice.family == "hub":
        fetch_preset(choice)
    elif choice.family == SE_RESNEXT:
        se_resnext_weights(choice)


def se_resnext_weights(choice: Choice) -> Path | None:
    if choice.weights != "imagenet":
        return choice.local
    return fetch_preset(Choice(_SE_RESNEXT_WEIGHTS, "imagenet")) / "model.safetensors"


@cache
def fetch_preset(choice: Choice) -> Path:
    """The folder of a hub model, downloaded if need be."""
    if choice.local or not choice.name.startswith("hf://"):
        return choice.local or Path(choice.name)
    from huggingface_hub import snapshot_download

    name, weights = choice.name.removeprefix("hf://"), ("*.safetensors", "*.h5") * choice.pretrained
    # A whole copy spares the network, and keeps a resumed run's weights the same.
    with suppress(FileNotFoundError, ValueError):
        folder = Path(snapshot_download(name, allow_patterns=["*.json", *weights], local_files_only=True))
        if (folder / "config.json").is_file() and (not weights or any(any(folder.glob(one)) for one in weights)):
            return folder
    try:
        return Path(snapshot_download(name, allow_patterns=["*.json", *weights]))
    except Exception as error:  # the client's errors share no base class across its versions
        raise unavailable(choice, error) from None


def unavailable(choice: Choice, error: Exception) -> InputError:
    reason = textwrap.shorten(str(error), 240, placeholder=" ...")
    return InputError(
        f"Cannot load {choice.name} with --weights={choice.weights}: {reason}\n"
        "Check the name and the connection, give --weights a local copy, or pass --weights=random."
    )


def preset_scaling(folder: Path) -> tuple[list[float], list[float]]:
    """The scale and offset of each channel, from where KerasHub, timm or Transformers keep them."""

    def config(name: str) -> dict:
        return files.read_json(folder / name) if (folder / name).is_file() else {}

    if converter := config("image_converter.json").get("config"):
        scale, offset = (converter.get(key) or default for key, default in (("scale", 1.0), ("offset", 0.0)))
        return (scale if isinstance(scale, list) else [scale] * 3), (
            offset if isinstance(offset, list) else [offset] * 3
        )
    stated = config("config.json").get("pretrained_cfg") or config("preprocessor_config.json")
    mean, std = (stated.get(key) or stated.get(f"image_{key}") for key in ("mean", "std"))
    if not (mean and std):
        raise InputError(f"{folder} does not say how to scale pixels. Is it an image model, with all its JSON files?")
    return [1 / (255 * s) for s in std], [-m / s for m, s in zip(mean, std, strict=True)]
