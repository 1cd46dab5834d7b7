"""Running networks forward: on every device, in batches that fit, with a check for NaN."""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import numpy as np
import tensorflow as tf

from tfcomp.core.errors import InputError
from tfcomp.nets import hardware

NAN_CURE = (
    "Pass --precision=float32 or, in training, start a new --run with a lower --learning_rate."
)
_CALLS_A_DEVICE = 2  # so that a device has work while Python prepares the next call
_GPU_GROWTH = 16


def sized_to_device(cpu_batch: int) -> int:
    """A CPU is fastest while a batch's maps stay in its cache. A GPU needs far more to be busy."""
    return cpu_batch * (_GPU_GROWTH if tf.config.list_logical_devices("GPU") else 1)


def batch_size(height: int, width: int) -> int:
    return sized_to_device(int(np.clip(2**20 // (height * width), 8, 256)))


def overlapped[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """`map`, with calls for every device under way while the caller handles a result."""
    calls = _CALLS_A_DEVICE * len(hardware.devices())
    with ThreadPoolExecutor(calls) as pool:
        yield from pool.map(function, items, buffersize=calls)


class Forward[Item, Result]:
    """A function of a batch, traced once for each device. A call takes a device that is free.

    The function takes and gives structures of tensors that all start with the batch's axis. A call
    gives NumPy arrays. Networks that were built in the scope of `hardware.strategy()` have their
    weights on every device.
    """

    def __init__(self, function: Callable[[Item], Result], spec: object) -> None:
        def traced_on(device: str) -> Callable[[Item], Result]:
            def placed(batch: Item) -> Result:
                with tf.device(device):
                    return function(batch)

            with hardware.strategy().scope():  # where a mirrored weight is read on `device`
                return tf.function(placed, autograph=False).get_concrete_function(spec)

        self.traces = [traced_on(device) for device in hardware.devices()]
        self._free: SimpleQueue[Callable[[Item], Result]] = SimpleQueue()
        for trace in self.traces * _CALLS_A_DEVICE:
            self._free.put(trace)
        self._too_many = math.inf  # the fewest rows that memory has run out on

    def __call__(self, batch: Item) -> Result:
        """A batch that does not fit in memory is run in halves."""
        rows = len(tf.nest.flatten(batch)[0])
        if rows < self._too_many:
            try:
                return self._run(batch)
            except tf.errors.ResourceExhaustedError:
                if rows == 1:
                    raise
                self._too_many = rows
        first = tf.nest.map_structure(lambda x: x[: rows // 2], batch)
        second = tf.nest.map_structure(lambda x: x[rows // 2 :], batch)
        return joined([self(first), self(second)])

    def _run(self, batch: Item) -> Result:
        trace = self._free.get()
        try:
            outputs = trace(tf.nest.map_structure(tf.convert_to_tensor, batch))
            return tf.nest.map_structure(np.asarray, outputs)
        finally:
            self._free.put(trace)

    def map(self, batches: Iterable[Item]) -> Iterator[Result]:
        return overlapped(self, batches)

    def in_batches(self, rows: Item, size: int) -> Result:
        """The outputs for all the rows of some arrays."""

        def batch(start: int) -> Item:
            return tf.nest.map_structure(lambda x: x[start : start + size], rows)

        starts = range(0, len(tf.nest.flatten(rows)[0]), size)
        return joined(list(self.map(map(batch, starts))))


def joined[Result](parts: list[Result]) -> Result:
    """One structure of arrays, with the rows of all the parts."""
    return tf.nest.map_structure(lambda *arrays: np.concatenate(arrays), *parts)


def require_finite(*outputs: np.ndarray) -> None:
    if not all(np.isfinite(output).all() for output in outputs):
        raise InputError(f"The network predicts NaN. {NAN_CURE}")
