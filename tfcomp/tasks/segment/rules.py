"""From probabilities to masks: the rule of each class, and the vote of several models."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from tfcomp.tasks.segment import rle
from tfcomp.tasks.segment.annotations import Masks
from tfcomp.tasks.segment.maps import Maps, to_native_size


@dataclass(frozen=True)
class Rule:
    """The post-processing of one class. Areas are in pixels of the original image."""

    gate: float = 0.5  # the gate's threshold
    threshold: float = 0.5  # a pixel's
    smallest_component: int = 0
    smallest_total: int = 0

    def mask(self, probabilities: np.ndarray) -> np.ndarray:
        """Booleans `(height, width)`. The gate is not applied here."""
        above = (probabilities > self.threshold).view(np.uint8)
        _, labels, stats, _ = cv2.connectedComponentsWithStats(above)
        areas = stats[:, cv2.CC_STAT_AREA]
        keep = areas >= self.smallest_component
        keep[0] = False  # the background
        if areas[keep].sum() < self.smallest_total:
            keep[:] = False
        return keep[np.asarray(labels, np.int32)]


ALWAYS_EMPTY = Rule(gate=1.0, threshold=1.0)


def decide(
    maps: Sequence[Maps],
    rules: Sequence[Sequence[Rule]],
    size: Sequence[int],
    gates_first: bool = True,
    exclusive: bool = False,
) -> Masks:
    """An image's masks, from the maps and the rules of one model or of several that vote.

    A pixel needs more than half of the votes. With `gates_first` the gates vote, and then all the
    U-Nets do. Otherwise a U-Net votes only if its own gate has passed the image. If classes are
    `exclusive`, a pixel that several of them claim goes to the one whose voters are surest.
    """
    height, width = map(int, size)
    majority = len(maps) // 2 + 1
    masks = {}
    surest = np.zeros((height, width), np.float32)
    owner = np.full((height, width), -1, np.int8)
    for class_id in sorted({class_id for one in maps for class_id in one.planes}):
        class_rules = [own[class_id] for own in rules]
        passed = [
            one.gate[class_id] >= np.float32(rule.gate)
            for one, rule in zip(maps, class_rules, strict=True)
        ]
        if sum(passed) < majority:
            continue
        votes = np.zeros((height, width), np.uint16)
        support = np.zeros((height, width), np.float32)
        for one, rule, own_gate_passed in zip(maps, class_rules, passed, strict=True):
            if class_id in one.planes and (gates_first or own_gate_passed):
                probabilities = to_native_size(one.planes[class_id], height, width)
                vote = rule.mask(probabilities)
                votes += vote
                support += vote * probabilities
        masks[class_id] = votes >= majority
        if exclusive:
            wins = masks[class_id] & (support > surest)
            surest[wins] = support[wins]
            owner[wins] = class_id
    if exclusive:
        masks = {class_id: owner == class_id for class_id in masks}
    return {class_id: rle.encode(mask) for class_id, mask in masks.items() if mask.any()}
