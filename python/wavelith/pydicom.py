"""A decoding plug-in for pydicom 3.

wavelith.pydicom.register()
pixels = pydicom.pixels.pixel_array("ct.dcm", decoding_plugin="wavelith")
"""

import struct
import warnings

import numpy as np
from pydicom import encaps, uid
from pydicom.pixels.decoders.base import DecodeRunner, get_decoder

from ._decoder import Decoder
from ._errors import DecodeWarning
from ._reading import imread, info

__all__ = ["register"]

LABEL = "wavelith"

_JPEG_2000 = [uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K]
_JPEG = [uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1]
_JPEG_LS = [uid.JPEGLSLossless, uid.JPEGLSNearLossless]

# pydicom reads this and `is_available` from a plug-in's module.
DECODER_DEPENDENCIES = dict.fromkeys([*_JPEG_2000, *_JPEG, *_JPEG_LS, uid.RLELossless], ("wavelith",))

_decoder: Decoder | str = "cpu"


def is_available(syntax: str) -> bool:
    return syntax in DECODER_DEPENDENCIES


def register(decoder: Decoder | str = "cpu") -> None:
    """Add the plug-in `wavelith` for the transfer syntaxes of JPEG 2000, HTJ2K, JPEG, JPEG-LS and RLE.

    pydicom tries the plug-ins that it had before first, unless `decoding_plugin="wavelith"` is given.
    Calling this again only changes the decoder.
    """
    global _decoder
    _decoder = decoder
    for syntax in DECODER_DEPENDENCIES:
        if LABEL not in get_decoder(syntax).available_plugins:
            get_decoder(syntax).add_plugin(LABEL, (__name__, _decode_frame.__name__))


def _stays_ycc(src: bytes, runner: DecodeRunner) -> bool:
    """Whether to hand over YCbCr for pydicom to convert. If not, relabel the frame as the RGB that it becomes."""
    if runner.samples_per_pixel < 3:
        return False
    # Of these, pydicom has already weighed the tag against the markers.
    if runner.transfer_syntax not in _JPEG_2000:
        return True
    tag = runner.photometric_interpretation
    frame = info(src)
    transformed = frame.colour_evidence == "transform"
    if tag in ("YBR_FULL", "YBR_FULL_422") and not transformed:
        return True
    if tag in ("YBR_ICT", "YBR_RCT") and not transformed and frame.colour_space != "ycc":
        warnings.warn(
            f"the dataset says {tag}, but the codestream has no colour transform, so the samples are taken as RGB; "
            'if they are YCbCr, set Photometric Interpretation to YBR_FULL, or use wavelith.imread with colour="ycc"',
            DecodeWarning,
            stacklevel=2,
        )
    if transformed or frame.colour_space == "ycc" or tag in ("YBR_ICT", "YBR_RCT"):
        runner.set_option("photometric_interpretation", "RGB")
    return False


def _as_file(src: bytes, runner: DecodeRunner) -> bytes:
    """An RLE frame in a data set that says what it holds, since it has no header for that."""

    def element(tag: int, value: bytes) -> bytes:
        return struct.pack("<HHI", *divmod(tag, 0x10000), len(value)) + value

    numbers = {0x02: runner.samples_per_pixel, 0x10: runner.rows, 0x11: runner.columns, 0x100: runner.bits_allocated}
    header = b"".join(element(0x0028_0000 + tag, struct.pack("<H", number)) for tag, number in numbers.items())
    fragments = encaps.encapsulate([src], has_bot=False)
    return b"DICM" + element(0x0002_0010, uid.RLELossless.encode()) + header + element(0x7FE0_0010, fragments)


def _decode_frame(src: bytes, runner: DecodeRunner) -> bytearray:
    if runner.transfer_syntax == uid.RLELossless:
        src = _as_file(src, runner)
    # pydicom itself corrects a sign that differs from the dataset's.
    pixels = imread(src, decoder=_decoder, colour="unchanged" if _stays_ycc(src, runner) else "auto")
    declared = (runner.rows, runner.columns, runner.samples_per_pixel)
    if (found := np.atleast_3d(pixels).shape) != declared:
        raise ValueError(f"the frame's rows, columns and samples are {found}, but the dataset says {declared}")
    if runner.samples_per_pixel > 1:
        runner.set_option("planar_configuration", 0)
    if runner.bits_allocated == 1:
        runner.set_option("bits_allocated", 8)
    stored = pixels.astype(f"<{pixels.dtype.kind}{runner.bits_allocated // 8}", copy=False)
    if stored.itemsize < pixels.itemsize and not np.array_equal(stored, pixels):
        raise ValueError(f"the frame's samples do not fit the dataset's {runner.bits_allocated} bits allocated")
    return bytearray(stored.data)
