import numpy as np
import pytest
from affine import Affine
from hypothesis import example, given
from hypothesis import strategies as st
from rasterio import warp

from kornia_sahomo import InputError
from kornia_sahomo.geo.camera import Rays
from kornia_sahomo.geo.reference import Reference
from kornia_sahomo.geo.terrain import Grid, Surface, open_dem
from tests.sahomo.geo.rasters import GRID, UTM, lonlat, write_raster


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return Reference(write_raster(tmp_path_factory.mktemp("map") / "map.tif", np.ones((200, 200), np.uint8)))


def slope(east, north):
    return 300 + 0.1 * (np.asarray(east) - GRID.c) + 0.2 * (np.asarray(north) - GRID.f)


@given(st.integers(0, 1000))
@example(31)
def test_a_ray_stops_at_the_first_ground_that_it_meets(seed):
    random = np.random.default_rng(seed)
    surface = Surface((Grid(random.normal(0, 3, (12, 12)), np.diag([0.1, 0.1, 1])),))
    rays = Rays(random.uniform(20, 90, (20, 2)), random.normal(0, 1, (20, 2)))
    levels = np.linspace(15, -15, 3001)
    under = np.array([surface.heights(rays.at(level)) >= level for level in levels[::5]])
    found = surface.hit(rays)
    np.testing.assert_allclose(found[:, 2], surface.heights(found), atol=0.05)
    # A ray may graze a ridge between two of its steps.
    assert (np.abs(found[:, 2] - levels[::5][under.argmax(axis=0)]) < 0.1).mean() >= 0.9


@pytest.mark.parametrize(
    ("crs", "cell", "metres"), [("EPSG:4326", 1e-4, 1), ("EPSG:3857", 9, 1), ("EPSG:2266", 25, 0.3048)]
)
def test_heights_come_from_any_crs_and_unit(tmp_path, reference, crs, cell, metres):
    (x,), (y,) = warp.transform(4326, crs, *zip(lonlat(100, 100), strict=True))
    grid = Affine(cell, 0, x - 50 * cell, 0, -cell, y + 50 * cell)
    centres = grid @ (np.indices((100, 100))[::-1].reshape(2, -1) + 0.5)
    heights = slope(*warp.transform(crs, UTM, *centres)).reshape(100, 100) / metres
    dem = open_dem(write_raster(tmp_path / "dem.tif", heights, crs, grid), reference)
    ground, points = reference.ground_at(np.array([80.0, 90])), np.array([[-100.0, 60], [0, 0], [150, -120]])
    np.testing.assert_allclose(
        dem.around(points, ground).heights(points), slope(*ground.on_map(points).T), atol=0.02
    )


def test_voids_and_the_outside_take_the_nearest_height_with_doubt(tmp_path, reference):
    heights = np.full((100, 100), 50, np.int16)
    heights[40:61, 40:61], heights[:5] = -9999, -1
    dem = open_dem(write_raster(tmp_path / "dem.tif", heights, nodata=-1), reference)
    ground = reference.ground_at(np.array([50.0, 50]))
    points = np.array([[0.0, 0], [60, 0], [199, 0], [0, 100]])  # in a void, on data, beyond, and on nodata
    surface = dem.around(points, ground)
    assert (surface.heights(points) == 50).all()
    np.testing.assert_allclose(surface.doubt(points, 1000), 0.2 * np.array([22, 0, 100, 10]), atol=0.1)


def test_a_bad_dem_is_named(tmp_path, reference):
    heights = np.zeros((50, 50), np.float32)
    for message, arguments in {
        "covers no part": (heights, UTM, Affine.translation(9000, 0) @ GRID),
        "no CRS": (heights, None, None),
        "colour image": (np.ones((50, 50, 3), np.uint8),),
    }.items():
        with pytest.raises(InputError, match=message):
            open_dem(write_raster(tmp_path / "dem.tif", *arguments), reference)
    dem = open_dem(write_raster(tmp_path / "void.tif", heights + np.nan), reference)
    with pytest.raises(InputError, match="holds no heights"):
        dem.around(np.zeros((1, 2)), reference.ground_at(np.zeros(2)))
