"""Decodes DICOM, TIFF, whole slides, CZI, JPEG, JPEG 2000 and JPEG XR to a model's input, on the GPU or the CPU.

    pixels = wavelith.imread("ct.dcm")
    batch = wavelith.Decoder("cuda").decode_batch(items, layout="nchw", dtype="float16")
    tensor = torch.from_dlpack(batch)

`wavelith.torch`, `wavelith.dask`, `wavelith.pydicom` and `wavelith.zarr` connect it to those libraries, and
`wavelith.openslide` stands in for that one.
Importing starts neither CUDA nor threads.
"""

from . import _native
from ._decoder import Decoder, cuda_device_count
from ._errors import DecodeError, DecodeWarning
from ._facts import Component, Info, Level, Metadata
from ._file import ImageFile
from ._items import Item, ItemLike, Source
from ._options import Options
from ._pixels import Pixels
from ._reading import imread, info, open

__version__ = _native.VERSION

__all__ = [
    "Component",
    "DecodeError",
    "DecodeWarning",
    "Decoder",
    "ImageFile",
    "Info",
    "Item",
    "ItemLike",
    "Level",
    "Metadata",
    "Options",
    "Pixels",
    "Source",
    "cuda_device_count",
    "imread",
    "info",
    "open",
]
