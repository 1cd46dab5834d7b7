"""A run as one SavedModel, from the bytes of image files, or from pixels, to the final masks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import tensorflow as tf

from tfcomp.images import in_graph
from tfcomp.images.bands import Bands
from tfcomp.nets import exporting
from tfcomp.tasks.segment.predictor import Predictor, Views
from tfcomp.tasks.segment.preparation import standard_levels, working_size
from tfcomp.tasks.segment.rules import Rule

# Right, below left, below and below right, as offsets into a mask with a border of one pixel.
_LATER_NEIGHBOURS = ((1, 2), (2, 0), (2, 1), (2, 2))


@dataclass(frozen=True)
class Voter:
    """A trained run, loaded."""

    predictor: Predictor
    rules: Sequence[Rule]
    bands: Bands


def component_areas(mask: tf.Tensor) -> tf.Tensor:
    """For each true pixel of a `(height, width)` mask, the area of its 8-connected component.

    TensorFlow has no such operation, so this is union-find on all pairs of neighbours at once. Each
    round attaches every tree of pixels to its lowest neighbour and flattens the trees, so even a
    spiral takes few rounds.
    """
    shape = tf.shape(mask, tf.int64)
    positions = tf.where(mask)
    count = tf.shape(positions)[0]
    numbers = tf.pad(tf.scatter_nd(positions, tf.range(1, count + 1), shape), [[1, 1], [1, 1]]) - 1
    pixels = tf.tile(tf.range(count), [len(_LATER_NEIGHBOURS)])
    neighbours = tf.concat([tf.gather_nd(numbers, positions + to) for to in _LATER_NEIGHBOURS], 0)
    in_mask = neighbours >= 0

    def join(roots: tf.Tensor, first: tf.Tensor, second: tf.Tensor) -> tuple[tf.Tensor, ...]:
        higher = tf.maximum(first, second)
        roots = tf.tensor_scatter_nd_min(roots, higher[:, None], tf.minimum(first, second))
        (roots,) = tf.while_loop(
            cond=lambda parents: tf.reduce_any(parents != tf.gather(parents, parents)),
            body=lambda parents: (tf.gather(parents, parents),),
            loop_vars=(roots,),
        )
        first = tf.gather(roots, first)
        second = tf.gather(roots, second)
        apart = first != second
        return roots, first[apart], second[apart]

    roots, _, _ = tf.while_loop(
        cond=lambda roots, first, second: tf.size(first) > 0,
        body=join,
        loop_vars=(tf.range(count), pixels[in_mask], neighbours[in_mask]),
    )
    areas = tf.math.unsorted_segment_sum(tf.ones_like(roots), roots, count)
    return tf.scatter_nd(positions, tf.gather(areas, roots), shape)


def apply_rule(rule: Rule, probabilities: tf.Tensor) -> tf.Tensor:
    """`Rule.mask` in TensorFlow."""
    mask = probabilities > rule.threshold
    if rule.smallest_component > 1:
        mask = component_areas(mask) >= rule.smallest_component
    return mask & (tf.math.count_nonzero(mask) >= rule.smallest_total)


def spell_runs(mask: tf.Tensor) -> tf.Tensor:
    """`rle.encode` and `rle.spell` in TensorFlow."""
    flat = tf.pad(tf.reshape(tf.transpose(mask), [-1]), [[1, 1]])
    starts, ends = tf.unstack(tf.reshape(tf.where(flat[1:] != flat[:-1]), (-1, 2)), 2, axis=1)
    runs = tf.stack([starts + 1, ends - starts], 1)
    return tf.strings.reduce_join(tf.strings.as_string(runs), separator=" ")


def _prepared(voter: Voter, pixels: tf.Tensor) -> tf.Tensor:
    """A batch of the one image, as `Predictor.views` takes it."""
    config = voter.predictor.config
    working = working_size(tf.shape(pixels)[:2], config.scale, tf.experimental.numpy)
    pixels = in_graph.resize(pixels, working[0], working[1])
    if config.standardise:
        mean, variance = tf.nn.moments(tf.cast(tf.reshape(pixels, [-1]), tf.float64), [0])
        levels = standard_levels(mean, tf.sqrt(variance), tf.experimental.numpy)
        pixels = tf.gather(tf.cast(levels, tf.uint8), tf.cast(pixels, tf.int32))
    return pixels[None]


def _require_finite(probabilities: tf.Tensor) -> None:
    finite = tf.reduce_all(tf.math.is_finite(probabilities))
    tf.debugging.Assert(finite, ["The network predicts NaN. Export it with --precision=float32."])


def _vote(voter: Voter, views: Views, size: tf.Tensor, wanted: tf.Tensor) -> tf.Tensor:
    """One run's probabilities, `(height, width, classes)`, inside its masks of `wanted` classes."""
    levels, highest = voter.predictor.pixel_probabilities(views)
    _require_finite(highest)
    probabilities = tf.image.resize(tf.cast(levels[0], tf.float32) / 255, size)
    probabilities = tf.where(wanted, probabilities, 0)
    masks = [
        apply_rule(rule, probabilities[..., class_id]) for class_id, rule in enumerate(voter.rules)
    ]
    return tf.where(tf.stack(masks, -1), probabilities, 0)


def decide(
    voters: Sequence[Voter], gates_first: bool, pixels: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """`rules.decide` for one image: the mean gate `(classes,)`, and `(height, width, classes)`."""
    size = tf.shape(pixels)[:2]
    majority = len(voters) // 2 + 1
    all_views = []
    gates = []
    passed = []
    for voter in voters:
        views = voter.predictor.views(_prepared(voter, pixels))
        gate = voter.predictor.gate_probabilities(views)[0]
        _require_finite(views.levels.highest if views.levels else gate)
        all_views.append(views)
        gates.append(gate)
        passed.append(gate >= [rule.gate for rule in voter.rules])
    majority_passed = tf.math.count_nonzero(passed, 0) >= majority

    classes = voters[0].predictor.classes
    blank = tf.zeros((size[0], size[1], classes))
    votes = blank
    support = blank
    for voter, views, own_gate_passed in zip(voters, all_views, passed, strict=True):
        wanted = majority_passed if gates_first else majority_passed & own_gate_passed
        vote = partial(_vote, voter, views, size, wanted)
        probabilities = tf.cond(tf.reduce_any(wanted), vote, lambda: blank)
        votes += tf.sign(probabilities)
        support += probabilities
    masks = votes >= majority
    if any(voter.predictor.config.exclusive_classes for voter in voters):
        surest = tf.argmax(tf.where(masks, support, 0), axis=-1, output_type=tf.int32)
        masks &= surest[..., None] == tf.range(classes)
    return tf.reduce_mean(gates, 0), masks


def save(folder: Path, voters: Sequence[Voter], classes: list[str], gates_first: bool) -> None:
    @tf.function(input_signature=[tf.TensorSpec((None, None, 3), tf.uint8)], autograph=False)
    def predict(pixels: tf.Tensor) -> tuple[tf.Tensor, ...]:
        gate, masks = decide(voters, gates_first, pixels)
        runs = tf.stack([spell_runs(masks[..., class_id]) for class_id in range(len(classes))])
        return gate, tf.cast(masks, tf.uint8), runs

    def answer(items: tf.Tensor, read: Callable[[tf.Tensor], tf.Tensor]) -> dict[str, tf.Tensor]:
        sizes = tf.map_fn(
            lambda item: tf.shape(read(item))[:2], items, fn_output_signature=tf.int32
        )
        largest = tf.reduce_max(sizes, 0)

        def padded(item: tf.Tensor) -> tuple[tf.Tensor, ...]:
            gate, masks, runs = predict(read(item))
            return gate, tf.image.pad_to_bounding_box(masks, 0, 0, largest[0], largest[1]), runs

        dtypes = (tf.float32, tf.uint8, tf.string)
        gates, masks, runs = tf.map_fn(
            padded, items, fn_output_signature=dtypes, parallel_iterations=2
        )
        names = tf.broadcast_to(classes, tf.shape(gates))
        return {"masks": masks, "sizes": sizes, "runs": runs, "gates": gates, "classes": names}

    networks = [network for voter in voters for network in voter.predictor.models]
    signatures = in_graph.signatures(answer, [voter.bands for voter in voters])
    exporting.save_signatures(folder, networks, **signatures)
