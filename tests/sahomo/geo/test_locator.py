import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import cv2
import numpy as np
import pytest
import torch
from affine import Affine
from PIL import Image, ImageOps
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC

from kornia_sahomo import InputError, Locator, SAHomo, geometry
from kornia_sahomo.geo.query import open_frame, read_query
from tests.sahomo.geo.rasters import GRID, corner_error, ground, lonlat, shot, write_jpeg, write_raster
from tests.sahomo.scenes import photo, small_paper_config


@pytest.fixture(scope="module")
def locator(tmp_path_factory):
    return Locator(write_raster(tmp_path_factory.mktemp("map") / "map.tif", ground()))


@pytest.fixture(scope="module")
def twice(tmp_path_factory):
    """The ground, with its top left quarter again at (2349, 203), in another of the index's blocks."""
    image = np.hstack([ground(), ground()[::-1], ground()[:, ::-1]])
    image[203:603, 2349:2861] = ground()[:400, :512]
    return write_raster(tmp_path_factory.mktemp("map") / "twice.tif", image)


@pytest.mark.parametrize(
    ("zoom", "degrees", "middle"),
    [(1.6, 0, (0.5, 0.5)), (3, 281, (0.7, 0.7)), (6, 34, (0.25, 0.75)), (13, 170, (0.75, 0.8))],
)
def test_a_frame_is_found_at_any_heading_and_zoom(locator, zoom, degrees, middle):
    frame, truth = shot(zoom, degrees, middle)
    location = locator(frame)
    assert corner_error(location, truth) < 0.3
    assert geometry.corner_distance(location.homography, truth, (400, 300)) < 0.3
    assert location.crs == "EPSG:32614" and 0 < location.error_m < 0.6


def test_threads_change_nothing_and_torchs_setting_is_left_as_it_was(locator, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    found = []
    for count in (1, 3):
        torch.set_num_threads(count)
        found.append(Locator(locator.reference.path)(shot()[0]).to_dict())
        assert torch.get_num_threads() == count
    assert found[0] == found[1]


def test_the_shortlist_without_vnni_and_in_many_parts(locator, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    monkeypatch.setattr("kornia_sahomo.search.retrieval._CHUNK", 500)
    frame, truth = shot(10, 20, (0.75, 0.8))
    assert corner_error(locator(frame), truth) < 0.3


def test_a_frame_coarser_than_the_reference_is_found(locator):
    frame, truth = shot(1.6, 20, (0.5, 0.5), cv2.blur(ground(), (3, 3)), (200, 150))
    assert corner_error(locator(frame), truth, (200, 150)) < 1


def test_a_small_frame_is_found_at_8x(locator):
    frame, truth = shot(28, 70, (0.75, 0.8), size=(256, 256))
    assert corner_error(locator(frame), truth, (256, 256)) < 0.3


def test_a_frame_over_the_edge_and_an_inverted_band_are_found(locator):
    frame, truth = shot(4, 60, (0.04, 0.7))
    assert corner_error(locator(frame), truth) < 0.5
    frame, truth = shot()
    assert corner_error(locator(255 - frame[..., 2]), truth) < 1


@pytest.mark.parametrize(
    ("frame", "reason"),
    [
        (lambda: shot()[0][:, ::-1][:, :150], "no part of the reference"),
        (lambda: np.full((300, 300), 9), "blank"),
        (lambda: ground()[:20], "too small"),
    ],
)
def test_a_frame_with_no_place_is_refused(locator, frame, reason):
    location = locator(frame())
    assert location.status == "refused" and reason in location.reason and location.corners is None


def collared(image, fill):
    image[np.add(*np.indices(image.shape[:2])) < 330] = fill  # it cuts into the frame
    return image


@pytest.mark.parametrize(
    ("image", "options"),
    [
        (
            lambda: collared(np.dstack([ground()[..., ::-1], ground()]) * np.uint16(9) + 8000, 0),
            {"nodata": 0},
        ),
        (lambda: collared(ground()[..., 1] / np.float32(1e4), -3.4e38), {"nodata": -3.4e38}),
        (lambda: collared(ground()[..., :2] - 300.0, np.nan), {}),
        (
            lambda: collared(
                np.dstack([ground(), np.full(ground().shape[:2], 255, np.uint8)]), (255, 0, 0, 0)
            ),
            {},
        ),
        (lambda: collared(ground().copy(), 0), {}),
    ],
    ids=["six bands", "float nodata", "NaN", "alpha", "undeclared collar"],
)
def test_any_type_bands_and_collar(tmp_path, image, options):
    frame, truth = shot()
    assert corner_error(Locator(write_raster(tmp_path / "map.tif", image(), **options))(frame), truth) < 0.3


def test_the_bands_to_match_can_be_chosen(tmp_path):
    frame, truth = shot()
    reference = write_raster(tmp_path / "map.tif", np.dstack([ground()[::-1], ground()]))
    path = write_raster(tmp_path / "frame.tif", np.dstack([frame[::-1], frame[..., 1]]), None, None)
    assert corner_error(Locator(reference, bands=[5])(path, bands=[4]), truth) < 0.3
    with pytest.raises(InputError, match="has bands 1 to 6"):
        Locator(reference, bands=[7])


def test_degrees_far_north_take_a_cameras_frame_and_a_maps(tmp_path):
    degrees = Affine(2e-5, 0, 179.995, 0, -2e-5, 62)  # a pixel is 1.05 x 2.23 m, and the map crosses 180
    squeezed = cv2.resize(ground(), None, fx=2.125, fy=1, interpolation=cv2.INTER_CUBIC)
    locator = Locator(write_raster(tmp_path / "map.tif", squeezed, "EPSG:4326", degrees))
    frame, truth = shot()
    location = locator(frame, near=(-179.994, 61.996))
    assert corner_error(location, geometry.scaling(2.125, 1) @ truth, transform=degrees) < 0.3
    assert 1e-3 < location.error_m < 0.5
    frame, truth = shot(image=squeezed)
    assert corner_error(locator(frame), truth, transform=degrees) < 0.3


def test_errors_are_in_ground_metres_whatever_the_units(tmp_path, locator):
    mercator = Affine(4, 0, 0, 0, -4, 8_400_000)  # 60 degrees north, where its metre is half of one
    feet = Affine(2 / 0.3048, 0, 2e6, 0, -2 / 0.3048, 5e5)
    for crs, transform in (("EPSG:3857", mercator), ("EPSG:2264", feet)):
        other = Locator(write_raster(tmp_path / f"{crs[5:]}.tif", ground(), crs, transform))
        assert other(shot()[0]).error_m == pytest.approx(locator(shot()[0]).error_m, rel=0.02)


def test_a_reference_or_a_frame_stored_south_up(tmp_path, locator):
    frame, truth = shot()
    south_up = GRID @ Affine(1, 0, 0, 0, -1, 800)
    assert (
        corner_error(
            Locator(write_raster(tmp_path / "m.tif", ground()[::-1], transform=south_up))(frame), truth
        )
        < 0.3
    )
    location = locator(write_raster(tmp_path / "frame.tif", frame[::-1], transform=south_up))
    assert corner_error(location, truth @ [[1, 0, 0], [0, -1, 299], [0, 0, 1]]) < 0.3


@pytest.mark.parametrize("orientation", (2, 5, 6))
def test_corners_are_those_of_the_frame_as_a_viewer_shows_it(tmp_path, locator, orientation):
    frame, truth = shot()
    undo = {6: 8, 8: 6}.get(orientation, orientation)
    stored = ImageOps.exif_transpose(Image.open(write_jpeg(tmp_path / "a.jpg", frame, orientation=undo)))
    assert (
        corner_error(locator(write_jpeg(tmp_path / "b.jpg", np.asarray(stored), None, orientation)), truth)
        < 0.3
    )


def test_two_equal_places_are_ambiguous(twice):
    locator = Locator(twice)
    location = locator(shot()[0])
    assert all(locator(shot()[0], near=fit) for fit in location.fits)
    assert location.status == "ambiguous" and "ambiguous" in location.reason and location.corners is None
    np.testing.assert_allclose(
        sorted(location.fits.tolist()), [lonlat(256, 200), lonlat(2605, 403)], atol=4e-4
    )


def test_two_equal_places_are_ambiguous_across_sensors_too(twice):
    assert Locator(twice)(np.abs(shot()[0][..., 0] - 110.0)).status == "ambiguous"


def test_each_kind_of_position_chooses_between_them_and_spares_the_rest(twice, tmp_path):
    (frame, truth), blocks = shot(), []
    locator = Locator(twice, progress=lambda missing: blocks.extend(missing) or missing)
    assert corner_error(locator(write_jpeg(tmp_path / "gps.jpg", frame, lonlat(280, 170))), truth) < 0.3
    assert {left for _, left in blocks} == {0}
    second = geometry.translation(2349, 203) @ truth
    assert corner_error(locator(frame, near=lonlat(2600, 400)), second) < 0.3
    roughly = Affine(1e-5, 0, 0, 0, -1e-5, 0)
    rough = write_raster(
        tmp_path / "rough.tif", frame, "EPSG:4326", Affine.translation(*lonlat(2500, 330)) @ roughly
    )
    assert corner_error(locator(rough), second) < 0.3
    assert corner_error(locator(rough, near=lonlat(256, 200)), truth) < 0.3
    assert len(blocks) == len(set(blocks))


def test_a_frames_wrong_position_is_got_over_but_a_given_one_binds(tmp_path, locator):
    frame, truth = shot()
    for position in (lonlat(900, 700), (81, -46)):
        assert corner_error(locator(write_jpeg(tmp_path / "gps.jpg", frame, position)), truth) < 0.3
    assert "within 100 m" in locator(frame, near=lonlat(900, 700)).reason
    assert locator(frame, near=lonlat(900, 700), radius=2000)
    with pytest.raises(InputError, match=r"whose middle is at longitude -98\.98"):
        locator(frame, near=lonlat(256, 200)[::-1])


def test_a_bad_reference_or_model_is_named(tmp_path, locator):
    with pytest.raises(InputError, match="no CRS"):
        Locator(write_jpeg(tmp_path / "plain.jpg", photo("coffee")))
    with pytest.raises(InputError, match="longitude and latitude"):
        Locator(write_raster(tmp_path / "local.tif", ground(), 'LOCAL_CS["site",UNIT["metre",1]]'))
    for crs in ("EPSG:4326", "EPSG:32614"):  # metres taken for degrees, and a northing beyond the pole
        with pytest.raises(InputError, match="impossible in its CRS"):
            Locator(write_raster(tmp_path / "off.tif", ground(), crs, Affine(2, 0, 5e5, 0, -2, 5e7)))
    with pytest.raises(InputError, match="any size"):
        Locator(locator.reference.path, model=SAHomo(small_paper_config()))


def test_a_frames_own_georeferencing_gives_the_shape_of_its_pixels(tmp_path, locator):
    frame, truth = shot()
    wide = write_raster(
        tmp_path / "wide.tif", cv2.resize(frame, (800, 300)), transform=GRID @ Affine.scale(0.5, 1)
    )
    assert corner_error(locator(wide), truth @ geometry.scaling(0.5, 1), (800, 300)) < 0.3
    points = [GroundControlPoint(y, x, *GRID @ (x, 300 - y)) for x in (0, 400) for y in (0, 300)]
    mirrored = write_raster(tmp_path / "gcps.tif", frame[::-1], transform=None, gcps=points)
    assert corner_error(locator(mirrored), truth @ [[1, 0, 0], [0, -1, 299], [0, 0, 1]]) < 0.3
    local = write_raster(tmp_path / "local.tif", frame, 'LOCAL_CS["site",UNIT["metre",1]]')
    assert corner_error(locator(local), truth) < 0.3


def test_rpcs_and_gps_in_any_format_give_a_position(tmp_path):
    one, east, north = np.eye(20)[:3]
    rpcs = RPC(0, 1, 47, 0.01, one, -north, 150, 150, -100, 0.01, one, east, 200, 200)
    paths = [write_raster(tmp_path / "rpc.tif", shot()[0], None, None, rpcs=rpcs)]
    paths += [
        write_jpeg(tmp_path / f"a.{suffix}", shot()[0], (-100, 47), 6) for suffix in ("tif", "png", "webp")
    ]
    for path in paths:
        query = read_query(open_frame(path))
        np.testing.assert_allclose(query.hint[0].mean(axis=0), (-100, 47), atol=1e-4)
        assert query.size == ((400, 300) if path.stem == "rpc" else (300, 400))


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_threads_and_forks_may_share_a_locator(tmp_path):
    locator = Locator(write_raster(tmp_path / "map.tif", ground(), compress="deflate", tiled=True))
    frames = [shot(middle=middle)[0] for middle in ((0.25, 0.25), (0.7, 0.7), (0.25, 0.75))]
    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(locator, frames))
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(not locator(frames[0])), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0
