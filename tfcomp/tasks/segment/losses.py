"""Each crop's loss. Logits and masks are `(crops, height, width, classes)`; masks are 0 to 1."""

import numpy as np
from keras import KerasTensor, ops

_MISSED_WEIGHT = 0.15  # of the cross-entropy on a defect's own pixels, beside its Dice loss
_CERTAIN_NO = -30.0  # a logit
type Tensor = np.ndarray | KerasTensor


def image_logits(cells: Tensor) -> Tensor:
    """The gate's logits for whole images, `(images, classes)`: those of the highest cells."""
    return ops.max(cells, axis=(1, 2))


def _cross_entropy(logits: Tensor, truth: Tensor) -> Tensor:
    return ops.softplus(logits) - truth * logits


def _is_pooled(logits: Tensor, masks: Tensor) -> bool:
    """Whether there is one logit for the whole crop, as with `--gate=any`."""
    return logits.shape[1:3] != masks.shape[1:3]


def without_unsure(logits: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    """Take the unsure pixels, which are the masks' last channel, out of any loss.

    There the prediction and the truth both become a certain "no", which has no loss or gradient.
    """
    unsure = masks[..., -1:]
    masks = masks[..., :-1]
    if _is_pooled(logits, masks):
        return logits, masks
    ignored = unsure > 0.5
    # In a cell that is partly unsure, the other pixels decide.
    masks = ops.minimum(masks / ops.maximum(1 - unsure, 0.5), 1)
    return ops.where(ignored, _CERTAIN_NO, logits), ops.where(ignored, 0.0, masks)


def unet_losses(
    logits: Tensor, masks: Tensor, class_weights: np.ndarray, dice_weight: float
) -> Tensor:
    """Cross-entropy, plus a Dice loss for each mask that is not empty.

    As in the score, a small defect then weighs as much as a large one. The Dice loss has no
    gradient for a defect that is missed entirely, so it comes with the mean cross-entropy of the
    defect's own pixels.
    """
    losses = ops.mean(_cross_entropy(logits, masks), axis=(1, 2)) * logits.shape[-1]
    if dice_weight:
        probabilities = ops.sigmoid(logits)
        intersection = ops.sum(probabilities * masks, axis=(1, 2))
        predicted_area = ops.sum(probabilities, axis=(1, 2))
        true_area = ops.sum(masks, axis=(1, 2))
        missed = ops.sum(masks * ops.softplus(-logits), axis=(1, 2)) / ops.maximum(true_area, 1)
        weight = dice_weight * ops.minimum(true_area, 1)
        dice = 2 * intersection / (predicted_area + true_area + 1e-3)
        losses += weight * (1 - dice + _MISSED_WEIGHT * missed)
    return ops.sum(losses * class_weights, axis=1)


def pooled_losses(
    logits: Tensor, masks: Tensor, class_weights: np.ndarray, dice_weight: float
) -> Tensor:
    """Cross-entropy, plus each class's Dice loss over all crops, which every crop is given.

    As in a pooled score, all pixels then weigh the same.
    """
    classes = logits.shape[-1]
    losses = ops.mean(_cross_entropy(logits, masks), axis=(1, 2))
    if dice_weight:
        probabilities = ops.sigmoid(logits)
        intersection = ops.sum(probabilities * masks, axis=(0, 1, 2))
        predicted_area = ops.sum(probabilities, axis=(0, 1, 2))
        true_area = ops.sum(masks, axis=(0, 1, 2))
        dice = 2 * intersection / (predicted_area + true_area + 1e-3)
        losses += dice_weight / classes * ops.minimum(true_area, 1) * (1 - dice)
    return ops.sum(losses * class_weights, axis=1)


def gate_losses(logits: Tensor, masks: Tensor, class_weights: np.ndarray) -> Tensor:
    """A loss for which defects a crop holds and, if the gate has cells, for where they are."""
    marked = ops.cast(masks > 0.02, "float32")
    present = ops.max(marked, axis=(1, 2))
    if _is_pooled(logits, masks):
        return _cross_entropy(logits[:, 0, 0, 0], ops.max(present, axis=1))
    whole_crop = ops.sum(_cross_entropy(image_logits(logits), present) * class_weights, axis=1)
    return unet_losses(logits, marked, class_weights, dice_weight=0.5) + 0.25 * whole_crop
