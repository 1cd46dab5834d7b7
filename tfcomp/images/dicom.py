"""DICOM files, as a viewer shows them. This module needs the extra `dicom`.

Grey values go through the modality's rescale or table, then the file's window or the run's levels,
and are then inverted if the file says so (DICOM PS3.3, C.11). Frames count as bands.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import IO

import numpy as np
import pydicom
from pydicom import uid
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.pixels import apply_color_lut, apply_modality_lut, get_decoder
from scipy.special import expit

from tfcomp.images import dicom_codecs
from tfcomp.images.bands import Bands
from tfcomp.images.raster import Raster

for _syntax in dicom_codecs.SYNTAXES:
    get_decoder(_syntax).add_plugin("tfcomp", (dicom_codecs.__name__, "decode_frame"))


@contextmanager
def _as_value_errors() -> Iterator[None]:
    """pydicom meets a missing or malformed element with whatever exception it leads to."""
    try:
        yield
    except (
        AttributeError,
        BytesLengthException,
        EOFError,
        IndexError,
        InvalidDicomError,
        RuntimeError,
        StopIteration,
        TypeError,
    ) as error:
        raise ValueError(f"pydicom cannot read it: {' '.join(str(error).split())}") from None


class Dicom(Raster):
    def __init__(self, file: IO[bytes], bands: Bands) -> None:
        self.file = file
        self.bands = bands
        with _as_value_errors():
            header = self._dataset(stop_before_pixels=True)
            if not header.get("Rows"):
                raise ValueError("not a DICOM file, or one without an image")
            self.height = header.Rows
            self.width = header.Columns
            self._frames = int(header.get("NumberOfFrames") or 1)
            self._grey = header.PhotometricInterpretation in ("MONOCHROME1", "MONOCHROME2")
            if self._frames > 1 and not self._grey:
                raise ValueError(f"it has {self._frames} colour frames; save one as its own file")
            self.count = self._frames if self._grey else 3
            self.has_window = self._grey and bands.dicom_window and _has_window(header)
            self.is_deep = self._grey and not self.has_window and not _has_plain_bytes(header)
        self.header = header
        self.settings = (self.has_window,)

    def _dataset(self, stop_before_pixels: bool = False) -> pydicom.Dataset:
        self.file.seek(0)
        dataset = pydicom.dcmread(self.file, stop_before_pixels=stop_before_pixels, force=True)
        if "TransferSyntaxUID" not in dataset.file_meta:  # old files start without that header
            _, little_endian = dataset.original_encoding
            dataset.file_meta.TransferSyntaxUID = (
                uid.ImplicitVRLittleEndian if little_endian else uid.ExplicitVRBigEndian
            )
        return dataset

    def usual_bands(self) -> tuple[int, ...]:
        if self._frames > 1:
            raise ValueError(
                f"it has {self._frames} frames; choose some with --bands, such as "
                f"--bands={(self._frames + 1) // 2}, or pass --bands=all"
            )
        return super().usual_bands()

    def read(self) -> np.ndarray:
        with _as_value_errors():
            dataset = self._dataset()
            stored = _stored_values(dataset)
            if not self._grey:
                return _colours(stored, dataset)
            stored = np.moveaxis(stored.reshape(self.count, self.height, self.width), 0, 2)
            if not (self.is_deep or self.has_window):
                return _to_bytes(stored / (2**dataset.BitsStored - 1))
            values = apply_modality_lut(stored, dataset).astype(np.float32)
            # Scanners mark the corners around their field of view with a value far from the rest.
            padding = dataset.get("PixelPaddingValue")
            if self.is_deep and isinstance(padding, int):
                values[stored == padding] = np.nan
            return values

    def pixels(self) -> np.ndarray:
        values = self.values()
        if not self._grey:
            return values
        if self.has_window:
            with _as_value_errors():
                pixels = _to_bytes(_through_window(values, self.header))
        elif self.is_deep and not self.bands.has_white:  # the training images all had windows
            pixels = replace(self.bands, stretch=True).to_bytes(values)
        else:
            pixels = self.bands.to_bytes(values)
        if self.header.PhotometricInterpretation == "MONOCHROME1":
            pixels = np.where(np.isnan(values), pixels, 255 - pixels)
        return pixels


def _stored_values(dataset: pydicom.Dataset) -> np.ndarray:
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        decoder = get_decoder(syntax)
    except NotImplementedError:
        raise ValueError(
            f"its compression, {syntax.name}, cannot be read; save it uncompressed"
        ) from None
    return decoder.as_array(dataset)[0]


def _has_plain_bytes(header: pydicom.Dataset) -> bool:
    return (
        header.BitsAllocated <= 8
        and not header.PixelRepresentation
        and not header.get("ModalityLUTSequence")
        and (header.get("RescaleSlope", 1), header.get("RescaleIntercept", 0)) == (1, 0)
    )


def _colours(stored: np.ndarray, dataset: pydicom.Dataset) -> np.ndarray:
    """uint8 RGB. pydicom has already converted YCbCr."""
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(stored, dataset)[..., :3]
        # Some palettes keep 8-bit colours in 16-bit entries.
        return _to_bytes(colours / (65535 if colours.max() > 255 else 255))
    return _to_bytes(stored / (2**dataset.BitsStored - 1))


def _to_bytes(brightness: np.ndarray) -> np.ndarray:
    return (np.clip(brightness, 0, 1) * 255 + 0.5).astype(np.uint8)


def _first(header: pydicom.Dataset, name: str) -> float | None:
    """Of several windows, the first is the default."""
    if name not in header or header[name].is_empty:
        return None
    element = header[name]
    return float(element.value[0] if element.VM > 1 else element.value)


def _has_window(header: pydicom.Dataset) -> bool:
    width = _first(header, "WindowWidth") or 0
    has_centre = _first(header, "WindowCenter") is not None
    return bool(header.get("VOILUTSequence")) or (has_centre and width > 0)


def _through_window(values: np.ndarray, header: pydicom.Dataset) -> np.ndarray:
    """Brightness, where 0 is black and 1 is white.

    pydicom's `apply_windowing` answers in a range that it does not tell, so the formulas are here.
    """
    if header.get("VOILUTSequence"):
        return _through_table(values, header)
    centre = _first(header, "WindowCenter") or 0
    width = _first(header, "WindowWidth") or 1
    function = str(header.get("VOILUTFunction") or "LINEAR").upper()
    if function == "SIGMOID":
        return expit(4 * (values - centre) / width)
    if function == "LINEAR_EXACT" or width <= 1:
        return (values - centre) / width + 0.5
    return (values - (centre - 0.5)) / (width - 1) + 0.5


def _through_table(values: np.ndarray, header: pydicom.Dataset) -> np.ndarray:
    """pydicom's `apply_voi` indexes in the type of the entries, so a long 8-bit table wraps."""
    item = header.VOILUTSequence[0]
    entries, first, bits = item.LUTDescriptor
    table = item.LUTData
    if isinstance(table, bytes):
        order = "<" if header.file_meta.TransferSyntaxUID.is_little_endian else ">"
        table = np.frombuffer(table, "u1" if len(table) == entries else f"{order}u2")
    places = np.rint(values).astype(np.int64) - first
    return np.take(np.array(table, np.float32), places, mode="clip") / (2**bits - 1)
