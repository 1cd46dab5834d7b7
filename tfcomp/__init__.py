"""From labelled data to a cross-validated, ensembled, exportable model and a submission file."""

import os

__version__ = "0.5.3"

# Polars counts its threads when it is imported. It knows the affinity and the quota, but not this.
if "OMP_NUM_THREADS" in os.environ:
    from tfcomp.core.machine import CORES

    os.environ.setdefault("POLARS_MAX_THREADS", str(CORES))
