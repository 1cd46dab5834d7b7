"""Looking inside a classifier: Grad-CAM, and the activations of its layers."""

from collections.abc import Sequence
from functools import cache

import keras
import numpy as np
import tensorflow as tf
from matplotlib import colormaps
from PIL import Image

from tfcomp.images import decode
from tfcomp.images.originals import bands_of
from tfcomp.nets import storage
from tfcomp.reporting.exhibits import Exhibit, Pictures
from tfcomp.tasks.classify import network
from tfcomp.tasks.classify.model import ClassModel, Rows

_SIDE = 192


def _with_maps(model: keras.Model) -> keras.Model:
    """The model, also giving the last map of each size."""
    maps = {}
    for layer in model.layers:
        x = layer.output
        if isinstance(layer, keras.layers.ZeroPadding2D) or getattr(x, "ndim", 0) != 4:
            continue
        _, side, _, channels = x.shape
        if side > 1 and (channels or 0) > 3:  # neither pooled nor the image itself
            maps[side] = x
    return keras.Model(model.input, (model.output, list(maps.values())))


def grad_cam(values: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """From 0 to 1: where the channels that raise a score are active.

    A feature map's `values`, and the score's `gradients` in them, are `(height, width, channels)`.
    """
    heat = np.maximum(values @ gradients.mean((0, 1)), 0)
    return heat / (heat.max() or 1)


def pictures(
    model: ClassModel,
    classes: list[str],
    rows: Rows,
    probabilities: np.ndarray,
    cases: Sequence[tuple[int, Image.Image]],
) -> list[Exhibit]:
    """Each image goes through the fold model that did not train on it."""
    trunk = storage.load_trunk(model.run, "float32")
    trunk = trunk and _with_maps(trunk)
    second = network.load_second(model.run, "float32")
    is_fine_tuned = model.run.identity["settings"]["recipe"] in ("middle", "full")
    tail_of = cache(lambda fold: storage.load(model.run.fold_path(fold) / "tail.npz", "float32"))
    aspect = bands_of(model.run).aspect
    shown = []
    layers: list[tuple[str, Image.Image]] = []
    for row, image in cases:
        truth = rows.truth[row]
        p = probabilities[row]
        tail = tail_of(int(rows.folds[row]))
        # Of tags, the one with the largest error; of classes, the one that was predicted.
        shown_class = int(np.abs(truth - p).argmax() if model.schema.multilabel else p.argmax())
        pixels = tf.constant(decode.resize(image, *model.image_size, aspect=aspect)[None])
        batch = {"image": pixels, "size": tf.math.log([[float(image.height), float(image.width)]])}
        if second:
            batch["features_second"] = second(pixels, training=False)
        with tf.GradientTape() as tape:
            if trunk:
                features, maps = trunk(pixels, training=False)
                batch |= features
            if is_fine_tuned:
                inputs = {name: batch[name] for name in tail.input}
                outputs, maps = _with_maps(tail)(inputs, training=False)
                logits = outputs["logits"]
            else:
                logits = network.run_tail(tail, batch)["logits"]
            score = tf.reduce_mean(logits[0, :, model.schema.classes.index(classes[shown_class])])
        plain = Image.fromarray(pixels[0, ..., :3].numpy()).resize((_SIDE, _SIDE))
        if aspect == "stretch":  # the same view, but sharper
            plain = image.convert("RGB").resize((_SIDE, _SIDE))
        pair = Image.new("RGB", (2 * _SIDE, _SIDE))
        pair.paste(plain)
        if maps:
            coarse = next((x for x in maps[::-1] if x.shape[1] >= 6), maps[0])
            gradients = tape.gradient(score, coarse, unconnected_gradients="zero")
            heat = grad_cam(coarse[0].numpy(), gradients[0].numpy())
            overlay = _coloured(heat, plain.size, Image.Resampling.BICUBIC)
            pair.paste(Image.blend(plain, overlay, 0.5), (_SIDE, 0))
        given = ", ".join(name for name, on in zip(classes, truth, strict=True) if on)
        caption = f"labelled {given or 'nothing'}; {classes[shown_class]} got {p[shown_class]:.3f}"
        shown.append((f"{rows.ids[row]}: {caption}", pair))
        if not layers:
            for x in maps:
                layers.append(("{} x {}, {} channels".format(*x.shape[1:]), _sheet(x[0].numpy())))
    backbone = model.run.flags.get("backbone")
    return [
        Pictures(
            "Worst errors",
            f"The images with the highest loss, each beside its Grad-CAM map from {backbone}. "
            "Bright regions raised the score of the class at the end of the caption.",
            shown,
        ),
        Pictures(
            "Layer activations",
            "The 12 channels that vary most at each depth, for the first of the worst errors.",
            layers,
        ),
    ]


def _coloured(values: np.ndarray, size: tuple[int, int], how: Image.Resampling) -> Image.Image:
    large = np.asarray(Image.fromarray(values.astype(np.float32)).resize(size, how))
    return Image.fromarray(colormaps["inferno"](large.clip(0, 1), bytes=True)[..., :3])


def _sheet(values: np.ndarray) -> Image.Image:
    sheet = Image.new("RGB", (4 * 66, 3 * 66), "white")
    for place, channel in enumerate(np.argsort(-values.std((0, 1)))[:12]):
        plane = values[..., channel] - values[..., channel].min()
        tile = _coloured(plane / (plane.max() or 1), (64, 64), Image.Resampling.NEAREST)
        line, column = divmod(place, 4)
        sheet.paste(tile, (column * 66, line * 66))
    return sheet
