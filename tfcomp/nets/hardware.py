"""Precision, compilation and strategy for the machine at hand."""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy._core._multiarray_umath import __cpu_features__

from tfcomp import nets


@dataclass(frozen=True)
class Hardware:
    gpus: int
    precision: str  # a Keras dtype policy
    xla: bool

    def __str__(self) -> str:
        devices = f"{self.gpus} GPU(s)" if self.gpus else "the CPU"
        return f"{devices}, {self.precision}{', XLA' if self.xla else ''}"

    def strategy(self) -> Any:
        """Mirrored over all GPUs or, without any, over the logical CPU devices if there are several."""
        import tensorflow as tf

        devices = tf.config.list_logical_devices("GPU" if self.gpus else "CPU")
        return tf.distribute.MirroredStrategy(devices) if len(devices) > 1 else tf.distribute.get_strategy()


def detect(precision: str = "auto", xla: str = "auto") -> Hardware:
    capabilities = _gpu_capabilities()
    if precision == "auto":
        precision = pick_precision(capabilities, __cpu_features__.get("AVX512BF16", False))
    # On a CPU, XLA is slower than oneDNN's kernels.
    return Hardware(len(capabilities), precision, bool(capabilities) if xla == "auto" else xla == "on")


def pick_precision(capabilities: list[tuple[int, int]], cpu_has_bfloat16: bool) -> str:
    """Half precision only where the hardware has instructions for it; emulated, it is slower."""
    if not capabilities:
        return "mixed_bfloat16" if cpu_has_bfloat16 else "float32"
    oldest = min(capabilities)
    return "mixed_bfloat16" if oldest >= (8, 0) else "mixed_float16" if oldest >= (7, 0) else "float32"


def _gpu_capabilities() -> list[tuple[int, int]]:
    """Only TensorFlow knows which GPUs it can use, but where there is no driver it need not be loaded."""
    driver = shutil.which("nvidia-smi") or any(Path("/dev", name).exists() for name in ("nvidiactl", "dxg", "kfd"))
    if not driver and sys.platform == "linux":
        return []
    nets.start()
    import tensorflow as tf

    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return [detail.get("compute_capability", (0, 0)) for detail in details]
