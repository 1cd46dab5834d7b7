"""From labelled data to a cross-validated, ensembled, exportable model and a submission file."""

__version__ = "0.3.0"
