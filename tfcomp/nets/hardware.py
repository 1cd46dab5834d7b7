"""The machine at hand: its devices, their arithmetic, and how a batch is spread over them."""

import logging
import math
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tfcomp import nets
from tfcomp.core.errors import InputError
from tfcomp.core.machine import cpu_flags
from tfcomp.core.settings import ExportSettings
from tfcomp.nets import runtimes

if TYPE_CHECKING:
    import tensorflow as tf

_ENOUGH_STEPS = 1000  # of a fit; with fewer, a larger batch does not make up for a lost step
log = logging.getLogger(__name__)


class Spread(NamedTuple):
    batch_size: int  # over all GPUs
    longer: float  # a factor on the epochs


@dataclass(frozen=True)
class Hardware:
    gpus: int
    precision: str  # a Keras dtype policy
    xla: bool

    def __str__(self) -> str:
        devices = f"{self.gpus} GPU(s)" if self.gpus else "the CPU"
        return f"{devices}, {self.precision}{', XLA' if self.xla else ''}"

    def spread(self, batch_size: int, examples: float) -> Spread:
        """What becomes of a fit that shows one GPU so many examples, in batches of this size.

        The batch grows only as far as enough steps remain, or as each GPU needs a quarter of it.
        In that case the fit lasts longer, to keep its steps.
        """
        if self.gpus < 2:
            return Spread(batch_size, 1)
        steps = examples / batch_size
        growth = min(max(steps // _ENOUGH_STEPS, 1, self.gpus / 4), self.gpus)
        grown = self.gpus * math.ceil(growth * batch_size / self.gpus)
        return Spread(grown, max(1, min(steps, _ENOUGH_STEPS) * grown / examples))


def devices() -> list[str]:
    """All GPUs or, without any, the logical CPU devices, of which there is usually one."""
    import tensorflow as tf

    found = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    return [device.name for device in found]


@cache
def strategy() -> tf.distribute.Strategy:
    """One for the process, since mirrored weights can only be used in their own strategy."""
    import tensorflow as tf

    names = devices()
    return tf.distribute.MirroredStrategy(names) if names[1:] else tf.distribute.get_strategy()


def detect(precision: str = "auto", xla: str = "auto") -> Hardware:
    capabilities = _gpu_capabilities()
    gpus = len(capabilities)
    if precision == "auto":
        precision = pick_precision(capabilities, "avx512_bf16" in cpu_flags())
    # On a CPU, XLA is slower than oneDNN's kernels.
    use_xla = xla == "on" or (xla == "auto" and gpus > 0)
    return Hardware(gpus, precision, use_xla)


def export_precision(settings: ExportSettings) -> str:
    """It also refuses a format whose libraries are missing."""
    if settings.format == "savedmodel":
        return detect(settings.precision).precision
    if settings.precision not in ("auto", "float32"):
        raise InputError(f"--format={settings.format} computes in float32. Leave out --precision.")
    runtimes.require(settings.format)
    return "float32"


def pick_precision(capabilities: list[tuple[int, int]], cpu_has_bfloat16: bool) -> str:
    """Half precision only where the hardware has instructions for it; emulated, it is slower."""
    if not capabilities:
        return "mixed_bfloat16" if cpu_has_bfloat16 else "float32"
    oldest = min(capabilities)
    if oldest >= (8, 0):
        return "mixed_bfloat16"
    if oldest >= (7, 0):
        return "mixed_float16"
    return "float32"


def usable_gpus() -> list[str]:
    """NVIDIA's GPUs as `CUDA_VISIBLE_DEVICES` names them, if TensorFlow can use them."""
    return _listed_gpus() if _gpu_capabilities() else []


def _listed_gpus() -> list[str]:
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        names = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
        return [name for name in names if name not in ("", "-1")]
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    query = subprocess.run(command, capture_output=True, text=True)
    return [] if query.returncode else query.stdout.split()


@cache
def _gpu_capabilities() -> list[tuple[int, int]]:
    """Only TensorFlow knows which GPUs it can use, but without a driver it need not be loaded."""
    device_files = (Path("/dev", name) for name in ("nvidiactl", "dxg", "kfd"))  # CUDA, WSL, ROCm
    driver = shutil.which("nvidia-smi") or any(path.exists() for path in device_files)
    if not driver and sys.platform == "linux":
        return []
    nets.start()
    import tensorflow as tf

    if not tf.config.list_physical_devices("GPU") and (listed := _listed_gpus()):
        log.warning(
            "This machine has %d GPU(s) that TensorFlow cannot use, so the CPU does the work. In "
            "tfcomp's source folder, run: pip install '.[cuda]'. If that does not help, set "
            "TF_CPP_MIN_LOG_LEVEL=0 to see TensorFlow's reason.",
            len(listed),
        )
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return [detail.get("compute_capability", (0, 0)) for detail in details]
