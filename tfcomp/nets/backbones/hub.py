"""Models from the Hugging Face hub, or folders that hold one, as KerasHub converts them."""

import contextlib
import io
import math
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from tfcomp.core import files
from tfcomp.core.errors import InputError
from tfcomp.nets.backbones.base import HUB, Backbone, Scaling

if TYPE_CHECKING:
    import keras

_NO_BATCH_NORM = re.compile(r"vgg\d|convnext|dino|vit|deit", re.IGNORECASE)
_LONGEST_WAIT = 86_400  # seconds


@dataclass(frozen=True)
class HubModel(Backbone):
    """Its name is `hf://OWNER/MODEL`, or a folder's absolute path."""

    has_top = True

    @classmethod
    def named(cls, name: str) -> HubModel | None:
        """The model, if the name is a folder that holds one or has the form of a hub address."""
        if Path(name, "config.json").is_file():
            return cls(str(Path(name).absolute()))
        repository = name.removeprefix(HUB)
        if re.fullmatch(r"\w[\w.-]*/[\w.-]+", repository):
            return cls(HUB + repository)
        return None

    @property
    def has_batch_norm(self) -> bool:
        # The name is all there is to go by, since the rate is settled before any download.
        return not _NO_BATCH_NORM.search(self.name)

    def check_weights(self) -> None:
        if self.local and not (self.local / "config.json").is_file():
            raise InputError(
                f"--weights={self.local}: expected imagenet, random "
                "or a folder with the model's config.json and weights."
            )

    def nearest_size(self, size: tuple[int, int]) -> tuple[int, int]:
        patch = self._config("config.json").get("patch_size")
        if not patch:
            return size
        side = patch * max(2, round(math.sqrt(size[0] * size[1]) / patch))
        return side, side

    def check_size(self, size: tuple[int, int], with_top: bool = False) -> None:
        if self._is_transformer() and size[0] != size[1]:
            raise InputError(f"{self.name} needs a square --image_size.")
        if vit := self._vit_sides():
            side, patch = vit
            if size[0] % patch or size[1] % patch:
                raise self.size_error(size, f"It needs a multiple of {patch}.")
            if with_top and size != (side, side):
                raise self.size_error(size, f"With --head=imagenet, it needs {side}.")

    def fetch(self) -> Path:
        if self.local:
            return self.local
        if not self.name.startswith(HUB):
            return Path(self.name)
        try:
            return _download(self.name.removeprefix(HUB), self.pretrained)
        except Exception as error:  # the client's errors share no base class across its versions
            raise self.load_error(error) from None

    def model(self, size: tuple[int, int], with_top: bool) -> keras.Model:
        import keras_hub

        from tfcomp.nets import transformer

        options: dict[str, object] = {"load_weights": self.pretrained}
        if with_top:
            kind = keras_hub.models.ImageClassifier
            options["preprocessor"] = None
        else:
            kind = keras_hub.models.Backbone
            # Position embeddings are made for one size. KerasHub resizes them, except a ViT's.
            if self._is_transformer() and not self._vit_sides():
                options["image_shape"] = (*size, 3)
        folder = str(self.fetch())
        try:
            with contextlib.redirect_stdout(io.StringIO()):  # some converters print every weight
                model = kind.from_preset(folder, **options)
        except Exception as error:  # each converter fails in its own way
            raise self.load_error(error) from None
        if isinstance(model, keras_hub.models.ViTBackbone):
            return _resized_vit(model, size)
        if isinstance(model, keras_hub.models.DINOV2Backbone) and not model.use_swiglu_ffn:
            return transformer.with_fused_blocks(model)
        return model

    def scaling(self) -> Scaling:
        """From wherever KerasHub, timm or Transformers keep it."""
        converter = self._config("image_converter.json").get("config")
        if converter:
            scale = _per_channel(converter.get("scale") or 1.0)
            offset = _per_channel(converter.get("offset") or 0.0)
            return Scaling(scale, offset)
        timm_config = self._config("config.json").get("pretrained_cfg")
        stated = timm_config or self._config("preprocessor_config.json")
        mean = stated.get("mean") or stated.get("image_mean")
        std = stated.get("std") or stated.get("image_std")
        if not (mean and std):
            problem = f"{self.fetch()} does not say how to scale pixels."
            raise InputError(f"{problem} Is it an image model, with all its JSON files?")
        return Scaling.standardising(mean, std)

    def _config(self, name: str) -> dict:
        path = self.fetch() / name
        return files.read_json(path) if path.is_file() else {}

    def _is_transformer(self) -> bool:
        return "patch_size" in files.read_json(self.fetch() / "config.json")

    def _vit_sides(self) -> tuple[int, int] | None:
        """Of the images and the patches, if it is a ViT of Transformers."""
        config = self._config("config.json")
        if config.get("model_type") != "vit":
            return None
        return config["image_size"], config["patch_size"]


def _resized_vit(vit: keras.Model, size: tuple[int, int]) -> keras.Model:
    """The ViT for another size. Its position embeddings are interpolated, as in the ViT paper."""
    from keras import ops

    if tuple(vit.image_shape[:2]) == size:
        return vit
    resized = type(vit).from_config(vit.get_config() | {"image_shape": (*size, 3)})
    old_grid, new_grid = (
        (height // vit.patch_size[0], width // vit.patch_size[1])
        for height, width, _ in (vit.image_shape, resized.image_shape)
    )
    positions = vit.get_layer("vit_patching_and_embedding").position_embedding.weights[0]
    class_tokens = int(vit.use_class_token)
    grid = ops.reshape(positions[class_tokens:], (*old_grid, -1))
    patches = ops.reshape(ops.image.resize(grid, new_grid, "bicubic"), (-1, vit.hidden_dim))
    new_positions = ops.concatenate([positions[:class_tokens], patches])
    for old, new in zip(vit.weights, resized.weights, strict=True):
        new.assign(new_positions if old is positions else old)
    return resized


def _per_channel(value: float | list[float]) -> list[float]:
    return value if isinstance(value, list) else [value] * 3


@cache
def _download(repository: str, with_weights: bool) -> Path:
    from huggingface_hub import constants, snapshot_download

    weight_patterns = ["*.safetensors", "*.h5"] if with_weights else []
    patterns = ["*.json", *weight_patterns]
    # A complete cached copy needs no network, and keeps a resumed run's weights the same.
    with contextlib.suppress(FileNotFoundError, ValueError):
        folder = Path(snapshot_download(repository, allow_patterns=patterns, local_files_only=True))
        has_weights = any(any(folder.glob(pattern)) for pattern in weight_patterns)
        if (folder / "config.json").is_file() and (has_weights or not with_weights):
            return folder
    # Mirrors of the hub are set up with a timeout of years, which overflows in the HTTP client.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT)
    return Path(snapshot_download(repository, allow_patterns=patterns))
