"""A run as one SavedModel, from image files' bytes or pixels to the final masks."""

from collections.abc import Callable, Sequence
from pathlib import Path

import tensorflow as tf

from tfcomp.images import in_graph
from tfcomp.images.originals import bands_of
from tfcomp.nets import exporting
from tfcomp.tasks.segment.model import Model
from tfcomp.tasks.segment.predictor import Predictor
from tfcomp.tasks.segment.preparation import working_size
from tfcomp.tasks.segment.search import Rule


def component_areas(mask: tf.Tensor) -> tf.Tensor:
    """For each pixel of a boolean `(height, width)` mask, the area of its 8-connected component; 0 outside.

    TensorFlow has no such operation. Each round hangs every tree of pixels under its lowest
    neighbour and flattens the trees, so even a spiral takes few rounds.
    """
    places = tf.where(mask)
    count = tf.shape(places)[0]
    numbers = tf.pad(
        tf.scatter_nd(places, tf.range(1, count + 1), tf.shape(mask, tf.int64)), [[1, 1], [1, 1]]
    )
    second = (
        tf.concat(
            [tf.gather_nd(numbers, places + step) for step in ((1, 2), (2, 0), (2, 1), (2, 2))], 0
        )
        - 1
    )
    first, second = tf.tile(tf.range(count), [4])[second >= 0], second[second >= 0]

    def join(roots: tf.Tensor, first: tf.Tensor, second: tf.Tensor) -> tuple[tf.Tensor, ...]:
        roots = tf.tensor_scatter_nd_min(
            roots, tf.maximum(first, second)[:, None], tf.minimum(first, second)
        )
        (roots,) = tf.while_loop(
            lambda r: tf.reduce_any(r != tf.gather(r, r)), lambda r: (tf.gather(r, r),), (roots,)
        )
        first, second = tf.gather(roots, first), tf.gather(roots, second)
        return roots, first[first != second], second[first != second]

    roots, _, _ = tf.while_loop(
        lambda _, first, __: tf.size(first) > 0, join, (tf.range(count), first, second)
    )
    areas = tf.gather(tf.math.unsorted_segment_sum(tf.ones_like(roots), roots, count), roots)
    return tf.scatter_nd(places, areas, tf.shape(mask, tf.int64))


def apply_rule(rule: Rule, probabilities: tf.Tensor) -> tf.Tensor:
    """`Rule.mask`."""
    mask = probabilities > rule.threshold
    if rule.smallest_component > 1:
        mask = component_areas(mask) >= rule.smallest_component
    return mask & (tf.math.count_nonzero(mask) >= rule.smallest_total)


def spell_runs(mask: tf.Tensor) -> tf.Tensor:
    flat = tf.pad(tf.reshape(tf.transpose(mask), [-1]), [[1, 1]])
    starts, ends = tf.unstack(tf.reshape(tf.where(flat[1:] != flat[:-1]), (-1, 2)), 2, axis=1)
    return tf.strings.reduce_join(
        tf.strings.as_string(tf.stack([starts + 1, ends - starts], 1)), separator=" "
    )


def _masks(
    model: Model, predictors: Sequence[Predictor], pixels: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """`model.decide` for one image: the mean gate `(classes,)`, and booleans `(height, width, classes)`."""
    size, majority = tf.shape(pixels)[:2], len(predictors) // 2 + 1
    looks, passed = [], []
    for voter, predictor in zip(model.voters, predictors, strict=True):
        working = working_size(size, voter.description["scale"], tf.experimental.numpy)
        looks.append(predictor.look(in_graph.resize(pixels, working[0], working[1])))
        passed.append(looks[-1][0] >= [rule.gate for rule in voter.rules()])
    elected = tf.math.count_nonzero(passed, 0) >= majority
    votes = blank = tf.zeros((size[0], size[1], len(model.classes)), tf.int32)
    for voter, (_, draw), own in zip(model.voters, looks, passed, strict=True):
        asked = elected if model.gates_first else elected & own

        def vote(
            voter: Model = voter, draw: Callable[[], tf.Tensor] = draw, asked: tf.Tensor = asked
        ) -> tf.Tensor:
            maps = tf.image.resize(tf.cast(draw(), tf.float32) / 255, size) * tf.cast(
                asked, tf.float32
            )
            return tf.cast(
                tf.stack([apply_rule(r, maps[..., k]) for k, r in enumerate(voter.rules())], -1),
                tf.int32,
            )

        votes += tf.cond(tf.reduce_any(asked), vote, lambda: blank)
    return tf.reduce_mean([gate for gate, _ in looks], 0), votes >= majority


def save(model: Model, precision: str, folder: Path) -> None:
    classes, predictors = (
        len(model.classes),
        [Predictor.load(voter, precision) for voter in model.voters],
    )

    @tf.function(input_signature=[tf.TensorSpec((None, None, 3), tf.uint8)], autograph=False)
    def one(pixels: tf.Tensor) -> tuple[tf.Tensor, ...]:
        gate, masks = _masks(model, predictors, pixels)
        return (
            gate,
            tf.cast(masks, tf.uint8),
            tf.stack([spell_runs(masks[..., kind]) for kind in range(classes)]),
        )

    def answer(items: tf.Tensor, read: Callable[[tf.Tensor], tf.Tensor]) -> dict[str, tf.Tensor]:
        sizes = tf.map_fn(
            lambda item: tf.shape(read(item))[:2], items, fn_output_signature=tf.int32
        )
        largest = tf.reduce_max(sizes, 0)

        def padded(item: tf.Tensor) -> tuple[tf.Tensor, ...]:
            gate, masks, runs = one(read(item))
            return gate, tf.image.pad_to_bounding_box(masks, 0, 0, largest[0], largest[1]), runs

        gates, masks, runs = tf.map_fn(
            padded,
            items,
            fn_output_signature=(tf.float32, tf.uint8, tf.string),
            parallel_iterations=2,
        )
        names = tf.broadcast_to(model.classes, tf.shape(gates))
        return {"masks": masks, "sizes": sizes, "runs": runs, "gates": gates, "classes": names}

    variables = [variable for predictor in predictors for variable in predictor.variables]
    exporting.save_signatures(
        folder,
        variables,
        **in_graph.signatures(answer, (bands_of(voter.run) for voter in model.voters)),
    )
