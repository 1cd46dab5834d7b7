"""What can go wrong around any job ends in recovery or a message, with finished results intact."""

import resource
import shutil
import struct
import subprocess
import sys
import zlib
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tfcomp import api
from tfcomp.core import files
from tfcomp.core.settings import TrainSettings
from tfcomp.nets import loop


@pytest.fixture
def stored(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "stored/format_1.zip", tmp_path)
    return tmp_path


@contextmanager
def files_of_at_most(size):
    """To a job, this is a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("task", ["probe", "segment", "direction", "tables"])
def test_a_lost_or_cut_model_file_is_named(stored, task):
    run = stored / "runs" / task
    inputs = {
        "direction": {"events": stored / "events"},
        "tables": {"tables": stored / "tables", "rows": stored / "rows.csv"},
    }
    names = (
        "model.json",
        "trunk",
        "tail",
        "combiner",
        "gate",
        "unet",
        "transformer",
        "chain",
        "lightgbm",
        "history",
    )
    paths = [path for path in run.rglob("*") if path.name.startswith(names)]
    assert len(paths) >= 3
    for path in paths:
        data = path.read_bytes()
        for harm in (path.unlink, lambda: path.write_bytes(data[: len(data) // 2])):  # noqa: B023
            harm()
            with pytest.raises(api.InputError, match=f"{path.name} is (missing|damaged)"):
                api.predict(run=run, **inputs.get(task, {"images": stored / "images"}))
        path.write_bytes(data)


def test_a_full_disk_is_named_and_the_job_goes_on_afterwards(shop, table_runs, tmp_path):
    with (
        files_of_at_most(12_000),
        pytest.raises(api.InputError, match=r"no room on the disk for .*run/"),
    ):
        api.train(**shop.flags, run=tmp_path / "run")
    assert not list(tmp_path.rglob(f"{files.PARTIAL}*"))
    runs = api.train(**shop.flags, run=tmp_path / "run"), table_runs[0]
    assert len({(run.path / "submission.csv").read_text() for run in runs}) == 1


def test_a_full_disk_leaves_an_earlier_submission_whole(stored):
    flags = {
        "run": stored / "runs/direction",
        "events": stored / "events",
        "output": stored / "old.csv",
    }
    api.predict(**flags)
    before = flags["output"].read_bytes()
    with files_of_at_most(100), pytest.raises(api.InputError, match="no room on the disk"):
        api.predict(**flags)
    assert flags["output"].read_bytes() == before


def test_tensorflows_word_for_a_full_disk_is_not_taken_for_a_lack_of_memory(stored):
    with (
        files_of_at_most(20_000),
        pytest.raises(api.InputError, match=r"no room on the disk for .*model\."),
    ):
        api.export(run=stored / "runs/probe", output=stored / "model")
    assert not (stored / "model").exists()


@pytest.mark.parametrize("flag", ["images", "masks", "events", "tables"])
def test_a_second_job_is_refused_before_it_reads_its_input(tmp_path, flag):
    with (
        api.Run(tmp_path).claim("any", TrainSettings(), {}),
        pytest.raises(api.InputError, match="Another job"),
    ):
        api.train(**{flag: tmp_path / "not there"}, run=tmp_path)


def test_a_folder_with_a_users_own_run_file_is_not_taken(shop, tmp_path):
    (tmp_path / "run.flags").write_text("--folds=3\n")
    with pytest.raises(api.InputError, match="is not a run"):
        api.train(**shop.flags, run=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["run.flags"]


@pytest.mark.parametrize("task", ["masks", "directions"])
def test_weights_that_blow_up_in_the_last_step_are_named(plates, detector, tmp_path, task):
    masks = plates.flags | {"passes": 0.01, "gate": "none"}
    directions = {
        "events": detector,
        "folds": 2,
        "width": 32,
        "depth": 1,
        "passes": 0.001,
        "long_pulses": 0,
    }
    flags = (masks if task == "masks" else directions) | {"learning_rate": 1e38, "optimizer": "sgd"}
    with pytest.raises(api.InputError, match="lower --learning_rate"):
        api.train(**flags, run=tmp_path)
    assert not api.Run(tmp_path).done_folds()


@pytest.mark.parametrize("harm", ["none", "cut", "precision"])
def test_a_stage_is_trained_again_only_if_its_checkpoint_is_of_no_use(
    data, full_run, tmp_path, monkeypatch, harm
):
    flags, run = (
        data.tagged | {"only_folds": [0], "test_images": None, "run": tmp_path},
        api.Run(tmp_path),
    )
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("tfcomp.nets.storage.save", lambda *_: sys.exit())  # just after the last step
        api.train(**flags | ({"precision": "mixed_float16"} if harm == "precision" else {}))
    if harm == "cut":
        run.checkpoint_path(0).write_bytes(run.checkpoint_path(0).read_bytes()[:999])
    steps = []
    monkeypatch.setattr(loop, "_next", lambda batches: (steps.append(1), next(batches))[1])
    api.train(**flags)
    assert bool(steps) == (harm != "none")
    np.testing.assert_array_equal(*(one.fold_result(0)["branches"] for one in (run, full_run)))


def test_a_deleted_fold_of_a_timed_run_is_made_again(data, tmp_path):
    flags = data.tagged | {"passes": 0.25, "test_images": None, "time_limit": 600, "run": tmp_path}
    run = api.train(**flags)
    shutil.rmtree(run.fold_path(1))
    assert api.train(**flags).done_folds() == [0, 1, 2]


def huge_png(side):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    head = chunk(b"IHDR", struct.pack(">2I5B", side, side, 8, 2, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n" + head + chunk(b"IDAT", zlib.compress(bytes(99))) + chunk(b"IEND", b"")
    )


@pytest.mark.parametrize(
    "limit", ["pixels", "far more pixels", "classes", "mask classes", "pulses"]
)
def test_input_past_a_limit_is_refused_in_little_memory(detector, tmp_path, limit):
    home, flags = (
        tmp_path / "input",
        [f"--images={tmp_path}/input", f"--labels={tmp_path}/labels.csv"],
    )
    home.mkdir()
    for name in "ab":
        (home / f"{name}.png").write_bytes(
            huge_png({"pixels": 10_000, "far more pixels": 900_000}.get(limit, 9))
        )
    many = list(map(str, range(50_000)))
    labels = {
        "classes": f"id,tags\na,{' '.join(many)}\nb,1\n",
        "mask classes": "ImageId,ClassId,EncodedPixels\n"
        + "".join(f"a,{kind},1 1\n" for kind in many),
    }
    (tmp_path / "labels.csv").write_text(labels.get(limit, "id,label\na,0\nb,1\n"))
    if limit == "pulses":
        flags = [f"--events={shutil.copytree(detector, tmp_path / 'events')}"]
        meta = pd.read_parquet(path := tmp_path / "events/train_meta.parquet")
        meta.assign(last_pulse_index=meta.last_pulse_index + 10**11).to_parquet(path)
    program = (
        "import resource as r; from tfcomp import train\n"
        "r.setrlimit(r.RLIMIT_DATA, (2 * 2**30,) * 2); train.main()"
    )
    command = [
        sys.executable,
        "-c",
        program,
        *flags,
        f"--run={tmp_path}/run",
        f"--records={tmp_path}/records",
    ]
    notes = subprocess.run(
        command[: -1 if limit == "pulses" else None], capture_output=True, text=True
    ).stderr
    assert notes.startswith("tfcomp train: ") and "limit" in notes.replace(str(tmp_path), "")
