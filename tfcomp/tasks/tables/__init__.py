"""AutoML on temporal relational tables, with Polars and LightGBM. It never loads TensorFlow."""
