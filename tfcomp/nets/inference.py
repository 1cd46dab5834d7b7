"""Running networks forward: batch sizes, overlapping calls, and the check for NaN."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from tfcomp.core.errors import InputError

if TYPE_CHECKING:
    import keras

NAN_CURE = (
    "Pass --precision=float32 or, in training, start a new --run with a lower --learning_rate."
)
Item = TypeVar("Item")
Result = TypeVar("Result")


def batch_size(height: int, width: int) -> int:
    """Enough images to fill the cores, and few enough that their maps mostly stay in the cache."""
    return int(np.clip(2**20 // (height * width), 8, 256))


def overlapped(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, with two calls under way while the caller handles a result."""
    with ThreadPoolExecutor(2) as pool:
        waiting: deque[Future[Result]] = deque()
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > 2:
                yield waiting.popleft().result()
        for future in waiting:
            yield future.result()


def run_all(model: "keras.Model", pixels: np.ndarray) -> list[np.ndarray]:
    """Each output of a model, in float32, for all the images."""
    import tensorflow as tf

    def run(batch: tf.Tensor) -> list[tf.Tensor]:
        outputs = tf.nest.flatten(model(batch, training=False))
        return [tf.cast(output, tf.float32) for output in outputs]

    spec = tf.TensorSpec((None, *pixels.shape[1:]), tf.uint8)
    forward = tf.function(run, autograph=False).get_concrete_function(spec)
    size = batch_size(*pixels.shape[1:3])
    batches = (tf.constant(pixels[start : start + size]) for start in range(0, len(pixels), size))
    outputs = [np.concatenate(parts) for parts in zip(*overlapped(forward, batches), strict=True)]
    require_finite(*outputs)
    return outputs


def require_finite(*outputs: ArrayLike) -> None:
    if not all(np.isfinite(output).all() for output in outputs):
        raise InputError(f"The network predicts NaN. {NAN_CURE}")
