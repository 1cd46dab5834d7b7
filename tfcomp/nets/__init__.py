"""Backbones, heads, schedules and the one training loop.

Modules that import Keras or TensorFlow at their top are imported after `start`.
"""

import os
import sys
import tempfile
from contextlib import suppress

from tfcomp.core.errors import InputError
from tfcomp.core.machine import CORES, cpu_flags


def start() -> None:
    """Load TensorFlow, and set it up to compute the same each time."""
    if os.environ.setdefault("KERAS_BACKEND", "tensorflow") != "tensorflow":
        raise InputError("tfcomp runs on Keras's TensorFlow backend. Unset KERAS_BACKEND.")
    # Otherwise it takes all of every GPU's memory, and leaves none to a second job.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    # With AVX2 alone, oneDNN convolves a batch of one with its reference code, hundreds of times
    # more slowly. TensorFlow would turn it on for such processors if they have AVX-VNNI.
    instructions = cpu_flags()
    if "avx2" in instructions and "avx512f" not in instructions:
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    if "tensorflow" not in sys.modules and "TF_CPP_MIN_LOG_LEVEL" not in os.environ:
        _load_quietly()
    import tensorflow as tf

    # This pass reorders sums differently in each trace, which would make resuming inexact.
    # It does not speed these graphs up.
    tf.config.optimizer.set_experimental_options({"arithmetic_optimization": False})
    # Left alone, it knows nothing of a container's CPU quota.
    if not tf.config.threading.get_intra_op_parallelism_threads():
        with suppress(RuntimeError):  # the caller has used TensorFlow already
            tf.config.threading.set_intra_op_parallelism_threads(CORES)


def _load_quietly() -> None:
    """Import TensorFlow without its start-up notes. Setting `TF_CPP_MIN_LOG_LEVEL` skips this.

    Its C++ side writes some notes straight to file descriptor 2 before its logging is set up. No
    option of TensorFlow's stops those, and `contextlib.redirect_stderr` does not see them.
    """
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    stderr = os.dup(2)
    with tempfile.TemporaryFile() as sink:
        os.dup2(sink.fileno(), 2)
        try:
            import tensorflow as tf

            tf.config.list_physical_devices()
            tf.get_logger().setLevel("ERROR")
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
