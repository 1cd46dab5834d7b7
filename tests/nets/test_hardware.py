import os
import subprocess
import sys

import pytest

from tfcomp.nets.hardware import cpu_flags, pick_precision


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


def test_tensorflow_starts_quietly_and_stderr_works_afterwards():
    program = "import os; from tfcomp import nets; nets.start(); os.write(2, b'after')"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    result = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
    assert result.stderr == b"after"
