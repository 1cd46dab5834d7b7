"""Looking inside a classifier: Grad-CAM, and the activations of its layers."""

from collections.abc import Sequence
from functools import cache

import keras
import numpy as np
import tensorflow as tf
from matplotlib import colormaps
from PIL import Image

from tfcomp.core.exhibits import Exhibit, Pictures
from tfcomp.images import decode
from tfcomp.nets import storage
from tfcomp.tasks.classify import network
from tfcomp.tasks.classify.model import Model, Rows

_SIDE = 192


def _with_maps(model: keras.Model) -> keras.Model:
    """The model, also giving the last map of each size."""
    outputs = [
        layer.output
        for layer in model.layers
        if len(layer._inbound_nodes) == 1 and not isinstance(layer, keras.layers.ZeroPadding2D)
    ]
    maps = {x.shape[1]: x for x in outputs if getattr(x, "ndim", 0) == 4 and (x.shape[3] or 0) > 3 and x.shape[1] > 1}
    return keras.Model(model.input, (model.output, list(maps.values())))


def grad_cam(values: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """From 0 to 1: where the channels that raise a score are active. Both are `(height, width, channels)`."""
    heat = np.maximum(values @ slopes.mean((0, 1)), 0)
    return heat / (heat.max() or 1)


def pictures(
    model: Model, classes: list[str], rows: Rows, probabilities: np.ndarray, cases: Sequence[tuple[int, Image.Image]]
) -> list[Exhibit]:
    """Each image goes through the fold model that did not train on it."""
    trunk = storage.load_trunk(model.run, "float32")
    trunk = trunk and _with_maps(trunk)
    tail_of = cache(lambda fold: storage.load(model.run.fold_path(fold) / "tail.npz", "float32"))
    shown, layers = [], list[tuple[str, Image.Image]]()
    for row, image in cases:
        truth, p, tail = rows.truth[row], probabilities[row], tail_of(int(rows.folds[row]))
        kind = int(np.abs(truth - p).argmax() if model.schema.multilabel else p.argmax())
        pixels = tf.constant(decode.resize(image, *model.description["size"])[None])
        batch = {"image": pixels, "size": tf.math.log([[float(image.height), float(image.width)]])}
        with tf.GradientTape() as tape:
            if trunk:
                features, maps = trunk(pixels, training=False)
                logits = network.run_tail(tail, batch | features)["logits"]
            else:
                outputs, maps = _with_maps(tail)({name: batch[name] for name in tail.input}, training=False)
                logits = outputs["logits"]
            score = tf.reduce_mean(logits[0, :, model.schema.classes.index(classes[kind])])
        plain = image.convert("RGB").resize((_SIDE, _SIDE))
        pair = Image.new("RGB", (2 * _SIDE, _SIDE))
        pair.paste(plain)
        if maps:
            coarse = next((x for x in maps[::-1] if x.shape[1] >= 6), maps[0])
            heat = grad_cam(coarse[0].numpy(), tape.gradient(score, coarse, unconnected_gradients="zero")[0].numpy())
            pair.paste(Image.blend(plain, _coloured(heat, plain.size, Image.Resampling.BICUBIC), 0.5), (_SIDE, 0))
        given = ", ".join(name for name, on in zip(classes, truth, strict=True) if on)
        shown.append((f"{rows.ids[row]}: labelled {given or 'nothing'}; {classes[kind]} got {p[kind]:.3f}", pair))
        layers = layers or [("{} x {}, {} channels".format(*x.shape[1:]), _sheet(x[0].numpy())) for x in maps]
    return [
        Pictures(
            "Worst errors",
            f"With Grad-CAM of {model.run.flags.get('backbone')}: what spoke for the class that is named last.",
            shown,
        ),
        Pictures("Layer activations", "The liveliest channels at each depth, for the first of those images.", layers),
    ]


def _coloured(values: np.ndarray, size: tuple[int, int], how: Image.Resampling) -> Image.Image:
    large = np.asarray(Image.fromarray(values.astype(np.float32)).resize(size, how))
    return Image.fromarray(colormaps["inferno"](large.clip(0, 1), bytes=True)[..., :3])


def _sheet(values: np.ndarray) -> Image.Image:
    sheet = Image.new("RGB", (4 * 66, 3 * 66), "white")
    for place, channel in enumerate(np.argsort(-values.std((0, 1)))[:12]):
        plane = values[..., channel] - values[..., channel].min()
        sheet.paste(
            _coloured(plane / (plane.max() or 1), (64, 64), Image.Resampling.NEAREST), (place % 4 * 66, place // 4 * 66)
        )
    return sheet
