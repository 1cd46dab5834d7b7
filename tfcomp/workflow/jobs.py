"""The one executor: each job is a `train` process of its own, on this machine or on a Dask cluster.

A process a job keeps memory flat, gives each job its own GPU, and lets one crash spare the others.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from queue import SimpleQueue
from typing import TYPE_CHECKING

from tfcomp.core.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

_START = """
from tfcomp import train
from tfcomp.workflow import jobs

jobs.die_with_parent()
train.main()
"""


def die_with_parent() -> None:
    """The parent holds this process's input open. An orphan would keep its fold locked."""

    def wait() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def run_job(arguments: Sequence[str], environment: Mapping[str, str]) -> str:
    """Train, and return the end of the job's output if it failed."""
    with subprocess.Popen(
        [sys.executable, "-c", _START, *arguments],
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    ) as job:
        assert job.stderr
        notes = job.stderr.read().decode(errors="replace")
        status = job.wait()
    if status == 0:
        return ""
    start = max(notes.rfind("tfcomp train: "), len(notes) - 2000, 0)
    return notes[start:].strip() or f"status {status}"


def _without_dask_limits(environment: Mapping[str, str]) -> dict[str, str]:
    """Dask sets its workers up for many small tasks: one thread, and memory given back at once.

    Neither suits a job that trains. Values other than Dask's own are the user's, and stay.
    """
    import dask

    limits = dask.config.get("distributed.nanny.pre-spawn-environ")
    limits = limits | {"POLARS_MAX_THREADS": limits.get("OMP_NUM_THREADS")}  # see `tfcomp`
    return {
        name: value
        for name, value in environment.items()
        if name not in limits or value != str(limits[name])
    }


def run_on_worker(arguments: Sequence[str]) -> str:
    return run_job(arguments, _without_dask_limits(os.environ))


@dataclass(frozen=True)
class Workers:
    count: int
    executor: Executor
    job: Callable[[Sequence[str]], str] = run_on_worker

    def run(self, jobs: Sequence[Sequence[str]]) -> Iterator[str]:
        """For each job in order, "" or why it failed."""
        for future in [self.executor.submit(self.job, arguments) for arguments in jobs]:
            try:
                yield future.result()
            except (
                Exception
            ) as error:  # such as a job that took several of a cluster's workers down with it
                yield f"{type(error).__name__}: {error}"


@contextmanager
def workers(cluster: str, gpus: Sequence[str]) -> Iterator[Workers]:
    """A cluster's workers, or one for each of these GPUs, or one for the CPU."""
    if cluster:
        with _connect(cluster) as client:
            yield Workers(max(1, sum(client.nthreads().values())), client.get_executor(pure=False))
        return
    free: SimpleQueue[str] = SimpleQueue()
    for gpu in gpus or [""]:
        free.put(gpu)

    def job(arguments: Sequence[str]) -> str:
        gpu = free.get()
        try:
            return run_job(arguments, os.environ | ({"CUDA_VISIBLE_DEVICES": gpu} if gpu else {}))
        finally:
            free.put(gpu)

    pool = ThreadPoolExecutor(free.qsize())
    try:
        yield Workers(free.qsize(), pool, job)
    finally:
        pool.shutdown(cancel_futures=True)


def _connect(address: str) -> Client:
    from distributed import Client

    try:
        return Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"--cluster={address}: no Dask scheduler answers there ({error})."
        ) from None
