"""Images without a mask file or a row: they may be clean, or not annotated yet."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress

import cv2
import numpy as np

from tfcomp.core.errors import InputError, listing
from tfcomp.images import decode
from tfcomp.tasks.segment import rle
from tfcomp.tasks.segment.annotations import Annotations, Masks, defects
from tfcomp.tasks.segment.file_settings import MaskSettings
from tfcomp.tasks.segment.likeness import are_alike

_CLEAN_NAME = re.compile(
    r"(?<![a-z])(?<!not.)(?<!no.)"
    r"(good|ok|clean|normal|negative|(no|non).?defect(s|ive)?|(defect.?)?free)(?![a-z])"
)
_SIDE = 128  # images are compared at this size or less
_MOST_ANNOTATED = 48
_MOST_UNLISTED = 60
_PIXELS = 300  # of background from each image; a third as many of defect
_UNITS = 64  # of the classifier's hidden layer


@dataclass(frozen=True)
class Detections:
    """What a quick pixel classifier, fitted to annotated images, finds in the others."""

    skill: float  # on held-out images: its true positive rate minus its false positive rate
    defective: float  # the estimated share of the others that show a defect


def _features(file: decode.ImageFile) -> np.ndarray:
    """`(height, width, features)`: colour, contrast with the surroundings, and texture."""
    scale = min(1, _SIDE / (file.height * file.width) ** 0.5)
    size = [max(1, round(side * scale)) for side in (file.height, file.width)]
    image = decode.read_all(lambda _: file.decode(), [file.path])[0]
    pixels = decode.resize(image, size[0], size[1]).astype(np.float32)
    fine, middle, wide = (cv2.GaussianBlur(pixels, (0, 0), sigma) for sigma in (0.8, 2, 6))
    grey = np.full(3, 1 / 3, np.float32)
    texture = cv2.GaussianBlur(np.abs(pixels - middle) @ grey, (0, 0), 2)
    usual_colour = np.median(fine[::4, ::4], axis=(0, 1))
    usual_texture = np.median(texture[::4, ::4])
    contrasts = [(fine - middle) @ grey, (middle - wide) @ grey, texture - usual_texture]
    return np.dstack([fine, fine - usual_colour, texture, *contrasts])


def _areas(
    masks: Masks,
    file: decode.ImageFile,
    shape: tuple[int, ...],
) -> tuple[np.ndarray, np.ndarray]:
    """At the features' size: the defects, and what lies well away from everything marked."""

    def shrunk(some: Masks) -> np.ndarray:
        runs = rle.union(np.concatenate(list(some.values())))
        mask = np.ascontiguousarray(rle.decode(runs, file.height, file.width), np.float32)
        return cv2.resize(mask, (shape[1], shape[0]), interpolation=cv2.INTER_AREA)

    inside = shrunk(defects(masks))
    near = cv2.dilate(shrunk(masks), np.ones((7, 7), np.uint8))
    return inside >= inside.max() / 2, near == 0


def _fit_classifier(
    negatives: np.ndarray, positives: np.ndarray, random: np.random.Generator
) -> Callable[[np.ndarray], np.ndarray]:
    """Ridge regression on a random hidden layer. Importing scikit-learn would take longer."""
    both = np.vstack([negatives, positives])
    targets = np.repeat([0, 1], [len(negatives), len(positives)])
    weights = random.normal(0, 0.5, (both.shape[1], _UNITS)) / (both.std(0)[:, None] + 1e-3)
    biases = random.normal(size=_UNITS) - both.mean(0) @ weights

    def hidden(features: np.ndarray) -> np.ndarray:
        return np.tanh(features @ weights.astype(np.float32) + biases.astype(np.float32))

    units = hidden(both)
    output = np.linalg.solve(units.T @ units + 10 * np.eye(_UNITS), units.T @ targets)
    return lambda features: np.clip(hidden(features) @ output.astype(np.float32), 0, 1)


def detect_defects(
    images: Sequence[decode.ImageFile],
    masks: Sequence[Masks],
    unlisted: np.ndarray,
) -> Detections:
    random = np.random.default_rng(0)
    annotated = random.permutation([row for row, one in enumerate(masks) if defects(one)])
    examples = []
    for row in annotated[:_MOST_ANNOTATED].tolist():
        features = _features(images[row])
        inside, outside = _areas(masks[row], images[row], features.shape)
        if outside.any():
            examples.append((features, inside, outside))
    if len(examples) < 4:
        return Detections(0, 0)
    train = examples[::2]
    held_out = examples[1::2]
    positives = np.concatenate(
        [random.choice(features[inside], _PIXELS // 3) for features, inside, _ in train]
    )
    negatives = np.concatenate(
        [random.choice(features[outside], _PIXELS) for features, _, outside in train]
    )
    classify = _fit_classifier(negatives, positives, random)

    def probabilities(features: np.ndarray) -> np.ndarray:
        return cv2.blur(classify(features), (3, 3))

    maps = [(probabilities(features), outside) for features, _, outside in held_out]
    with_defect = np.array([one.max() for one, _ in maps])
    without = np.array([one[outside].max() for one, outside in maps])
    threshold = (np.median(with_defect) + np.median(without)) / 2
    false_alarms = np.mean(without > threshold)
    skill = float(np.mean(with_defect > threshold) - false_alarms)
    sample = random.permutation(unlisted)[:_MOST_UNLISTED].tolist()
    found = np.mean([probabilities(_features(images[row])).max() > threshold for row in sample])
    return Detections(skill, float(np.clip((found - false_alarms) / max(skill, 0.1), 0, 1)))


def _stops_halfway(names: Sequence[str], listed: np.ndarray) -> bool:
    """Whether the annotated images are just the first of a numbered series."""
    if listed.sum() < 10 or len({re.sub(r"\d+", "0", name) for name in names}) > 1:
        return False
    numbers = [list(map(int, re.findall(r"\d+", name))) for name in names]
    in_order = sorted(range(len(names)), key=numbers.__getitem__)
    return bool(listed[in_order[: listed.sum()]].all())


def are_clean(
    settings: MaskSettings,
    names: Sequence[str],
    images: Sequence[decode.ImageFile],
    read: Annotations,
) -> tuple[bool, str]:
    """Whether the images that are not listed are clean, and what shows it."""
    if settings.without_mask != "auto":
        return settings.without_mask == "clean", f"--without_mask={settings.without_mask}"
    unlisted = np.flatnonzero(~read.listed)
    defective = np.array([bool(defects(masks)) for masks in read.masks])
    called_clean = np.array([bool(_CLEAN_NAME.search(name.lower())) for name in names])
    if called_clean[unlisted].all() and not called_clean[defective].any():
        return True, "their names say so"

    # A few empty masks may be mistakes. Many show that clean images are listed too.
    empty = int((read.listed & ~defective).sum())
    lists_clean_images = empty >= max(2, 0.05 * read.listed.sum())
    detections = detect_defects(images, read.masks, unlisted)
    reliable = detections.skill >= 0.8
    if reliable and detections.defective >= 0.75:
        return False, "they look like the images with defects"
    if lists_clean_images:
        return False, f"clean images have empty masks, as {empty:,} do"
    if reliable and detections.defective <= 0.05:
        return True, "they show nothing like the marked defects"
    suspect = detections.defective > (0.15 if reliable else 0.5) and detections.skill >= 0.4
    doubt = ", and some of them seem to show defects" if suspect else ""
    if read.lists_defects_only and not suspect and not _stops_halfway(names, read.listed):
        others = list(compress(images, ~read.listed))
        if not are_alike(list(compress(images, defective)), others):
            return True, "this layout lists defects only"
        doubt = ", and they look just like the images with defects"
    problem = f"{len(unlisted):,} of the {len(names):,} images have no mask in {settings.source}"
    raise InputError(
        f"{problem}{doubt}. Pass --without_mask=clean if they have no defect, "
        "or --without_mask=leave_out if they are not annotated yet and need masks:"
        f"{listing([names[row] for row in unlisted.tolist()], 3)}"
    )
