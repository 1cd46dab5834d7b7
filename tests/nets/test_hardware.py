import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfcomp import nets
from tfcomp.core.machine import cpu_flags
from tfcomp.nets import hardware
from tfcomp.nets.hardware import Hardware, pick_precision


@pytest.mark.parametrize(
    ("capabilities", "cpu_has_bfloat16", "expected"),
    [
        ([], False, "float32"),
        ([], True, "mixed_bfloat16"),
        ([(6, 1)], True, "float32"),
        ([(9, 0), (7, 5)], False, "mixed_float16"),
        ([(8, 0)], False, "mixed_bfloat16"),
    ],
)
def test_precision_follows_the_oldest_device(capabilities, cpu_has_bfloat16, expected):
    assert pick_precision(capabilities, cpu_has_bfloat16) == expected


def test_cpu_flags_are_read_where_the_system_lists_them(tmp_path):
    path = tmp_path / "cpuinfo"
    assert cpu_flags(path) == set()
    path.write_text("processor\t: 0\nvmx flags\t: ept\nflags\t\t: fpu avx512_bf16\n")
    assert cpu_flags(path) == {"fpu", "avx512_bf16"}


@pytest.mark.parametrize(
    ("instructions", "asked", "expected"),
    [
        ({"avx2", "avx_vnni"}, None, "0"),
        ({"avx2", "avx_vnni"}, "1", "1"),
        ({"avx2", "avx_vnni", "avx512f"}, None, None),
        (set(), None, None),
    ],
)
def test_onednn_is_off_where_it_has_only_avx2(monkeypatch, instructions, asked, expected):
    nets.start()  # TensorFlow is loaded with this machine's own choice
    environment = {"TF_ENABLE_ONEDNN_OPTS": asked} if asked else {}
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr(nets, "cpu_flags", lambda: instructions)
    nets.start()
    assert environment.get("TF_ENABLE_ONEDNN_OPTS") == expected


def test_tensorflow_starts_quietly_and_stderr_works_afterwards():
    program = "import os; from tfcomp import nets; nets.start(); os.write(2, b'after')"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    result = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
    assert result.stderr == b"after"


@given(st.integers(1, 16), st.sampled_from([8, 16, 32, 256]), st.integers(100, 10**8))
def test_more_gpus_never_leave_a_fit_short_of_steps(gpus, batch_size, examples):
    grown, longer = Hardware(gpus, "float32", False).spread(batch_size, examples)
    assert grown % gpus == 0
    assert batch_size / 4 <= grown / gpus <= batch_size
    assert longer * examples / grown >= min(examples / batch_size, 1000) - 1e-6
    if examples > 1000 * batch_size * gpus:
        assert (grown, longer) == (gpus * batch_size, 1)


def test_a_gpu_that_tensorflow_cannot_use_is_named_and_gets_no_worker(
    monkeypatch, tmp_path, caplog
):
    script = tmp_path / "nvidia-smi"
    script.write_text("#!/bin/sh\necho GPU-a; echo GPU-b\n")
    script.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for name in ("list_physical_devices", "get_visible_devices"):
        monkeypatch.setattr(f"tensorflow.config.{name}", lambda kind: [])
    monkeypatch.setattr(hardware, "_gpu_capabilities", hardware._gpu_capabilities.__wrapped__)
    assert hardware.usable_gpus() == []
    assert "2 GPU(s) that TensorFlow cannot use" in caplog.text
    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"

    monkeypatch.setattr(hardware, "_gpu_capabilities", lambda: [(9, 0)] * 2)
    assert hardware.usable_gpus() == ["GPU-a", "GPU-b"]
