"""The one executor: each job is a `train` process of its own, on this machine or on a Dask cluster.

A process a job keeps memory flat, gives each job its own GPU, and lets one crash spare the others.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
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


def run_job(arguments: Sequence[str], gpu: str | None = None) -> str:
    """Train, and return the end of the job's output if it failed."""
    environment = os.environ | ({"CUDA_VISIBLE_DEVICES": gpu} if gpu else {})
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


def visible_gpus() -> list[str]:
    """As `CUDA_VISIBLE_DEVICES` names them."""
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return [
            name for name in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if name not in ("", "-1")
        ]
    try:
        query = subprocess.run(
            ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"],
            capture_output=True,
            text=True,
        )
    except FileNotFoundError:
        return []
    return [] if query.returncode else query.stdout.split()


@dataclass(frozen=True)
class Workers:
    count: int
    executor: Executor
    job: Callable[[Sequence[str]], str] = run_job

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
def workers(cluster: str = "") -> Iterator[Workers]:
    """A cluster's workers, or one for each GPU of this machine, or its CPU."""
    if cluster:
        with _connect(cluster) as client:
            yield Workers(max(1, sum(client.nthreads().values())), client.get_executor(pure=False))
        return
    free: SimpleQueue[str] = SimpleQueue()
    for gpu in visible_gpus() or [""]:
        free.put(gpu)

    def job(arguments: Sequence[str]) -> str:
        gpu = free.get()
        try:
            return run_job(arguments, gpu)
        finally:
            free.put(gpu)

    pool = ThreadPoolExecutor(free.qsize())
    try:
        yield Workers(free.qsize(), pool, job)
    finally:
        pool.shutdown(cancel_futures=True)


def _connect(address: str) -> "Client":
    from distributed import Client

    try:
        return Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"--cluster={address}: no Dask scheduler answers there ({error})."
        ) from None
