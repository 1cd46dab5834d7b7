"""Sweeps, here and on a Dask cluster of this machine's own processes."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster

from tfcomp import api, sweeps
from tfcomp.core.errors import InputError
from tfcomp.core.settings import JobSettings
from tfcomp.workflow import jobs


def test_flagfiles_and_lists_multiply(tmp_path):
    for name, size in (("small", 32), ("large", 64)):
        (tmp_path / f"{name}.flags").write_text(f"--image_size={size}\n--passes=9\n--dropout=0.5\n")
    settings = JobSettings(
        sweep=[str(tmp_path / "small.flags"), str(tmp_path / "large.flags")],
        vary="dropout=0,0.1 calibrate=false",
    )
    found = sweeps.variants({"run": tmp_path, "passes": 2}, settings)
    assert [
        (one["run"].name, one["image_size"], one["dropout"], one["passes"], one["calibrate"])
        for one in found
    ] == [
        (f"{name}-dropout_{dropout}-calibrate_false", size, dropout, 2, False)
        for name, size in (("small", "32"), ("large", "64"))
        for dropout in ("0", "0.1")
    ]
    for vary, message in (
        ("seed=1,2", "share their folds"),
        ("dropuot=1", "Did you mean --dropout"),
        ("dropout", "expected"),
    ):
        with pytest.raises(InputError, match=message):
            sweeps.variants({"run": tmp_path}, JobSettings(vary=vary))


def test_each_local_job_gets_a_gpu_to_itself(monkeypatch):
    busy = set()

    def job(arguments, environment):
        gpu = environment["CUDA_VISIBLE_DEVICES"]
        assert gpu not in busy
        busy.add(gpu)
        time.sleep(0.01)
        busy.remove(gpu)
        return gpu

    monkeypatch.setattr(jobs, "run_job", job)
    with jobs.workers("", ["2", "5"]) as workers:
        assert set(workers.run([[]] * 8)) == {"2", "5"}


def test_a_job_gets_the_users_limits_and_not_dasks(monkeypatch):
    import distributed  # noqa: F401  (it brings the settings of its workers)

    given = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "4", "MALLOC_TRIM_THRESHOLD_": "65536"}
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(jobs, "run_job", lambda arguments, environment: environment)
    assert jobs.run_on_worker([]).keys() & given == {"MKL_NUM_THREADS"}


def test_a_failed_run_is_named_and_spares_the_others(shop, tmp_path):
    with pytest.raises(
        InputError, match=r"(?s)1 of 2 runs failed.*target_nothing: .*no column 'nothing'"
    ):
        api.sweep(**shop.flags, vary="target=nothing,churn", run=tmp_path)
    assert api.Run.open(tmp_path / "target_churn").metrics["oof"] > 0.7


def test_a_cluster_that_loses_a_worker_mid_fold_gives_the_local_result(data, full_run, tmp_path):
    run = api.Run(tmp_path / "run")
    how = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "worker_dashboard_address": "127.0.0.1:0",
    }
    how["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            silence_logs=logging.CRITICAL,
            local_directory=tmp_path,
            **how,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        workers = [
            psutil.Process(pid) for pid in client.run(lambda: __import__("os").getpid()).values()
        ]
        training = pool.submit(
            api.train,
            **data.tagged,
            run=run.path,
            checkpoint_seconds=0,
            cluster=cluster.scheduler_address,
        )
        while not run.checkpoint_path(0).exists() and not training.done():
            time.sleep(0.005)
        victim = next(
            worker
            for worker in workers
            if any("--only_folds=0" in job.cmdline() for job in worker.children())
        )
        victim.kill()
        assert 0 not in run.done_folds()
        training.result()
    for name in ("oof.parquet", "test.parquet"):
        pd.testing.assert_frame_equal(
            pd.read_parquet(run.path / name),
            pd.read_parquet(full_run.path / name),
            check_exact=True,
        )
    assert run.flags["only_folds"] == "" and "finish" not in run.flags
