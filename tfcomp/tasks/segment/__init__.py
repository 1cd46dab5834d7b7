"""Defect segmentation: a gate, a U-Net, and a rule for each class."""
