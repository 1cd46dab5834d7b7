"""The cores, instructions and memory that this process may use, and how its threads wait."""

import math
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from pathlib import Path

import joblib
from threadpoolctl import ThreadpoolController

# In both versions of Linux's control groups: where they are mounted, the file of the limit, and
# the entry of memory.stat for what is in use. Cached files are not counted, since they give way.
_CGROUPS = {
    "": ("sys/fs/cgroup", "memory.max", "anon"),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"),
}


def usable_cores() -> int:
    """The least of what the affinity, a container's CPU quota and OMP_NUM_THREADS allow."""
    cores = joblib.cpu_count()
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, int(asked) or cores) if asked.isdecimal() else cores


CORES = usable_cores()


def cpu_flags(cpuinfo: Path = Path("/proc/cpuinfo")) -> set[str]:
    """The instruction sets of an x86 processor, as Linux lists them. Elsewhere, none."""
    with suppress(OSError), cpuinfo.open() as lines:
        for line in lines:
            key, _, value = line.partition(":")
            if key.strip() == "flags":
                return set(value.split())
    return set()


@contextmanager
def passive_waiting() -> Iterator[None]:
    """An OpenMP library that is loaded inside lets its idle threads sleep.

    By default they spin, and on a busy machine take the core from the thread that they wait for.
    """
    if "OMP_WAIT_POLICY" in os.environ:
        yield
        return
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
    try:
        yield
    finally:
        del os.environ["OMP_WAIT_POLICY"]


def one_blas_thread() -> AbstractContextManager[object]:
    """For many small products. On a busy machine, each would wait for a thread without a core."""
    return _thread_pools().limit(limits=1, user_api="blas")


@cache
def _thread_pools() -> ThreadpoolController:
    """Finding the libraries takes milliseconds."""
    return ThreadpoolController()


def container_room(root: Path = Path("/")) -> float:
    """The bytes left under the memory limit of a container or a batch job; infinite without one."""
    memberships = root / "proc/self/cgroup"
    room = math.inf
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controller, name = line.split(":", 2)
        if controller not in _CGROUPS:
            continue
        mount, limit_file, in_use = _CGROUPS[controller]
        own = Path(name.lstrip("/"))
        for group in (own, *own.parents):  # a limit applies to all the groups below it
            folder = root / mount / group
            try:
                limit = int((folder / limit_file).read_text())
                usage = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
            except OSError, ValueError:  # it is not mounted here, or its limit is "max"
                continue
            room = min(room, limit - int(usage.get(in_use, 0)))
    return room
