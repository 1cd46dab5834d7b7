"""DICOM files, against pydicom's own functions and its sample files."""

import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi_lut

from tfcomp.core.errors import InputError, plain_errors
from tfcomp.images import decode, levels
from tfcomp.images.bands import Bands

SAMPLES = Path(pydicom.__file__).parent / "data/test_files"
RAMP = np.arange(-600, 600, dtype=np.int16).reshape(30, 40)
CT = {"RescaleSlope": 2, "RescaleIntercept": -100}
WINDOW = {"WindowCenter": [40, 500], "WindowWidth": [400, 100]}


def write(path, values=RAMP, photometric="MONOCHROME2", **elements):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(values, photometric, min(12, 8 * values.itemsize))
    dataset.update(elements)
    dataset.save_as(path, enforce_file_format=True)
    return path


def read(path, bands=decode.PLAIN):
    (file,) = decode.check_all([path], bands)
    pixels = np.asarray(file.decode()).astype(int)
    assert (file.height, file.width, file.grey) == (*pixels.shape[:2], pixels.ndim == 2)
    return pixels


def table(first, bits, entries):
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "SS", [len(entries), first, bits])
    item.add_new("LUTData", "OW", np.array(entries, "<u2").tobytes())
    return [item]


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
def test_rescale_window_and_inversion(tmp_path, function, photometric):
    path = write(tmp_path / "a.dcm", RAMP, photometric, VOILUTFunction=function, **CT, **WINDOW)
    dataset = pydicom.dcmread(path)
    shown = apply_voi_lut(apply_modality_lut(dataset.pixel_array, dataset), dataset)
    expected = np.interp(shown, (-2048 * 2 - 100, 2047 * 2 - 100), (0, 255))
    if photometric == "MONOCHROME1":
        expected = 255 - expected
    np.testing.assert_allclose(read(path), expected, atol=0.501)
    assert levels.fit([path], Bands()) == Bands()


def test_tables_come_before_the_rescale_and_the_window(tmp_path):
    modality = table(-500, 16, 3 * np.arange(1000))
    voi = table(200, 12, 4095 * np.linspace(0, 1, 2000) ** 2)
    path = write(tmp_path / "a.dcm", ModalityLUTSequence=modality, VOILUTSequence=voi, **WINDOW)
    dataset = pydicom.dcmread(path)
    shown = apply_voi_lut(apply_modality_lut(dataset.pixel_array, dataset), dataset)
    np.testing.assert_allclose(read(path), shown / 4095 * 255, atol=0.501)


def test_files_without_a_window_share_levels(tmp_path):
    values = np.where(RAMP < -500, np.int16(-2000), RAMP)
    plain = write(tmp_path / "a.dcm", values, **CT)
    dataset = pydicom.dcmread(plain)
    dataset.add_new("PixelPaddingValue", "SS", -2000)
    dataset.save_as(plain)
    inverted = write(tmp_path / "b.dicom", RAMP // 2, "MONOCHROME1", **CT)
    windowed = write(tmp_path / "c.dcm", **WINDOW)
    bands = levels.fit([plain, inverted, windowed], Bands())
    assert -1500 < bands.black < -1100 < 1098 < bands.white < 1500
    ends = (bands.black, bands.white)
    expected = np.interp(2 * values - 100, ends, (0, 255))
    np.testing.assert_allclose(read(plain, bands), expected, atol=0.501)
    expected = np.interp(RAMP // 2 * 2 - 100, ends, (255, 0))
    np.testing.assert_allclose(read(inverted, bands), expected, atol=0.501)
    assert (read(windowed, bands) == read(windowed)).all()
    assert np.ptp(read(inverted)) == 255  # for a run whose training images all had windows


def test_levels_replace_a_window_only_when_asked_to(tmp_path):
    path = write(tmp_path / "a.dcm", **WINDOW)
    with pytest.raises(InputError, match="--nodicom_window"):
        levels.fit([path], Bands(white=155, black=-100))
    bands = levels.fit([path], Bands(white=155, black=-100, dicom_window=False))
    assert (read(path, bands) == np.clip(RAMP + 100, 0, 255)).all()


@pytest.mark.parametrize("name", ["examples_rgb_color", "SC_ybr_full_422_uncompressed"])
def test_colour(name):
    assert (read(SAMPLES / f"{name}.dcm") == pydicom.pixel_array(SAMPLES / f"{name}.dcm")).all()


def test_a_palette():
    dataset = pydicom.dcmread(path := SAMPLES / "examples_palette.dcm")
    expected = apply_color_lut(dataset.pixel_array, dataset) / 257
    np.testing.assert_allclose(read(path), expected, atol=0.501)


@pytest.mark.parametrize(
    ("name", "same"),
    [
        ("MR_small_RLE", "MR_small"),
        ("MR_small_bigendian", "MR_small"),
        ("MR_small_jp2klossless", "MR_small"),
        ("MR_small_jpeg_ls_lossless", "MR_small"),
        ("SC_rgb_jpeg_gdcm", "SC_rgb_rle"),  # lossless JPEG
        ("SC_rgb_rle_16bit", "SC_rgb_rle"),
    ],
)
def test_transfer_syntaxes(name, same):
    assert (read(SAMPLES / f"{name}.dcm") == read(SAMPLES / f"{same}.dcm")).all()


def test_signed_lossless_jpeg_and_video(tmp_path):
    plain = write(tmp_path / "a.dcm", **WINDOW)
    dataset = pydicom.dcmread(plain)
    frame = imagecodecs.jpeg8_encode(RAMP.view(np.uint16) & 4095, lossless=True, bitspersample=12)
    dataset.PixelData = encapsulate([frame])
    for name, syntax in (("b.dcm", uid.JPEGLosslessSV1), ("c.dcm", uid.MPEG2MPML)):
        dataset.file_meta.TransferSyntaxUID = syntax
        dataset.save_as(tmp_path / name)
    assert (read(tmp_path / "b.dcm") == read(plain)).all()
    with pytest.raises(InputError, match=r"c\.dcm: its compression, MPEG2.*uncompressed"):
        read(tmp_path / "c.dcm")


def test_frames_are_chosen_and_never_guessed(tmp_path):
    frames = np.random.default_rng(0).integers(0, 256, (3, 5, 7), np.uint8)
    path = write(tmp_path / "a.dcm", frames)
    with pytest.raises(InputError, match="3 frames; choose some with --bands"):
        read(path)
    assert (read(path, Bands((2,))) == frames[1]).all()


def test_bad_files_are_named(tmp_path):
    whole = write(tmp_path / "whole.dcm").read_bytes()
    for size in (0, 100, 140, 200, 420, len(whole) - 10):
        (tmp_path / f"cut{size}.dcm").write_bytes(whole[:size])
    paths = [*tmp_path.glob("*.dcm"), SAMPLES / "rtplan.dcm", SAMPLES / "SC_rgb_rle_2frame.dcm"]
    with pytest.raises(decode.BadImages) as error:
        decode.check_all(paths, levels.fit(paths, Bands()))
    assert len(error.value.faults) == len(paths) - 1
    assert "whole" not in str(error.value)


def test_a_missing_extra_names_its_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pydicom", None)
    monkeypatch.delitem(sys.modules, "tfcomp.images.dicom", raising=False)
    with pytest.raises(InputError, match=r"pip install '.\[dicom\]'"), plain_errors():
        decode.survey([SAMPLES / "MR_small.dcm"])
