"""The values that become black and white in images of more than 8 bits.

A 16-bit file often holds 10 or 12 bits, or a narrow band around an offset. Its upper byte alone
would be nearly flat.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from tfcomp.core.errors import InputError
from tfcomp.images import decode
from tfcomp.images.bands import Bands
from tfcomp.inputs.findings import Finding
from tfcomp.inputs.ids import DICOM_SUFFIXES

_HEADERS = 2000  # files to look at, at most
_IMAGES = 100  # and to decode
_VALUES = 20_000  # of each
_FEWEST_GREYS = 8  # below this an image has lost its contrast


def fit(paths: Sequence[Path], given: Bands) -> Bands:
    """Levels for the whole training set, so that brightness can still tell classes apart."""
    if given.stretch and (given.white, given.black) != (None, None):
        raise InputError(
            "--stretch takes each image's own levels, so it goes without --white_level and "
            "--black_level."
        )
    _refuse_unused(paths, given)
    if given.every:
        given = replace(given, numbers=_all_bands(paths, given), every=False)
    deep = _deep_files(paths, given)
    if not deep:
        if (given.has_levels or given.has_white) and (windowed := _windowed(paths, given)):
            raise InputError(
                f"{windowed} has its own window, which says what is black and white. To set the "
                "levels yourself, pass --nodicom_window too."
            )
        if given.stretch or (given.white or 0) > 255 or (given.black and given.white is None):
            flag = "stretch" if given.stretch else "white_level" if given.white else "black_level"
            raise InputError(
                f"--{flag} is for images of more than 8 bits, and {paths[0]} and the others have 8."
            )
        return given if given.white is None else replace(given, black=given.black or 0.0)
    if given.white is not None:
        return replace(given, black=given.black or 0.0)
    samples = {} if given.stretch else _sample(deep, given)
    if not samples:
        return given
    black, white = _window(np.concatenate(list(samples.values())))
    if given.channels > 3:
        _check_bands(deep, given, white - black)
    flat = [
        path
        for path, values in samples.items()
        if 0 < np.ptp(values) * 255 < _FEWEST_GREYS * (white - black)
    ]
    if len(flat) > max(1, len(samples) / 10) and all(
        len(np.unique(samples[path])) > 200 for path in flat
    ):
        raise InputError(
            f"The images' values reach {white:g}, but in {flat[0]} and others only "
            f"{samples[flat[0]].max():g}. If they have different bit depths, pass --stretch; if "
            f"they are just dark, --white_level={white:g}."
        )
    return replace(given, black=black if given.black is None else given.black, white=white)


def check_fit(paths: Sequence[Path], bands: Bands) -> None:
    """Refuse new images that the training set's levels would turn all white or all black."""
    if bands.black is None or bands.white is None:
        return
    samples = _sample(paths if bands.scales_eight_bits else _deep_files(paths, bands), bands)
    if not samples:
        return
    values = np.concatenate(list(samples.values()))
    span = bands.white - bands.black
    outside = np.mean((values > bands.white + span) | (values < bands.black - span)) > 0.5
    # As when values from 0 to 1 meet levels from 0 to 255. One or two images may just be dark.
    flat = len(samples) > 2 and np.ptp(values) * 255 < span and len(np.unique(values)) > 50
    if outside or flat:
        raise InputError(
            f"{next(iter(samples))} and the others have values around {np.median(values):g}, and "
            f"the training images from {bands.black:g} to {bands.white:g}. Save them at the same "
            "bit depth, or train with --stretch."
        )


def findings(bands: Bands) -> list[Finding]:
    chosen = ", ".join(map(str, bands.numbers))
    return [*([Finding("Files", f"band(s) {chosen}")] if chosen else []), *_level_findings(bands)]


def _level_findings(bands: Bands) -> list[Finding]:
    if bands.stretch:
        return [
            Finding(
                "Files",
                "each image of more than 8 bits is stretched from its lowest to its highest value",
            )
        ]
    if bands.has_levels:
        return [
            Finding(
                "Files", f"pixel values from {bands.black:g} (black) to {bands.white:g} (white)"
            )
        ]
    return []


def _spread(paths: Sequence[Path], count: int) -> Sequence[Path]:
    return (
        paths
        if len(paths) <= count
        else [paths[n] for n in np.linspace(0, len(paths) - 1, count).astype(int)]
    )


def _refuse_unused(paths: Sequence[Path], bands: Bands) -> None:
    suffixes = {path.suffix.lower() for path in paths}
    with_bands = {".tif", ".tiff", ".npy", *DICOM_SUFFIXES}
    for flag, given, fitting, formats in (
        ("bands", bands.numbers or bands.every, with_bands, "TIFF, DICOM and .npy"),
        ("band_axis", bands.axis != "auto", {".npy"}, ".npy"),
        ("nodicom_window", not bands.dicom_window, set(DICOM_SUFFIXES), "DICOM"),
    ):
        if given and not suffixes & fitting:
            raise InputError(
                f"--{flag} is for {formats} files, and not for {paths[0]} and the others."
            )


def _all_bands(paths: Sequence[Path], bands: Bands) -> tuple[int, ...]:
    def count(path: Path) -> int:
        raster = decode.header(path, bands)
        if raster is None:
            raise ValueError("--bands=all is for TIFF, DICOM and .npy files")
        return raster.count

    some = _spread(paths, _HEADERS)
    (number, path), *others = dict(zip(decode.read_all(count, some), some, strict=True)).items()
    if others:
        raise InputError(
            f"--bands=all: {path} has {number} band(s), and {others[0][1]} has {others[0][0]}. "
            "Choose bands that all the images have, by their numbers."
        )
    return tuple(range(1, number + 1))


def _windowed(paths: Sequence[Path], bands: Bands) -> Path | None:
    """A file with its own window, if there is one."""
    read = partial(decode.header, bands=bands)
    for path in _spread(paths, _IMAGES):
        raster = decode.attempt(read, path, [])
        if raster and raster.has_window:
            return path
    return None


def _deep_files(paths: Sequence[Path], bands: Bands) -> list[Path]:
    candidates = [path for path in paths if path.suffix.lower() not in (".jpg", ".jpeg")]
    is_deep = partial(decode.is_deep, bands=bands)
    # A damaged file is named later, with all the others.
    return [path for path in _spread(candidates, _HEADERS) if decode.attempt(is_deep, path, [])]


def _sample(paths: Sequence[Path], bands: Bands) -> dict[Path, np.ndarray]:
    """Some values of some images, without those that mark missing data or a saturated pixel."""

    def read(path: Path) -> np.ndarray:
        raster = decode.header(path, bands)
        if raster and raster.has_window:
            return np.empty(0)
        values = decode.stored_values(path, bands).ravel()
        return _measured(values[np.random.default_rng(0).integers(len(values), size=_VALUES)])

    samples = {path: decode.attempt(read, path, []) for path in _spread(paths, _IMAGES)}
    return {path: values for path, values in samples.items() if values is not None and len(values)}


def _measured(values: np.ndarray) -> np.ndarray:
    limits = np.finfo(values.dtype) if values.dtype.kind == "f" else np.iinfo(values.dtype)
    return values[(values > limits.min) & (values < limits.max) & (values != -9999)].astype(float)


def _check_bands(paths: Sequence[Path], bands: Bands, span: float) -> None:
    """Ask about a band that levels for all would flatten, such as an index beside an elevation."""

    def read(path: Path) -> np.ndarray:
        pixels = decode.stored_values(path, bands).reshape(-1, bands.channels)
        return pixels[np.random.default_rng(0).integers(len(pixels), size=_VALUES // 10)]

    samples = [decode.attempt(read, path, []) for path in _spread(paths, _IMAGES)]
    for place, number in enumerate(bands.numbers):
        values = np.concatenate([_measured(one[:, place]) for one in samples if one is not None])
        if len(values) and 0 < np.ptp(values) * 255 < _FEWEST_GREYS * span:
            raise InputError(
                f"Band {number} has values from {values.min():g} to {values.max():g}, and would be "
                f"flat beside the others, which span {span:g}. Pass --stretch to scale each band "
                "of each image by its own range, or leave it out of --bands."
            )


def _window(values: np.ndarray) -> tuple[float, float]:
    """Nearly all values, with a margin for new images."""
    low, high = np.quantile(values, [0.001, 0.999])
    margin = (high - low) / 8 or abs(high) / 8 or 1
    black = 0.0 if 0 <= low < high / 4 else low - margin
    white = high + margin
    if (values % 1 == 0).all():
        return float(np.floor(black)), float(np.ceil(min(white, 65535) if high <= 65535 else white))
    return float(f"{black:.7g}"), float(f"{white:.7g}")
