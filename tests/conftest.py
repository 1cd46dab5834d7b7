"""Small data, and runs that several tests share. Nothing here needs the network."""

import logging
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

from tfcomp import api
from tfcomp.core import files

# Tests run side by side, and LightGBM's threads would spin while they wait for a core.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# The tests' few steps take far less time than XLA would spend on optimising their machine code.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
pytest_plugins = ["direction_data", "segment_data", "tables_data"]
settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

COLOURS = ("blue", "green", "red")
TINY = {
    "backbone": "vgg_like",
    "filters": 8,
    "hidden_layers": 1,
    "hidden_width": 32,
    "convolutions": 4,
    "dropout": 0.1,
    "image_size": 16,
    "folds": 3,
    "passes": 5,
    "batch_size": 16,
    "learning_rate": 3e-3,
    "precision": "float32",
}
TWO_DEVICES = (
    "import sys, tensorflow as tf; from tfcomp import train; from tfcomp.nets import hardware\n"
    "cpu, = tf.config.list_physical_devices('CPU'); tf.config.set_visible_devices([], 'GPU')\n"
    "two = [tf.config.LogicalDeviceConfiguration()] * 2\n"
    "tf.config.set_logical_device_configuration(cpu, two)\n"
    "assert hardware.strategy().num_replicas_in_sync == 2; train.main(sys.argv[1:])"
)


def pytest_collection_modifyitems(items):
    """The report's tests go last, to the worker that has already trained every task's runs."""
    items.sort(key=lambda item: item.path.parent.name == "reporting")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Where tfcomp notes the files that it wrote."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def own_logger():
    """A command sets the logger up for itself, after which `caplog` would see nothing."""
    yield
    log = logging.getLogger("tfcomp")
    log.handlers = []
    log.propagate = True
    log.setLevel(logging.NOTSET)


def paint(path, tags, random):
    """Noise of a random size, brighter in the channel of each tag."""
    pixels = random.integers(0, 120, (*random.integers(18, 30, 2), 3))
    pixels += [110 * (colour in tags) for colour in COLOURS[::-1]]
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.astype(np.uint8)).save(path)


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """`train/` with `train.csv` and `test/` hold tags; `folders/` holds classes."""
    home, random = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    tags = {}
    for part, count in (("train", 60), ("test", 11)):
        tags[part] = {
            f"{i:03d}": [c for c in COLOURS if random.random() < 0.5] for i in range(count)
        }
        for name, these in tags[part].items():
            paint(home / part / f"{name}.png", these, random)
    (home / "train.csv").write_text(
        "image_name,tags\n" + "".join(f"{n},{' '.join(t)}\n" for n, t in tags["train"].items())
    )
    for number in range(45):
        paint(
            home / "folders" / COLOURS[number % 3] / f"{number}.jpg", [COLOURS[number % 3]], random
        )
    common = TINY | {"records": home / "records", "test_images": home / "test"}
    return SimpleNamespace(
        home=home,
        tags=tags,
        tagged=common | {"images": home / "train", "labels": home / "train.csv"},
        classed=common | {"images": home / "folders"},
    )


@pytest.fixture
def interrupted(monkeypatch):
    """Train, with Ctrl-C at the first checkpoint of a stage, and then train again."""

    def train(stage, **flags):
        write = files.write_arrays

        def write_and_stop(path, arrays):
            write(path, arrays)
            if path.name == f"checkpoint_{stage}.npz":
                raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(files, "write_arrays", write_and_stop)
            api.train(**flags, checkpoint_seconds=0.1)
        return api.train(**flags)

    return train


@pytest.fixture
def on_two_devices():
    def train(**flags):
        subprocess.run(
            [sys.executable, "-c", TWO_DEVICES, *(f"--{name}={v}" for name, v in flags.items())],
            check=True,
        )
        return api.Run.open(flags["run"])

    return train


@pytest.fixture(scope="session")
def full_run(data):
    return api.train(**data.tagged, run=data.home / "full")


@pytest.fixture(scope="session")
def fast_run(data):
    return api.train(
        **data.tagged | {"image_size": 32}, recipe="fast", size_input=True, run=data.home / "fast"
    )


@pytest.fixture(scope="session")
def class_runs(data):
    return [
        api.train(**data.classed, recipe="probe", run=data.home / "probe"),
        api.train(
            **data.classed | {"image_size": 20},
            crop_size=16,
            activation="prelu",
            run=data.home / "cropped",
        ),
    ]
