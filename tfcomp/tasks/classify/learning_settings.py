"""The flags for what a classifier learns from, and by which loss."""

from dataclasses import dataclass
from pathlib import Path

from tfcomp.core.errors import InputError
from tfcomp.core.options import Settings, option, place

AUGMENTATIONS = ("crop", "colour", "erasing", "mixup", "cutmix")
NO_AUGMENTATION = "none"


@dataclass(frozen=True, kw_only=True)
class LearningSettings(Settings):
    augment: tuple[str, ...] = option(
        (),
        f"Random changes to the training images: any of {', '.join(AUGMENTATIONS)}; or "
        "none. The full recipe with Muon has crop and colour. The other recipes can then not cache "
        "their frozen stages, and are several times slower.",
    )
    label_smoothing: float = option(
        0.0, "Move the labels this far towards equal probabilities, as in 0.1.", least=0, below=1
    )
    focal_gamma: float = option(
        0.0, "The exponent of the focal loss, as in 2. At 0 it is cross-entropy.", least=0
    )
    class_weights: str = option(
        "", "Weights of classes or tags in the loss, not in the score: balanced, or cat=2,dog=0.5."
    )
    weight_column: str = option(
        "", "The column of --labels with each row's weight in the loss, not in the score."
    )
    average_weights: float | None = option(
        None,
        "Keep the mean of the network's weights over this last share of the steps. The full "
        "recipe with Muon has 0.25.",
        least=0,
        below=1,
    )
    pseudo_labels: bool = option(
        False, "Each fold labels --test_images with its own model, and trains again with them."
    )
    teacher: Path | None = place(
        "For distil: the run whose answers one small network learns. It brings its input and folds."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        names = {name.lower().replace("color", "colour") for name in self.augment}
        if names == {NO_AUGMENTATION}:
            object.__setattr__(self, "augment", (NO_AUGMENTATION,))
            return
        if unknown := sorted(names - set(AUGMENTATIONS)):
            raise InputError(f"--augment={unknown[0]}: expected any of {', '.join(AUGMENTATIONS)}.")
        object.__setattr__(self, "augment", tuple(name for name in AUGMENTATIONS if name in names))

    @property
    def learning_flags(self) -> list[str]:
        """Those of these flags that are on. The probe takes none of them."""
        given = [name for name in self.given() if name in LearningSettings.names()]
        return [name for name in given if getattr(self, name) not in (0, (NO_AUGMENTATION,))]
