import math
import os
import subprocess
import sys

import joblib
import pytest

from tfcomp.core import machine


@pytest.mark.parametrize(
    ("asked", "cores"), [("2", 2), ("3,1", 3), ("64", 8), ("0", 8), ("", 8), ("many", 8)]
)
def test_omp_num_threads_lowers_the_cores(monkeypatch, asked, cores):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert machine.usable_cores() == cores


def test_lightgbm_is_loaded_with_threads_that_do_not_spin():
    script = (
        "import os, tfcomp.tasks.tables.selection, polars;"
        "assert 'OMP_WAIT_POLICY' not in os.environ and polars.thread_pool_size() == 1"
    )
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    environment |= {"OMP_DISPLAY_ENV": "verbose", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True
    )
    spin_counts = [line for line in done.stderr.splitlines() if "GOMP_SPINCOUNT" in line]
    assert spin_counts and all(line.endswith("'0'") for line in spin_counts)


@pytest.mark.parametrize(
    ("files", "room"),
    [
        ({}, math.inf),
        ({"memory.max": "max", "memory.stat": "anon 300"}, math.inf),
        ({"memory.max": "1000\n", "memory.stat": "anon 300\nfile 600\n"}, 700),
        ({"job/memory.max": "500", "job/memory.stat": "anon 100", "job/a/memory.max": "max"}, 400),
        ({"memory/memory.limit_in_bytes": "900", "memory/memory.stat": "total_rss 100"}, 800),
    ],
)
def test_the_room_in_a_container_is_its_limit_less_what_is_in_use(tmp_path, files, room):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    files["proc/self/cgroup"] = "4:memory:/docker/1f\n1:cpu:/\n0::/job/a\n"
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert machine.container_room(tmp_path) == room
