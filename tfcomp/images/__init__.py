"""Image files, their orientations, copies, TFRecords and tf.data.

Only `pipeline` and `in_graph` need TensorFlow.
"""
