"""Backbones, heads, schedules and the one training loop.

`catalogue`, `hardware` and `schedules` need no TensorFlow. The rest is imported after `start`.
"""

import os
import sys
import tempfile

from tfcomp.core.errors import InputError


def start() -> None:
    """Load TensorFlow and find its devices, without the start-up notes of its C++ side.

    Those ignore `TF_CPP_MIN_LOG_LEVEL`. Set that variable to anything to see them.
    """
    if os.environ.setdefault("KERAS_BACKEND", "tensorflow") != "tensorflow":
        raise InputError("tfcomp trains and predicts on Keras's TensorFlow backend. Unset KERAS_BACKEND.")
    if "tensorflow" in sys.modules or "TF_CPP_MIN_LOG_LEVEL" in os.environ:
        return
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    terminal = os.dup(2)
    with tempfile.TemporaryFile() as sink:
        os.dup2(sink.fileno(), 2)
        try:
            import tensorflow as tf

            tf.config.list_physical_devices()
            tf.get_logger().setLevel("ERROR")
        finally:
            os.dup2(terminal, 2)
            os.close(terminal)
