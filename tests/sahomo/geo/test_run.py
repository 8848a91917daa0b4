import json

import cv2
import numpy as np
import pytest
import rasterio
import rasterio.shutil
from affine import Affine
from PIL import Image
from rasterio import warp
from rasterio.transform import GCPTransformer
from typer.testing import CliRunner

from kornia_sahomo import InputError, Location, geometry, locate
from kornia_sahomo.cli import app
from kornia_sahomo.geo import run as running
from kornia_sahomo.geo.flight.match_map import Fix
from kornia_sahomo.geo.flight.results import from_fix
from kornia_sahomo.geo.flight.site import Site
from kornia_sahomo.geo.folder import _fingerprint
from kornia_sahomo.geo.footprints import encode_geojson
from kornia_sahomo.geo.map_search import MapSearch
from kornia_sahomo.geo.products import encode_control_points, encode_warped
from kornia_sahomo.geo.projection import Planar
from kornia_sahomo.geo.query import open_frame
from kornia_sahomo.geo.reference import Reference
from tests.sahomo.geo.rasters import GRID, UTM, corner_error, ground, lonlat, shot, write_jpeg, write_raster

BLANK = np.full((300, 400, 3), 90, np.uint8)
pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return write_raster(tmp_path_factory.mktemp("map") / "map.tif", ground())


def write_products(path, reference):
    """At the true place of `shot()`."""
    frame, reference = open_frame(path), Reference(reference)
    place = Planar(reference.map_from_pixels @ shot()[1])
    path.with_suffix(".warped.tif").write_bytes(encode_warped(frame, frame.read_bands(), reference, place)[0])
    path.with_suffix(".gcps.vrt").write_bytes(encode_control_points(frame, reference, place))


def shift_from_the_ground(source, **georeferencing):
    """How far a band lies from the reference's green, in its pixels, once GDAL has put it on their grid."""
    green = np.full(ground().shape[:2], np.nan, np.float32)
    target = {
        "dst_transform": GRID,
        "dst_crs": UTM,
        "dst_nodata": np.nan,
        "resampling": warp.Resampling.bilinear,
    }
    warp.reproject(source, green, **target, **georeferencing)
    shown = cv2.erode(np.isfinite(green).astype(np.uint8), np.ones((15, 15)))
    images = ground()[..., 1].astype(np.float32), np.nan_to_num(green)
    return np.abs(
        cv2.findTransformECC(*images, None, cv2.MOTION_TRANSLATION, (3, 30, 1e-6), shown)[1][:, 2]
    ).max()


@pytest.mark.parametrize(("zoom", "degrees", "orientation"), [(2.6, 0, 1), (6, 130, 1), (4, 200, 6)])
def test_gdal_puts_both_outputs_on_the_ground_to_a_tenth_of_a_pixel(
    tmp_path, reference, zoom, degrees, orientation
):
    frame, truth = shot(zoom, degrees, (0.3, 0.65))
    locate(write_jpeg(tmp_path / "frame.jpg", frame, None, orientation), reference, tmp_path)
    with rasterio.open(tmp_path / "frame.warped.tif") as warped:
        green = warped.read(2, masked=True).astype(np.float32).filled(np.nan)
        assert (
            shift_from_the_ground(
                green, src_transform=warped.transform, src_crs=warped.crs, src_nodata=np.nan
            )
            < 0.1
        )
        assert np.isfinite(green).sum() == pytest.approx(400 * 300, rel=0.01)
    with rasterio.open(tmp_path / "frame.gcps.vrt") as controlled:
        points, crs = controlled.gcps
        assert (
            shift_from_the_ground(
                controlled.read(2).astype(np.float32), gcps=points, src_crs=crs, MAX_GCP_ORDER=3
            )
            < 0.1
        )
        middle = ~GRID @ GCPTransformer(points, tps=True).xy(150, 200)
        np.testing.assert_allclose(
            middle, geometry.transform(truth, np.array([[200, 150]]))[0] + 0.5, atol=0.1
        )


@pytest.mark.parametrize(
    ("dtype", "count", "nodata"),
    [("uint16", 5, None), ("float64", 1, None), ("int16", 2, -9), ("uint8", 4, None)],
)
def test_the_warped_frame_keeps_its_bands_and_values(tmp_path, reference, dtype, count, nodata):
    frame = (
        shot()[0][..., [1, 0, 2, 1, 0][:count]].astype(dtype) | 1
        if dtype[0] != "f"
        else shot()[0][..., 1:2] / 7 + 1
    )
    path = write_raster(tmp_path / "frame.tif", frame, nodata=nodata, photometric="minisblack")
    with rasterio.open(path, "r+") as out:
        out.descriptions, out.scales = [f"band {n}" for n in range(count)], [0.01] * count
    write_products(path, reference)
    with rasterio.open(tmp_path / "frame.warped.tif") as warped, rasterio.open(path) as source:
        for name in ("dtypes", "descriptions", "scales", "colorinterp"):
            assert getattr(warped, name) == getattr(source, name)
        shown = warped.read_masks(1) > 0
        assert shown.sum() == pytest.approx(400 * 300, rel=0.01)
        assert set(map(tuple, warped.read()[:, shown].T)) <= set(map(tuple, frame.reshape(-1, count)))
    with rasterio.open(tmp_path / "frame.gcps.vrt") as controlled:
        assert controlled.transform.is_identity and len(controlled.gcps[0]) == 25


@pytest.mark.parametrize("mode", ["RGBA", "P", "RGB"])
def test_the_warped_frame_keeps_its_gaps_and_its_black(tmp_path, reference, mode):
    frame = np.dstack([shot()[0] | 8, np.full((300, 400), 255, np.uint8)])
    frame[130:170, 160:240, :3] = frame[:50, :100] = 0
    Image.fromarray(frame if mode == "RGBA" else frame[..., :3]).convert(mode).save(tmp_path / "a.png")
    write_products(tmp_path / "a.png", reference)
    with rasterio.open(tmp_path / "a.warped.tif") as warped, rasterio.open(tmp_path / "a.png") as source:
        shown = np.ones((300, 400), np.uint8)
        shown[:50, :100] = mode == "P"
        area = cv2.warpPerspective(255 * shown, shot()[1], (1024, 800)).sum() / 255 * GRID.a**2
        assert (warped.dataset_mask() > 0).sum() * warped.res[0] ** 2 == pytest.approx(area, rel=0.003)
        assert warped.colorinterp == source.colorinterp
        assert mode != "P" or warped.colormap(1)[40] == source.colormap(1)[40]


def test_stray_bytes_in_a_jpeg_do_no_harm(tmp_path, reference):
    path = write_jpeg(tmp_path / "a.jpg", shot()[0])
    path.write_bytes(path.read_bytes().replace(b"\xff\xda", b"\0\0\xff\xda", 1))
    assert locate(path, reference)[0]


def test_the_command_goes_past_bad_frames(tmp_path, reference, monkeypatch):
    good = write_jpeg(tmp_path / "kuva ä & <b>.jpg", shot()[0])
    away = write_jpeg(tmp_path / "away.jpg", BLANK)
    (tmp_path / "cut.jpg").write_bytes(good.read_bytes()[:9000])
    (tmp_path / "notes.tif").write_text("no picture")

    def run(*frames):
        arguments = "locate", *frames, str(reference), "--out", "out", "--json"
        return CliRunner().invoke(app, arguments, catch_exceptions=False)

    monkeypatch.chdir(tmp_path)
    done = run("cut.jpg", "notes.tif", "lost.png", good.name, away.name)
    lines = list(map(json.loads, done.stdout.splitlines()))
    assert [line["status"] for line in lines] == ["unreadable"] * 3 + ["placed", "refused"]
    assert done.exit_code == 2 and "cut.jpg is damaged" in done.stderr
    again = run(good.name, away.name)
    assert again.exit_code == 1 and list(map(json.loads, again.stdout.splitlines())) == lines[3:]
    assert run(good.name).exit_code == 0

    (feature,) = json.loads((tmp_path / "out/footprints.geojson").read_text())["features"]
    ring = np.array(feature["geometry"]["coordinates"][0])
    assert feature["properties"] == {"frame": good.name, "error_m": lines[3]["error_m"], "placed_by": "map"}
    assert geometry.area(ring - ring[0]) > 0 and (ring[0] == ring[-1]).all()
    np.testing.assert_allclose(ring[:4].mean(axis=0), lonlat(256, 200), atol=3e-4)
    rows, columns = np.nonzero(
        (np.asarray(Image.open(tmp_path / "out/footprints.png")) == (0, 255, 0)).all(axis=-1)
    )
    assert abs(rows.mean() - 200 * 1.5625) < 40 and abs(columns.mean() - 256 * 1.5625) < 60


def test_a_rerun_does_only_what_has_changed(tmp_path, reference, monkeypatch):
    frames = [write_jpeg(tmp_path / f"{n}.jpg", shot(degrees=90 * n)[0]) for n in range(2)]
    first, searched, warped = locate(frames, reference, tmp_path / "out"), [], []
    find, encode = MapSearch.find, running.encode_products
    monkeypatch.setattr(MapSearch, "find", lambda *a: searched.append(1) or find(*a))
    monkeypatch.setattr(running, "encode_products", lambda *a: warped.append(1) or encode(*a))

    def rerun(**options):
        searched[:] = warped[:] = []
        return locate(frames, reference, tmp_path / "out", **options), (len(searched), len(warped))

    again, count = rerun()
    assert count == (0, 0) and [x.to_dict() for x in again] == [x.to_dict() for x in first]
    (tmp_path / "out/0.warped.tif").unlink()
    (tmp_path / "out/1.location.json").unlink()
    assert rerun()[1] == (0, 2) and rerun(radius=50)[1] == (2, 2)
    write_jpeg(frames[1], BLANK)
    assert rerun(radius=50)[1] == (1, 1)
    assert [path.name for path in (tmp_path / "out").glob("1.*")] == ["1.location.json"]


def test_frames_of_one_name_and_inputs_in_the_folder_are_all_kept(tmp_path, reference):
    paths = [tmp_path / name for name in ("a.jpg", "a.jpeg", "b.jpg")]
    frames = [write_jpeg(path, shot(degrees=90 * n)[0]) for n, path in enumerate(paths)]
    frames.append(write_raster(tmp_path / "b.warped.tif", shot()[0]))
    before = [frame.read_bytes() for frame in frames]
    assert all(locate(frames, reference, tmp_path)) and all(locate(frames[::-1], reference, tmp_path))
    assert [frame.read_bytes() for frame in frames] == before
    assert len(list(tmp_path.glob("*.gcps.vrt"))) == 4
    with pytest.raises(InputError, match="is an input"):
        locate(tmp_path / "footprints.png", reference, tmp_path)


@pytest.mark.parametrize(
    "name", ["a.warped.tif", "a.gcps.vrt", "a.location.json", "footprints.geojson", "footprints.png"]
)
def test_a_users_file_stops_the_run_before_any_work(tmp_path, reference, name):
    frames = [write_jpeg(tmp_path / f"{stem}.jpg", shot()[0]) for stem in "ba"]
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=name):
        locate(frames, reference, tmp_path)
    assert (tmp_path / name).read_text() == "mine" and len(list(tmp_path.iterdir())) == 3


def test_a_tile_of_the_reference_is_kept_and_its_change_is_noticed(tmp_path):
    (frame, truth), tile = shot(), write_raster(tmp_path / "a.warped.tif", ground())
    rasterio.shutil.copy(tile, tmp_path / "map.vrt", driver="VRT")
    for shift in (0, 100):
        before = write_raster(tile, np.roll(ground(), shift, axis=1)).read_bytes()
        path = tmp_path / "a.jpg" if shift else write_jpeg(tmp_path / "a.jpg", frame)
        (location,) = locate(path, tmp_path / "map.vrt", tmp_path)
        assert corner_error(location, geometry.translation(shift, 0) @ truth) < 0.3
        assert tile.read_bytes() == before


def test_a_folder_from_the_first_release_opens_and_is_taken_over(tmp_path, reference):
    frame, out = write_jpeg(tmp_path / "a.jpg", shot()[0]), tmp_path / "out"
    record = {"format_version": 1, "success": True, "status": "placed", "reason": "", "crs": UTM}
    record |= {"corners": [[500_100.0, 5_199_000.0]] * 4, "error_m": 0.5, "homography": np.eye(3).tolist()}
    out.mkdir()
    for stem in "ab":
        made_from = {"frame": _fingerprint([tmp_path / f"{stem}.jpg"]) if stem == "a" else ["b.jpg", 1, 1]}
        made_from |= {"reference": _fingerprint([reference]), "settings": {}}
        stored = record | {"frame": f"{stem}.jpg", "fits": [lonlat(50, 500)], "made_from": made_from}
        (out / f"{stem}.location.json").write_text(json.dumps(stored))
        (out / f"{stem}.warped.tif").write_text("old")
    old = Location.from_dict(stored)
    assert old and old.corners.shape == (4, 2) and old.pose is None and old.neighbours == ()
    with pytest.raises(InputError, match="earlier release"):
        old.to_map([[0, 0]])
    assert corner_error(locate(frame, reference, out)[0], shot()[1]) < 0.3
    features = json.loads((out / "footprints.geojson").read_text())["features"]
    assert [x["properties"]["frame"] for x in features] == [str(frame), "b.jpg"]


def test_a_changed_world_file_is_noticed(tmp_path):
    frame, found = write_jpeg(tmp_path / "a.jpg", shot()[0]), []
    Image.fromarray(ground()).save(tmp_path / "map.png")
    (tmp_path / "map.png.aux.xml").write_text(f"<PAMDataset><SRS>{UTM}</SRS></PAMDataset>")
    for east in (500_000, 503_000.5):
        (tmp_path / "map.pgw").write_text(f"2\n0\n0\n-2\n{east}\n5200000\n")
        found += locate(frame, tmp_path / "map.png", tmp_path / "out")
    np.testing.assert_allclose(found[1].corners - found[0].corners, [[3000.5, 0]] * 4)


def test_a_footprint_beyond_the_pole_is_an_error(tmp_path):
    path = write_raster(
        tmp_path / "map.tif", ground()[:99, :99], "EPSG:4326", Affine(0.1, 0, 10, 0, -0.01, 90)
    )
    inside, beyond = (
        from_fix(
            Site(Reference(path)), Fix("placed", fits=np.ones((1, 2)), homography=x, flat_error=1), (40, 40)
        )
        for x in (geometry.translation(9, 9), geometry.translation(9, -9))
    )
    assert inside and beyond.status == "unreadable" and "impossible in the CRS" in beyond.reason


def test_a_crs_that_geotiff_cannot_hold_goes_in_a_sidecar(tmp_path):
    turned = "+proj=ob_tran +o_proj=longlat +o_lat_p=40 +lon_0=10 +datum=WGS84"
    reference = write_raster(tmp_path / "map.tif", ground(), turned, Affine(2e-5, 0, 1, 0, -2e-5, 1))
    assert locate(write_jpeg(tmp_path / "a.jpg", shot()[0]), reference, tmp_path / "out")[0]
    with rasterio.open(tmp_path / "out/a.warped.tif") as warped, rasterio.open(reference) as source:
        assert warped.crs == source.crs


@pytest.mark.parametrize(
    ("crs", "longitude", "pixel", "parts"),
    [(32633, 15, 9, 1), (32760, 180, 9, 2), (4326, 180, 1e-4, 2), (4326, 200, 1e-4, 1), (5513, 15, 9, 1)],
)
def test_footprints_run_anticlockwise_within_180_degrees(tmp_path, crs, longitude, pixel, parts):
    (x,), (y,) = warp.transform(4326, crs, [longitude], [50])
    grid = Affine(pixel, 0, x - 50 * pixel, 0, -pixel, y + 50 * pixel)
    reference = Reference(write_raster(tmp_path / "map.tif", ground()[:99, :99], crs, grid))
    corners = geometry.transform(reference.map_from_pixels, geometry.outer_corners((99, 99)))
    shape = json.loads(encode_geojson([Location("placed", corners=corners)], reference))["features"][0][
        "geometry"
    ]
    rings = [np.array(part[0]) for part in (shape["coordinates"] if parts > 1 else [shape["coordinates"]])]
    assert len(rings) == parts and reference.mirrored == (crs == 5513)
    for ring in rings:
        assert geometry.area(ring - ring[0]) > 0 and np.abs(ring[:, 0]).max() <= 180
        np.testing.assert_allclose((ring[:, 0] - longitude + 180) % 360, 180, atol=0.02)
