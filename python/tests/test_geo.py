"""Georeferencing, against rasterio."""

import json
import subprocess
import sys

import numpy as np
import pytest
import rasterio
import wavelith
from common import RGB_PATH, same
from rasterio import Affine

PICTURE = np.random.default_rng(0).integers(0, 256, (200, 300), np.uint8)
NORTH_UP, TURNED = Affine(0.01, 0, 10.5, 0, -0.02, 50.25), Affine(30, 4, 500_000, 5, -20, 4_000_000)
OWN_CRS = "+proj=aea +lat_0=23 +lon_0=-96 +lat_1=29 +lat_2=45 +datum=WGS84"
JP2 = {"driver": "JP2OpenJPEG", "REVERSIBLE": "YES", "QUALITY": 100, "RESOLUTIONS": 4}
WRITERS = {
    "geotiff": {"driver": "GTiff"},
    "big-endian": {"driver": "GTiff", "ENDIANNESS": "BIG", "BIGTIFF": "YES"},
    "geojp2": JP2 | {"GMLJP2": "NO"},
    "gmljp2": JP2 | {"GeoJP2": "NO"},
    "gmljp2-2": JP2 | {"GeoJP2": "NO", "GMLJP2V2_DEF": "YES"},
    "boxes-last": JP2 | {"GEOBOXES_AFTER_JP2C": "YES"},
}


def write(folder, writer, crs, transform, **tags):
    path = folder / ("in.jp2" if "REVERSIBLE" in WRITERS[writer] else "in.tif")
    shape = {"width": 300, "height": 200, "count": 1, "dtype": "uint8"}
    with rasterio.open(path, "w", crs=crs, transform=transform, **shape, **WRITERS[writer]) as file:
        file.update_tags(**tags)
        file.write(PICTURE, 1)
    path.with_name(path.name + ".aux.xml").unlink(missing_ok=True)
    return path


def program(*words):
    return subprocess.check_output([sys.executable, "-m", "wavelith", *map(str, words)])


def assert_as_rasterio(path):
    metadata = wavelith.open(path).metadata
    with rasterio.open(path) as file:
        assert rasterio.CRS.from_string(metadata.crs) == file.crs
        assert metadata.transform == pytest.approx(file.transform[:6], rel=1e-14)


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize(
    ("crs", "transform"),
    [("EPSG:4326", NORTH_UP), ("EPSG:32631", TURNED), ("EPSG:3035", TURNED), ("EPSG:32661", NORTH_UP)],
)
def test_crs_and_transform_equal_rasterios(tmp_path, writer, crs, transform):
    assert_as_rasterio(write(tmp_path, writer, crs, transform))


@pytest.mark.parametrize("crs", ["EPSG:32631+5773", "EPSG:4979"])
def test_heights_are_part_of_the_crs(tmp_path, crs):
    assert_as_rasterio(write(tmp_path, "geotiff", crs, NORTH_UP))


@pytest.mark.parametrize(("writer", "transform"), [("geotiff", TURNED), ("geojp2", NORTH_UP)])
def test_a_transform_from_pixel_centres_is_moved_to_the_corner(tmp_path, writer, transform):
    path = write(tmp_path, writer, "EPSG:32631", transform, AREA_OR_POINT="Point")
    assert_as_rasterio(path)
    program("decode", path, "-o", tmp_path / "out.tif")
    assert rasterio.open(tmp_path / "out.tif").transform.almost_equals(transform)


def test_a_file_that_does_not_say_has_none():
    metadata = wavelith.open(RGB_PATH).metadata
    assert (metadata.crs, metadata.transform) == (None, None)


def test_damaged_boxes_cost_only_the_georeferencing(tmp_path):
    data = write(tmp_path, "gmljp2", "EPSG:4326", NORTH_UP).read_bytes().replace(b"<gml:pos>", b"<gml:pos ")
    assert wavelith.open(data).metadata.transform is None
    same(wavelith.imread(data), PICTURE)


def test_info_shows_them(tmp_path):
    path = write(tmp_path, "geojp2", "EPSG:32631", TURNED)
    (described,) = json.loads(program("info", "--json", path))
    assert (described["crs"], described["transform"]) == ("EPSG:32631", list(TURNED[:6]))
    assert b"EPSG:32631" in program("info", path)


@pytest.mark.parametrize(
    ("writer", "crs", "transform"),
    [("gmljp2", "EPSG:4326", NORTH_UP), ("gmljp2", "EPSG:3035", TURNED), ("geojp2", OWN_CRS, NORTH_UP)],
)
def test_tiff_output_follows_a_region_and_a_reduction(tmp_path, writer, crs, transform):
    path, out = write(tmp_path, writer, crs, transform), tmp_path / "out.tif"
    program("decode", path, "--region", "21,40,100,60", "--reduce", 2, "-o", out)
    with rasterio.open(path) as source, rasterio.open(out) as result:
        assert result.crs == source.crs
        wanted = np.reshape(source.transform, (3, 3)) @ [[4, 0, 24], [0, 4, 40], [0, 0, 1]]
        assert result.transform[:6] == pytest.approx(wanted[:2].ravel(), rel=1e-14)


@pytest.mark.parametrize("option", ["--resize", "--thumbnail"])
def test_tiff_output_follows_a_resize(tmp_path, option):
    path, out = write(tmp_path, "geotiff", "EPSG:4326", NORTH_UP), tmp_path / "out.tif"
    program("decode", path, option, "75,50", "-o", out)
    with rasterio.open(path) as source, rasterio.open(out) as result:
        assert result.shape == (50, 75) and result.bounds == pytest.approx(source.bounds)


def test_tiff_output_follows_a_level(tmp_path):
    path, out = write(tmp_path, "geotiff", "EPSG:32631", TURNED), tmp_path / "out.tif"
    with rasterio.open(path, "r+") as file:
        file.build_overviews([8])
    program("decode", path, "--level", 1, "-o", out)
    with rasterio.open(path, overview_level=0) as source, rasterio.open(out) as result:
        assert result.transform.almost_equals(source.transform, 1e-9)
        same(result.read(), source.read())
