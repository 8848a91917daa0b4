import laspy
import numpy as np
import pytest
import rasterio
import rasterio.shutil

from tests.apredator.raw_files import RAW_WRITERS
from tp3d_apredator import InputError
from tp3d_apredator.io.grids import read_grid
from tp3d_apredator.io.points import as_pair

HEIGHTS = np.array([[-10, -11, -9999], [-12, np.nan, -14]], np.float32)
CENTRES = [[500_001, 6_499_999], [500_003, 6_499_999], [500_001, 6_499_997], [500_005, 6_499_997]]
SOUNDINGS = np.column_stack([CENTRES, [-10, -11, -12, -14]])
PLACED = rasterio.Affine(2, 0, 500_000, 0, -2, 6_500_000)


def write_grid(path, bands=HEIGHTS[None], crs="EPSG:32633", transform=PLACED, **attributes):
    shape = dict(zip(("count", "height", "width"), bands.shape, strict=True))
    nodata = -9999 if bands.dtype.kind == "f" else None
    with rasterio.open(
        path, "w", "GTiff", crs=crs, transform=transform, dtype=bands.dtype, nodata=nodata, **shape
    ) as grid:
        grid.write(bands)
        for name, value in attributes.items():
            setattr(grid, name, value)
    return path


@pytest.mark.parametrize(("name", "driver"), [("b.tif", "GTiff"), ("b.bag", "BAG"), ("b.asc", "AAIGrid")])
def test_a_grid_gives_the_centres_of_its_cells_with_data(tmp_path, name, driver):
    tiff = write_grid(tmp_path / "a.tif", np.nan_to_num(HEIGHTS, nan=-9999)[None])
    rasterio.shutil.copy(tiff, tmp_path / name, driver=driver)
    np.testing.assert_array_equal(as_pair(tmp_path / name, SOUNDINGS)[0], SOUNDINGS)
    assert read_grid(tmp_path / name).crs == 32633


def test_an_ascii_grid_keeps_its_digits_and_a_table_may_have_its_suffix(tmp_path):
    (tmp_path / "a.asc").write_text("NCOLS 2\nNROWS 1\nXLLCENTER 5\nYLLCENTER 7\nCELLSIZE 2\n-4000.001 3\n")
    (tmp_path / "b.asc").write_text("5 7 -4000.001\n7 7 3\n")
    np.testing.assert_array_equal(*as_pair(tmp_path / "a.asc", tmp_path / "b.asc"))


@pytest.mark.parametrize(
    ("options", "heights"),
    [
        ({"scales": [0.5], "offsets": [-100]}, SOUNDINGS[:, 2] / 2 - 100),
        ({"units": ["ft"]}, SOUNDINGS[:, 2] * 0.3048),
        ({"crs": "EPSG:32633+6360"}, SOUNDINGS[:, 2] * 1200 / 3937),
    ],
)
def test_heights_come_in_the_unit_of_x(tmp_path, options, heights):
    soundings = read_grid(write_grid(tmp_path / "a.tif", **options))
    assert soundings.crs == 32633 and soundings.xyz[:, 2] == pytest.approx(heights)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"crs": "EPSG:4326"}, "longitude"),
        ({"crs": "EPSG:32634"}, "reproject"),
        ({"transform": None}, "not georeferenced"),
        ({"bands": np.ones((3, 2, 2), np.uint8)}, "colours"),
        ({"bands": np.full((1, 2, 2), -9999.0)}, "no finite"),
    ],
)
def test_unusable_grids_are_named(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        as_pair(write_grid(tmp_path / "a.tif", **options), write_grid(tmp_path / "b.tif"))


@pytest.mark.parametrize("suffix", RAW_WRITERS)
def test_a_raw_file_is_projected_into_the_other_files_system(tmp_path, suffix):
    fans = np.random.default_rng(0).uniform((-3, -50, 80), (3, 50, 90), (6, 9, 3))
    west, east = (tmp_path / f"{name}{suffix}" for name in ("west", "east"))
    for path, longitude in ((west, 17.999), (east, 18.001)):  # Either side of a zone's edge.
        RAW_WRITERS[suffix](path, np.array([(longitude, 60 + 1e-5 * ping) for ping in range(6)]), 0.0, fans)
    first, second = as_pair(west, east)
    assert np.linalg.norm(second - first, axis=1) == pytest.approx(111.6, abs=0.3)
    assert as_pair(west, write_grid(tmp_path / "a.tif", crs="EPSG:32634"))[0][0, 0] < 500_000 < first[0, 0]


def test_classes_select_from_las_files(tmp_path):
    las = laspy.create(point_format=6)
    las.x, las.y, las.z, las.classification = *np.arange(15.0).reshape(3, 5), [2, 5, 7, 40, 2]
    las.withheld = [0, 0, 0, 0, 1]
    las.write(path := tmp_path / "a.las")
    for classes, kept in ((None, [0, 1, 3]), ([2, 40], [0, 3]), ([7], [2])):
        assert as_pair(path, SOUNDINGS, classes)[0][:, 0].tolist() == kept
    with pytest.raises(InputError, match="no points of class 6"):
        as_pair(path, SOUNDINGS, [6])
    with pytest.raises(InputError, match="neither"):
        as_pair(SOUNDINGS, SOUNDINGS, [2])
