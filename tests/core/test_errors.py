import pytest
import tensorflow as tf

from tfcomp.core.errors import InputError, plain_errors


def test_tensorflow_running_out_of_memory_is_explained():
    with pytest.raises(InputError, match="Memory ran out"), plain_errors(), tf.device("CPU"):
        tf.zeros([2**60], tf.uint8)


def test_other_errors_of_tensorflow_keep_their_traceback():
    with pytest.raises(tf.errors.InvalidArgumentError), plain_errors():
        tf.reshape([1, 2], [3])
