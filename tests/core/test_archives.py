import io
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile

from tfcomp import api
from tfcomp.core import archives
from tfcomp.core.errors import InputError
from tfcomp.images import decode, levels
from tfcomp.images.bands import Bands
from tfcomp.workflow import outputs


def pack(path, members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def test_a_zip_is_listed_like_a_folder(tmp_path):
    names = ["./train/a.png", "train\\cat\\é.jpg", "train/notes.txt", "__MACOSX/._a.png", "empty/"]
    path = pack(tmp_path / "a.ZIP", dict.fromkeys(names, b""))
    assert decode.scan_folder(path / "train") == (["a.png", "cat/é.jpg"], ["notes.txt"])
    assert decode.scan_folder(path)[1] == ["__MACOSX/", "train/notes.txt"]
    with pytest.raises(InputError, match="not a folder"):
        decode.scan_folder(path / "test")


def test_threads_share_one_directory_until_the_zip_changes(tmp_path, monkeypatch):
    members = {f"{n}.png": np.random.default_rng(n).bytes(30_000) for n in range(100)}
    path = pack(tmp_path / "a.zip", members)
    opened = []
    real = zipfile.ZipFile
    with monkeypatch.context() as patch, ThreadPoolExecutor(8) as pool:
        patch.setattr(zipfile, "ZipFile", lambda file: opened.append(file) or real(file))
        read = list(pool.map(archives.read_bytes, [path / name for name in members]))
    assert read == list(members.values())
    assert opened == [path]
    pack(path, {"0.png": b"new"})
    assert archives.read_bytes(path / "0.png") == b"new"


def test_levels_are_found_in_a_zip(tmp_path):
    values = np.arange(1200, dtype=np.uint16).reshape(30, 40)
    tifffile.imwrite(buffer := io.BytesIO(), values)
    paths = [pack(tmp_path / "a.zip", {"a.tif": buffer.getvalue()}) / "a.tif"]
    assert 1200 < levels.fit(paths, Bands()).white < 1400


def test_damage_is_named(tmp_path):
    path = pack(tmp_path / "a.zip", {"a.png": b"pixels"}, zipfile.ZIP_STORED)
    data = path.read_bytes()
    (tmp_path / "b.zip").write_bytes(data.replace(b"pixels", b"pixelz"))
    with pytest.raises(InputError, match=r"b.zip/a.png: it is damaged in the zip"):
        decode.survey([tmp_path / "b.zip/a.png"])
    path.write_bytes(data[:-30])
    with pytest.raises(InputError, match="cut short"):
        decode.scan_folder(path)


def test_an_output_never_replaces_the_zip_around_an_input(tmp_path):
    path = pack(tmp_path / "a.zip", {"test/a.png": b""})
    with pytest.raises(InputError, match="is an input"):
        outputs.check(path, [path / "test"], overwrite=True)


def test_a_table_in_a_zip_is_to_be_unpacked(tmp_path):
    path = pack(tmp_path / "a.zip", {"train/a.png": b"", "train.csv": b""})
    with pytest.raises(InputError, match=r"--labels: .*unpack any other input"):
        api.train(images=path / "train", labels=path / "train.csv", run=tmp_path / "run")
