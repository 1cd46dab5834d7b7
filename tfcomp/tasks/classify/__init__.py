"""Image classification: one class an image, or any number of tags."""
