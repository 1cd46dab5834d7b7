"""Image files, their orientations, TFRecords and tf.data. Only `pipeline` and `in_graph` need TensorFlow."""
