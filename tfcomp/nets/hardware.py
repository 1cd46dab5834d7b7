"""Precision, compilation and strategy for the machine at hand."""

import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tfcomp import nets

if TYPE_CHECKING:
    import tensorflow as tf


@dataclass(frozen=True)
class Hardware:
    gpus: int
    precision: str  # a Keras dtype policy
    xla: bool

    def __str__(self) -> str:
        devices = f"{self.gpus} GPU(s)" if self.gpus else "the CPU"
        return f"{devices}, {self.precision}{', XLA' if self.xla else ''}"

    def strategy(self) -> "tf.distribute.Strategy":
        """Mirrored over all GPUs or, without any, over the logical CPU devices."""
        import tensorflow as tf

        devices = tf.config.list_logical_devices("GPU" if self.gpus else "CPU")
        if len(devices) > 1:
            return tf.distribute.MirroredStrategy(devices)
        return tf.distribute.get_strategy()


def detect(precision: str = "auto", xla: str = "auto") -> Hardware:
    capabilities = _gpu_capabilities()
    gpus = len(capabilities)
    if precision == "auto":
        precision = pick_precision(capabilities, "avx512_bf16" in cpu_flags())
    # On a CPU, XLA is slower than oneDNN's kernels.
    use_xla = xla == "on" or (xla == "auto" and gpus > 0)
    return Hardware(gpus, precision, use_xla)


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


def cpu_flags(cpuinfo: Path = Path("/proc/cpuinfo")) -> set[str]:
    """The instruction sets of an x86 processor, as Linux lists them. Elsewhere, none."""
    with suppress(OSError), cpuinfo.open() as lines:
        for line in lines:
            key, _, value = line.partition(":")
            if key.strip() == "flags":
                return set(value.split())
    return set()


def _gpu_capabilities() -> list[tuple[int, int]]:
    """Only TensorFlow knows which GPUs it can use, but without a driver it need not be loaded."""
    device_files = (Path("/dev", name) for name in ("nvidiactl", "dxg", "kfd"))  # CUDA, WSL, ROCm
    driver = shutil.which("nvidia-smi") or any(path.exists() for path in device_files)
    if not driver and sys.platform == "linux":
        return []
    nets.start()
    import tensorflow as tf

    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return [detail.get("compute_capability", (0, 0)) for detail in details]
