"""What files say about themselves."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Level:
    """One resolution of a picture."""

    width: int
    height: int
    downsample: float
    """How many pixels of level 0 lie along one of this level."""
    tile_size: tuple[int, int]
    """The width and height of the container's largest tile or strip. Without tiles, those of the level."""
    frames: int
    """The number of stored codestreams that `frame=` can choose from."""


@dataclass(frozen=True, kw_only=True)
class Component:
    """One component as it is stored."""

    width: int
    height: int
    bits: int
    signed: bool


@dataclass(frozen=True, kw_only=True)
class Metadata:
    """What a container says about its pictures. Decoding applies it only where an option asks."""

    microns_per_pixel: tuple[float, float] | None
    """The width and height of a pixel of level 0."""
    spacing: tuple[float, ...] | None = None
    """The same in millimetres, and then the distance of slices if that is known."""
    affine: tuple[tuple[float, ...], ...] | None = None
    """The 4 x 4 matrix from (column, row, slice, 1) to millimetres in DICOM's patient coordinates (LPS)."""
    windows: tuple[tuple[float, float], ...] | None = None
    """The centre and width of each window of the first plane, in rescaled values."""
    crs: str | None = None
    """The coordinate reference system on the earth, such as `EPSG:32631`, if it has an EPSG code."""
    transform: tuple[float, ...] | None = None
    """The six numbers of rasterio's `Affine`, from the corners of level 0's pixels to that system."""
    photometric_interpretation: str | None
    """DICOM's, such as `MONOCHROME2`."""
    icc_profile: bytes | None = field(repr=False)
    properties: dict[str, str]
    """Further facts, which may hold any text from the file."""


@dataclass(frozen=True, kw_only=True)
class Info:
    """Facts from a file's headers. The size, channels and dtype are those of level 0, decoded by default."""

    format: str
    """`plain`, `dicom`, `tiff` or `czi`."""
    codec: str
    """`jpeg2000`, `htj2k`, `jpegxr`, `jpeg`, `jpegls`, `rle`, `packbits`, `lzw`, `deflate`, `zstd`, `uncompressed`.

    It is `unknown` if no frame can be read. Then only the container describes the picture.
    """
    width: int
    height: int
    channels: int
    dtype: str
    planes: int
    levels: tuple[Level, ...]
    components: tuple[Component, ...]
    colour_space: str
    """`gray`, `rgb`, `ycc`, `cmyk`, `lab`, `icc` or `unknown`."""
    colour_evidence: str = "none"
    """What decided the colour space: `container`, `header`, `transform`, `subsampling` or `none`."""
    icc_profile: bytes | None = field(repr=False)
    max_reduce: int
    details: tuple[tuple[str, str], ...]
    """Names and values for people to read. They may change between releases."""
    obstacle: str | None = None
    """Why it cannot be decoded, if the headers already tell."""
