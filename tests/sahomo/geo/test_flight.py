import json
import re
from dataclasses import replace

import cv2
import numpy as np
import pytest
import rasterio
from PIL import ExifTags, Image
from rasterio import warp
from rasterio.rpc import RPC
from rasterio.vrt import WarpedVRT
from typer.testing import CliRunner

from kornia_sahomo import InputError, Location, Locator, locate
from kornia_sahomo.cli import app
from kornia_sahomo.geo.camera import angles_of, pixel_grid
from kornia_sahomo.geo.flight import graph, match_frames
from kornia_sahomo.geo.flight.frames import Frame
from kornia_sahomo.geo.flight.match_map import Fix
from kornia_sahomo.geo.flight.pairs import choose_pairs
from kornia_sahomo.geo.flight.pipeline import Flight
from kornia_sahomo.geo.flight.simulate import CRS, simulate
from kornia_sahomo.geo.query import query_from_array
from tests.sahomo.geo.flights import CORNERS, PLAN, assert_honest, errors
from tests.sahomo.geo.rasters import write_raster


def test_a_flight_lies_on_its_dem_with_its_poses_and_lens(flight, placed):
    locations, pixels = placed[0], pixel_grid(PLAN.size, 5)
    assert_honest(locations, flight.truths, within=0.5)
    for location, truth in zip(locations, flight.truths, strict=True):
        assert location.placed_by == "map" and len(location.neighbours) > 1
        assert np.linalg.norm(location.to_map(pixels) - truth.to_map(pixels), axis=1).mean() < 0.3
        np.testing.assert_allclose(location.to_map(CORNERS)[:, :2], location.corners, atol=0.01)
        # The GPS's heights are 30 m above the DEM's, and no tag tells of the distortion.
        centre = [*truth.ground.on_map(truth.camera.centre[None])[0], truth.camera.centre[2]]
        np.testing.assert_allclose(location.pose.position, centre, rtol=0, atol=1.5)
        np.testing.assert_allclose(location.pose.angles, angles_of(truth.camera.rotation), atol=0.5)
        assert location.pose.distortion[0] == pytest.approx(PLAN.k1, abs=0.03)


def test_records_and_the_poses_file_hold_the_results(placed):
    locations, out = placed
    stored = Location.from_dict(json.loads((out / "frame0004.location.json").read_text()))
    assert stored.to_dict() == locations[4].to_dict()
    np.testing.assert_array_equal(stored.to_map(CORNERS), locations[4].to_map(CORNERS))
    with pytest.raises(InputError, match=r"\(N, 2\)"):
        stored.to_map([1, 2])
    crs, *lines = (out / "poses.geo.txt").read_text().splitlines()
    name, *values = lines[4].split()
    x, y, z, *angles = map(float, values[:6])
    assert name == "frame0004.jpg" and len(lines) == 6 and len(values) == 8
    np.testing.assert_allclose(
        np.ravel(warp.transform(crs, CRS, [x], [y], [z])), stored.pose.position, 0, 0.002
    )
    np.testing.assert_allclose(np.mod(angles, 360), stored.pose.angles % 360, atol=0.001)
    colours = np.asarray(Image.open(out / "footprints.png")).astype(int)
    red, green, blue = np.moveaxis(colours, -1, 0)
    assert ((red == green) & (red > blue + 150)).sum() > 1000 and (colours == (255, 0, 0)).all(axis=-1).any()


@pytest.mark.parametrize(("name", "frames"), [("frame0001.warped.tif", 1), ("mosaic.tif", 2.3)])
def test_warped_frames_and_the_mosaic_are_orthorectified(flight, placed, name, frames):
    with rasterio.open(flight.reference) as reference, rasterio.open(placed[1] / name) as source:
        grid = {"transform": reference.transform, "width": reference.width, "height": reference.height}
        with WarpedVRT(source, **grid, resampling=warp.Resampling.average, add_alpha=True) as on_grid:
            green, alpha = on_grid.read([2, 4])
        wanted, area = reference.read(2), (alpha > 0).sum() * np.prod(reference.res)
        if frames > 1:
            assert source.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG" and source.overviews(1)
    shown = cv2.erode(alpha, np.ones((5, 5))) > 0
    assert np.corrcoef(green[shown], wanted[shown])[0, 1] > 0.96
    assert area == pytest.approx(frames * np.prod(PLAN.size) * PLAN.pitch**2, rel=0.3)


def test_without_a_dem_the_error_grows_and_the_command_advises_one(flight, placed, tmp_path):
    arguments = "locate", *flight.frames, flight.reference, "--out", tmp_path, "--json"
    done = CliRunner().invoke(app, list(map(str, arguments)))
    locations = [Location.from_dict(json.loads(x)) for x in done.stdout.splitlines()]
    assert_honest(locations, flight.truths, within=10)
    assert "--dem" in done.stderr and all(x.relief_m > 1 for x in locations)
    assert locations[0].to_map(CORNERS).shape == (4, 2)
    assert np.median(errors(locations, flight.truths)) > 5 * np.median(errors(placed[0], flight.truths))


def test_frames_that_the_map_does_not_show_are_placed_through_neighbours(flight, placed, tmp_path):
    with rasterio.open(flight.reference) as source:
        west = ~source.transform @ placed[0][2].corners.min(axis=0)
        shown = source.read(window=((0, source.height), (0, int(west[0]))))
        reference = write_raster(tmp_path / "west.tif", shown.transpose(1, 2, 0), CRS, source.transform)
    locations = locate(flight.frames, reference, dem=flight.dem)
    assert [locations[i].placed_by for i in (0, 2)] == ["map", "neighbours"]
    assert locations[2].error_m > 1.2 * max(locations[0].error_m, placed[0][2].error_m)
    assert_honest(locations, flight.truths, within=3)


def test_a_dem_in_degrees_that_ends_under_a_frame(flight, placed, tmp_path):
    with (
        rasterio.open(flight.dem) as source,
        WarpedVRT(source, crs=4326, resampling=warp.Resampling.cubic) as dem,
    ):
        heights = dem.read(1, window=((0, dem.height), (0, int(0.62 * dem.width))))
        path = write_raster(tmp_path / "dem.tif", heights, dem.crs, dem.transform, nodata=0)
    within, _, beyond = locations = locate(flight.frames[:3], flight.reference, dem=path)
    assert_honest(locations, flight.truths[:3], within=10)
    assert errors([within], flight.truths[:1]) < 0.4 and beyond.relief_m > 3 * within.error_m


def test_a_false_link_moves_nothing(flight, placed, monkeypatch):
    def link(frame, others, true=match_frames.link):
        found, pixels = true(frame, others), pixel_grid(PLAN.size, 8)
        if frame.name == str(flight.frames[0]):
            found[0] = np.hstack([pixels, PLAN.size - pixels])
        return found

    monkeypatch.setattr(match_frames, "link", link)
    locations = locate(flight.frames, flight.reference, dem=flight.dem)
    assert str(flight.frames[1]) in set(placed[0][0].neighbours) - set(locations[0].neighbours)
    assert_honest(locations, flight.truths, within=0.5)


def test_wrong_metadata_gives_no_wrong_answer(flight, tmp_path):
    frames = [tmp_path / path.name for path in flight.frames[:3]]
    for number, path in enumerate(frames):
        image = Image.open(flight.frames[number])
        exif, other = image.getexif(), Image.open(flight.frames[(number + 2) % 6]).getexif()
        exif.get_ifd(ExifTags.IFD.GPSInfo).update(other.get_ifd(ExifTags.IFD.GPSInfo))
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = 45
        xmp = re.sub(rb'PitchDegree="[^"]*', b'PitchDegree="-70', image.info["xmp"])
        image.save(path, exif=exif, xmp=re.sub(rb'YawDegree="[^"]*', b'YawDegree="10', xmp), quality=95)
    assert_honest(locate(frames, flight.reference, dem=flight.dem), flight.truths[:3], within=1)


def test_a_tilt_of_45_degrees_with_tags_and_without(tmp_path):
    plan, locations, truths = replace(PLAN, strips=1, each=2, tilt=45, focal=400, relief=3), [], []
    for tags in (PLAN.tags, ()):
        flight = simulate(tmp_path / str(len(tags)), replace(plan, tags=tags))
        locations += locate(flight.frames, flight.reference, dem=flight.dem)
        truths += flight.truths
    assert_honest(locations, truths, within=5)
    for location, truth in zip(locations, truths, strict=True):
        assert location.pose.angles[1] == pytest.approx(angles_of(truth.camera.rotation)[1], abs=2)


@pytest.mark.parametrize(
    ("chances", "placed"),
    [([0.9, 0.9, 0.9, 0], [0, 1, 2]), ([0.9, 0.94, 0, 0], []), ([0.6, 0.6, 0.6, 0.6], [])],
    ids=["most", "only half", "all barely"],
)
def test_linked_frames_that_are_only_likely_are_placed_together(chances, placed, flight):
    query = query_from_array(np.zeros((9, 9)))
    chain = Flight(Locator(flight.reference)._site, [Frame(None, query, query)] * 5)
    chain.links = chain.lengths = {(0, 1): 1.0, (1, 2): 1.0, (2, 3): 1.0}  # the last frame is by itself
    chain.fixes = [Fix(probability=x, ties=np.zeros((9 * bool(x), 8))) for x in [*chances, 0.9]]
    assert chain._likely_together() == placed == np.flatnonzero(list(map(bool, chain.fixes))).tolist()


def test_rpcs_are_corrected_on_the_dem(flight, tmp_path):
    truth = flight.truths[1]
    (longitude,), (latitude,) = warp.transform(CRS, 4326, *truth.to_map(np.array([[200, 150]]))[:, :2].T)
    one, east, north, up = np.eye(20)[:4]
    sizes = 5e-4, one, -north + 0.1 * up, 140, 140, longitude, 8e-4, one, east + 0.05 * up, 150, 150
    rpcs, pixels = RPC(400, 100, latitude, *sizes), np.indices((280, 300)).reshape(2, -1)
    with rasterio.open(flight.reference) as reference:
        with rasterio.transform.RPCTransformer(rpcs, RPC_DEM=str(flight.dem)) as camera:
            lonlat = camera.xy(*pixels, np.zeros(pixels.shape[1]))
        on_map = np.array(warp.transform(4326, CRS, *lonlat))
        sources = np.float32(~reference.transform @ on_map).T.reshape(280, 300, 2) - 0.5
        image = cv2.remap(reference.read(2), sources, None, cv2.INTER_CUBIC)
    rpcs.samp_off += 9  # as delivered, they are some pixels out
    location = Locator(flight.reference, dem=flight.dem)(
        write_raster(tmp_path / "a.tif", image, None, None, rpcs=rpcs)
    )
    assert np.hypot(*(location.to_map(pixels[::-1, ::997].T)[:, :2] - on_map.T[::997]).T).mean() < 0.2


def test_points_that_make_opencv_raise_still_link(monkeypatch):
    def degenerate(*_, **__):
        raise cv2.error("!model.empty()")

    monkeypatch.setattr(cv2, "findFundamentalMat", degenerate)
    points = np.random.default_rng(0).uniform(0, 300, (20, 2))
    assert match_frames._inliers(points, points + 40).all()


def test_each_frame_is_matched_with_a_few_others():
    query = query_from_array(np.ones((32, 32)))
    signatures = np.random.default_rng(0).normal(size=(300, 32))
    signatures[250] = signatures[7]
    pairs = choose_pairs([Frame(None, query, query)] * 300, signatures)
    assert {(7, 8), (7, 250)} <= set(pairs) and len(pairs) <= 10 * 300


def test_a_lone_place_counts_for_less_after_many_misses_and_can_be_outvoted():
    chain = [(i, i + 1) for i in range(9)]
    np.testing.assert_allclose(graph.chances(11, chain, {0: 0.95}, []), [0.95] * 10 + [0])
    assert graph.chances(10, chain, {0: 0.95}, list(range(1, 10)))[5] == pytest.approx(19 / 29)
    assert graph.outvoted(11, chain, [(8, 10), (9, 10)], {0, 1, 10}) == {10}
    assert not graph.outvoted(11, chain, [(9, 10)], {0, 1, 10})
