"""A decoding plugin for pydicom, for the compressions that it cannot read with Pillow alone.

pydicom looks for `is_available` and `decode_frame` here.
"""

import imagecodecs
from pydicom import uid
from pydicom.pixels.decoders.base import DecodeRunner

SYNTAXES = (
    uid.JPEGExtended12Bit,
    uid.JPEGLossless,
    uid.JPEGLosslessSV1,
    *uid.JPEGLSTransferSyntaxes,
    uid.JPEG2000Lossless,
    uid.JPEG2000,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
    uid.HTJ2K,
)


def is_available(syntax: str) -> bool:
    return syntax in SYNTAXES


def decode_frame(data: bytes, runner: DecodeRunner) -> bytes:
    if runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        values = imagecodecs.jpegls_decode(data)
    elif runner.transfer_syntax in uid.JPEG2000TransferSyntaxes:
        values = imagecodecs.jpeg2k_decode(data)
    elif runner.samples_per_pixel == 3:
        # The header, and not the JPEG, says what the colours are. So they are left as they are.
        values = imagecodecs.jpeg8_decode(data, colorspace="RGB", outcolorspace="RGB")
    else:
        values = imagecodecs.jpeg8_decode(data)
    if runner.samples_per_pixel == 3:
        planar = values.shape != (runner.rows, runner.columns, 3)
        runner.set_option("planar_configuration", int(planar))
    return values.astype(f"<u{runner.bits_allocated // 8}").tobytes()
