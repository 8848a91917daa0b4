import json
import subprocess
import sys

import cv2
import numpy as np
import pytest
import rasterio
import rasterio.shutil
from affine import Affine
from PIL import Image
from rasterio import warp
from rasterio.transform import GCPTransformer

from kornia_sahomo import InputError, Location, Locator, geometry, locate
from kornia_sahomo.geo.footprints import encode_geojson
from kornia_sahomo.geo.reference import Reference
from tests.sahomo.geo.rasters import GRID, UTM, corner_error, ground, lonlat, shot, write_jpeg, write_raster
from tests.sahomo.scenes import close_up

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return write_raster(tmp_path_factory.mktemp("map") / "map.tif", ground())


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
    assert locate(path, reference, tmp_path / "out")[0]
    with rasterio.open(tmp_path / "out/frame.warped.tif") as warped, rasterio.open(path) as source:
        for name in ("dtypes", "descriptions", "scales", "colorinterp"):
            assert getattr(warped, name) == getattr(source, name)
        shown = warped.read_masks(1) > 0
        assert shown.sum() == pytest.approx(400 * 300, rel=0.01)
        assert set(map(tuple, warped.read()[:, shown].T)) <= set(map(tuple, frame.reshape(-1, count)))
    with rasterio.open(tmp_path / "out/frame.gcps.vrt") as controlled:
        assert controlled.transform.is_identity and len(controlled.gcps[0]) == 25


@pytest.mark.parametrize("mode", ["RGBA", "P", "RGB"])
def test_the_warped_frame_keeps_its_gaps_and_its_black(tmp_path, reference, mode):
    frame = np.dstack([shot()[0] | 8, np.full((300, 400), 255, np.uint8)])
    frame[130:170, 160:240, :3] = frame[:50, :100] = 0
    Image.fromarray(frame if mode == "RGBA" else frame[..., :3]).convert(mode).save(tmp_path / "a.png")
    assert locate(tmp_path / "a.png", reference, tmp_path)[0]
    with rasterio.open(tmp_path / "a.warped.tif") as warped, rasterio.open(tmp_path / "a.png") as source:
        assert (warped.dataset_mask() > 0).sum() == pytest.approx(120_000 - 5000 * (mode != "P"), abs=1200)
        assert warped.colorinterp == source.colorinterp
        assert mode != "P" or warped.colormap(1)[40] == source.colormap(1)[40]


def test_stray_bytes_in_a_jpeg_do_no_harm(tmp_path, reference):
    path = write_jpeg(tmp_path / "a.jpg", shot()[0])
    path.write_bytes(path.read_bytes().replace(b"\xff\xda", b"\0\0\xff\xda", 1))
    assert locate(path, reference)[0]


def test_the_command_goes_past_bad_frames(tmp_path, reference):
    good = write_jpeg(tmp_path / "kuva ä & <b>.jpg", shot()[0])
    away = write_jpeg(tmp_path / "away.jpg", close_up("chelsea").template)
    (tmp_path / "cut.jpg").write_bytes(good.read_bytes()[:9000])
    (tmp_path / "notes.tif").write_text("no picture")

    def run(*frames):
        command = sys.executable, "-c", "from kornia_sahomo.cli import main; main()", "locate"
        arguments = *frames, reference, "--out", "out", "--json"
        return subprocess.run([*command, *arguments], cwd=tmp_path, capture_output=True, text=True)

    done = run("cut.jpg", "notes.tif", "lost.png", good.name, away.name)
    lines = list(map(json.loads, done.stdout.splitlines()))
    assert [line["status"] for line in lines] == ["unreadable"] * 3 + ["placed", "refused"]
    assert done.returncode == 2 and "Traceback" not in done.stderr and "cut.jpg is damaged" in done.stderr
    again = run(good.name, away.name)
    assert again.returncode == 1 and list(map(json.loads, again.stdout.splitlines())) == lines[3:]
    assert run(good.name).returncode == 0

    (feature,) = json.loads((tmp_path / "out/footprints.geojson").read_text())["features"]
    ring = np.array(feature["geometry"]["coordinates"][0])
    assert feature["properties"] == {"frame": good.name, "error_m": lines[3]["error_m"]}
    assert geometry.area(ring - ring[0]) > 0 and (ring[0] == ring[-1]).all()
    np.testing.assert_allclose(ring[:4].mean(axis=0), lonlat(256, 200), atol=3e-4)
    rows, columns = np.nonzero(
        (np.asarray(Image.open(tmp_path / "out/footprints.png")) == (0, 255, 0)).all(axis=-1)
    )
    assert abs(rows.mean() - 200 * 1.5625) < 40 and abs(columns.mean() - 256 * 1.5625) < 60


def test_a_rerun_does_only_what_has_changed(tmp_path, reference, monkeypatch):
    frames = [write_jpeg(tmp_path / f"{n}.jpg", shot(degrees=90 * n)[0]) for n in range(3)]
    first, searched, search = locate(frames, reference, tmp_path / "out"), [], Locator.__call__
    monkeypatch.setattr(Locator, "__call__", lambda *a, **k: searched.append(1) or search(*a, **k))

    def rerun(**options):
        searched.clear()
        return locate(frames, reference, tmp_path / "out", **options), len(searched)

    again, count = rerun()
    assert count == 0 and [x.to_dict() for x in again] == [x.to_dict() for x in first]
    (tmp_path / "out/0.warped.tif").unlink()
    (tmp_path / "out/1.location.json").unlink()
    assert rerun()[1] == 2 and rerun(radius=50)[1] == 3
    write_jpeg(frames[2], close_up("chelsea").template)
    assert rerun(radius=50)[1] == 1
    assert [path.name for path in (tmp_path / "out").glob("2.*")] == ["2.location.json"]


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


def test_a_changed_world_file_is_noticed(tmp_path):
    frame, found = write_jpeg(tmp_path / "a.jpg", shot()[0]), []
    Image.fromarray(ground()).save(tmp_path / "map.png")
    (tmp_path / "map.png.aux.xml").write_text(f"<PAMDataset><SRS>{UTM}</SRS></PAMDataset>")
    for east in (500_000, 503_000.5):
        (tmp_path / "map.pgw").write_text(f"2\n0\n0\n-2\n{east}\n5200000\n")
        found += locate(frame, tmp_path / "map.png", tmp_path / "out")
    np.testing.assert_allclose(found[1].corners - found[0].corners, [[3000.5, 0]] * 4)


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
