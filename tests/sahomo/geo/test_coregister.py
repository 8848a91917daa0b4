import json
import resource
import signal
import subprocess
import sys

import cv2
import numpy as np
import pytest
import rasterio
from affine import Affine
from rasterio import warp
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC
from rasterio.transform import GCPTransformer, RPCTransformer
from typer.testing import CliRunner

from kornia_sahomo import InputError, coregister
from kornia_sahomo.cli import app
from tests.sahomo.geo.bent import band, bent, errors, noise, ramps, read, wave
from tests.sahomo.geo.rasters import GRID, UTM, lonlat, write_raster

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
SCENE = np.dstack([band("infrared"), *ramps()])
OFF = GRID @ Affine.translation(5.25, -3.5)


@pytest.fixture
def reference(tmp_path):
    return write_raster(tmp_path / "reference.tif", band("red"))


def corrected(reference, scene=SCENE, keep_pixels=False, **layout):
    image = write_raster(reference.with_name("image.tif"), scene, **layout)
    return coregister(
        image, reference, reference.with_name("out.tif"), image_bands=[1], keep_pixels=keep_pixels
    )


def left(result):
    return errors(*read(result.out)[1:])


def test_a_bent_and_clouded_scene_is_corrected_under_its_cloud_too(reference):
    scene = bent(SCENE, wave)
    scene[200:290, 100:200, 0] = noise(0, (90, 100)) + 9000
    result = corrected(reference, scene)
    assert result.model == "field" and 7 < result.error_before < 10 and result.error_after < 0.2
    assert (
        np.median(left(result)) < 0.12
        and np.quantile(left(result), 0.9) < 0.3
        and len(left(result)) > 500 * 500
    )
    columns, rows = ~GRID @ result.points.T
    assert not ((abs(columns - 157) < 30) & (abs(rows - 240) < 30)).any()
    ties = json.loads(reference.with_name("out.ties.geojson").read_text())["features"]
    assert ties[0]["geometry"]["coordinates"] == pytest.approx(lonlat(columns[0], rows[0]), abs=1e-7)
    assert [x["properties"]["shift_x"] for x in ties] == pytest.approx(result.shifts[:, 0], abs=1e-3)
    assert np.median(result.shifts[:, 0] + wave(columns, rows)[0]) == pytest.approx(0, abs=0.1)
    assert json.loads(reference.with_name("out.report.json").read_text()) == result.to_dict()
    assert cv2.imread(reference.with_name("out.shifts.png")).std() > 10


def test_an_aligned_scene_keeps_every_value(reference, capfd):
    result = corrected(reference)
    assert result.model == "none" and result.error_after == result.error_before
    assert np.array_equal(read(result.out), SCENE.transpose(2, 0, 1))
    assert not capfd.readouterr().err


@pytest.mark.parametrize(
    ("dtype", "nodata"), [("int16", -9999), ("float32", np.nan), ("float64", None), ("uint32", None)]
)
def test_the_output_is_on_the_references_grid_and_describes_its_bands_as_the_image_did(
    reference, dtype, nodata
):
    scene = (SCENE[100:356, 50:306] // 2).astype(dtype)
    if nodata is not None:
        scene[50:60, 50:60, 1] = nodata
    image = write_raster(
        reference.with_name("image.tif"), scene, transform=OFF @ Affine.translation(50, 100), nodata=nodata
    )
    with rasterio.open(image, "r+") as source:
        source.scales, source.offsets, source.descriptions = (2, 1, 1), (-1, 0, 0), ("B8", "x", "y")
        source.update_tags(SENSOR="MSI")
        source.update_tags(ns="IMAGERY", CLOUDCOVER="3")
        source.update_tags(1, WAVELENGTH="842", STATISTICS_MEAN="5")
    result = coregister(image, reference, reference.with_name("out.tif"), image_bands=[1])
    with rasterio.open(result.out) as out:
        assert (out.transform, out.crs, out.shape, out.dtypes[0]) == (GRID, UTM, (512, 512), dtype)
        assert (out.scales[0], out.offsets[0], out.descriptions[0]) == (2, -1, "B8")
        assert out.tags()["SENSOR"] == "MSI" and out.tags(ns="IMAGERY") == {"CLOUDCOVER": "3"}
        assert out.tags(1) == {"WAVELENGTH": "842"}
        np.testing.assert_equal(out.nodata, nodata)
    assert read(result.out).count(axis=(1, 2)).tolist() == [
        256**2,
        256**2 - 100 * (nodata is not None),
        256**2,
    ]
    assert result.model == "shift" and np.median(errors(*2.0 * read(result.out)[1:])) < 0.1


@pytest.mark.parametrize(("crs", "resolution"), [("EPSG:4326", 1e-5), ("EPSG:32615", 5)])
def test_another_crs_and_resolution(reference, crs, resolution):
    options = {
        "src_transform": OFF,
        "src_crs": UTM,
        "dst_crs": crs,
        "dst_resolution": resolution,
        "dst_nodata": 0,
    }
    scene, transform = warp.reproject(
        SCENE.transpose(2, 0, 1), resampling=warp.Resampling.cubic, tolerance=0, **options
    )
    result = corrected(reference, scene.transpose(1, 2, 0), crs=crs, transform=transform, nodata=0)
    assert (
        result.error_before == pytest.approx(np.hypot(5.25, 3.5), abs=0.3) and np.median(left(result)) < 0.25
    )


def rpcs(lean=0):
    """Georeferencing that is `OFF` at height zero. Each metre above that is `lean` px further right."""
    middle, right, below = (
        np.array(lonlat(5.25 + x, y - 3.5)) for x, y in ((256, 256), (257, 256), (256, 257))
    )
    across, down = np.linalg.inv(np.column_stack([right - middle, below - middle])) * 0.01 / 256
    ground = {"long_off": middle[0], "lat_off": middle[1], "long_scale": 0.01, "lat_scale": 0.01}
    terms = {
        "samp_num_coeff": [0, *across, lean * 500 / 256],
        "line_num_coeff": [0, *down],
        "samp_den_coeff": [1],
        "line_den_coeff": [1],
    }
    image = {"samp_off": 255.5, "line_off": 255.5, "samp_scale": 256, "line_scale": 256}
    return RPC(
        height_off=0,
        height_scale=500,
        **ground,
        **image,
        **{x: (y + [0] * 20)[:20] for x, y in terms.items()},
    )


GEOREFERENCING = {
    "transform": {"transform": OFF},
    "turned": {"transform": OFF @ Affine.rotation(0.5)},
    "gcps": {
        "transform": None,
        "gcps": [GroundControlPoint(y, x, *OFF @ (x, y)) for x in (0, 512) for y in (0, 512)],
    },
    "rpcs": {"transform": None, "crs": None, "rpcs": rpcs()},
}


@pytest.mark.parametrize("kind", GEOREFERENCING)
def test_each_kind_of_georeferencing_is_a_start_and_can_be_mended_alone(reference, kind):
    assert np.median(left(corrected(reference, **GEOREFERENCING[kind]))) < 0.08
    result = corrected(reference, keep_pixels=True, **GEOREFERENCING[kind])
    assert result.model == ("affine" if kind in ("turned", "rpcs") else "shift")
    assert result.error_before == pytest.approx(np.hypot(5.25, 3.5), abs=0.1) or kind == "turned"
    with rasterio.open(result.out) as out:
        assert np.array_equal(out.read(), SCENE.transpose(2, 0, 1))
        if kind == "gcps":
            found = GCPTransformer(out.gcps[0]).rowcol(*GRID @ (400, 100), op=float)[::-1]
        else:
            found = ~out.transform @ GRID @ (400, 100)
            assert (out.transform[:2] == GRID[:2]) == (kind == "transform")
        assert kind != "rpcs" or out.rpcs.samp_off == 255.5
    assert found == pytest.approx((400, 100), abs=0.08)


def test_rpcs_are_mended_on_a_dem(reference):
    heights = np.float32(400 + 100 * np.sin(np.indices((512, 512))[0] / 20))
    options = {"dem": write_raster(reference.with_name("dem.tif"), heights), "image_bands": [1]}
    scene, layout = bent(SCENE, lambda x, y: (-heights / 20, 0)), {"transform": None, "crs": None}
    image = write_raster(reference.with_name("image.tif"), scene, **layout, rpcs=rpcs(1 / 20))
    result = coregister(image, reference, reference.with_name("out.tif"), **options)
    assert np.median(left(result)) < 0.25
    result = coregister(image, reference, reference.with_name("out.tif"), keep_pixels=True, **options)
    with rasterio.open(result.out) as out:
        found = RPCTransformer(out.rpcs).rowcol(*lonlat(400, 100), zs=400, op=float)[::-1]
    assert result.model == "shift" and found == pytest.approx((420, 100), abs=0.1)
    with pytest.raises(InputError, match="has no RPCs"):
        coregister(reference, reference, **options)


@pytest.mark.parametrize("pixels", [60, 30_000])
def test_georeferencing_that_is_far_out(reference, pixels):
    scene = np.dstack([band("red"), *ramps()])[100:400, 100:400]
    result = corrected(reference, scene, transform=GRID @ Affine.translation(100 + pixels, 100))
    assert result.model == "shift" and result.error_before == pytest.approx(pixels, abs=0.1)
    assert np.median(left(result)) < 0.05 and len(left(result)) == 300**2


@pytest.mark.parametrize("keep_pixels", [False, True])
def test_a_turned_scene_without_georeferencing(reference, keep_pixels):
    scene = np.rot90(np.dstack([band("red"), *ramps()])[100:400, 50:450])
    result = corrected(reference, scene, keep_pixels, crs=None, transform=None)
    assert result.model == "affine" and result.error_before is None
    with rasterio.open(result.out) as out:
        corner = GRID @ (450, 100) if keep_pixels else GRID @ (0, 0)
        assert out.crs == UTM and out.transform @ (0, 0) == pytest.approx(corner, abs=0.2)
    assert keep_pixels or np.median(left(result)) < 0.05


def test_nearest_and_palettes_invent_no_values(reference):
    classes = (band("red") // 2000 * 40).astype(np.uint8)
    image = write_raster(
        reference.with_name("image.tif"), bent(np.float32(classes), wave).astype(np.uint8) // 40 * 40
    )
    nearest = coregister(image, reference, reference.with_name("a.tif"), resampling="nearest")
    with rasterio.open(image, "r+") as source:
        source.write_colormap(1, {x: (x, x, x, 255) for x in range(256)})
    for result in nearest, coregister(image, reference, reference.with_name("b.tif")):
        assert not (read(result.out) % 40).any()


def test_the_command_takes_several_images_and_a_bad_one_does_not_stop_the_rest(reference, tmp_path):
    (tmp_path / "later").mkdir()
    images = [
        write_raster(tmp_path / name, band("infrared")[:256], transform=OFF)
        for name in ("a.tif", "later/a.tif")
    ]
    blank = write_raster(tmp_path / "blank.tif", np.full((99, 99), 5, np.uint8))
    (broken := tmp_path / "broken.tif").write_text("no image")

    def command(*paths):
        return CliRunner().invoke(
            app, ["coregister", *map(str, [*paths, reference, "--out", tmp_path / "o", "--json"])]
        )

    done = command(broken, blank, *images)
    lines = list(map(json.loads, done.stdout.splitlines()))
    assert done.exit_code == 2 and [x["status"] for x in lines] == [
        "unreadable",
        "refused",
        "aligned",
        "aligned",
    ]
    assert {x["out"] for x in lines[2:]} == set(map(str, (tmp_path / "o").glob("*.tif"))) and lines[2][
        "out"
    ] != lines[3]["out"]
    assert command(blank).exit_code == 1 and command(images[0]).exit_code == 0


def test_only_its_own_files_are_replaced(reference):
    image, out = (
        write_raster(reference.with_name("image.tif"), band("red")[:128, :128]),
        reference.with_name("out.tif"),
    )
    assert coregister(image, reference, out) and coregister(image, reference, out)
    out.write_bytes(b"edited")
    for path, words in (
        (out, "has been changed"),
        (image, "is an input"),
        (out.with_suffix(".jp2"), "must be a .tif"),
    ):
        with pytest.raises(InputError, match=words):
            coregister(image, reference, path)
    assert out.read_bytes() == b"edited"


def test_a_full_disk_is_an_error_and_leaves_no_scene(reference):
    image = write_raster(
        reference.with_name("image.tif"), np.dstack([band("red")] + [noise(n) for n in range(7)])
    )
    handler, limits = signal.signal(signal.SIGXFSZ, signal.SIG_IGN), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            coregister(image, reference, reference.with_name("out.tif"), image_bands=[1])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert not reference.with_name("out.tif").exists()


def test_a_good_start_needs_no_torch(reference):
    both = "coregister(*sys.argv[1:]) and stack(sys.argv[1:])[0] and 'torch' not in sys.modules"
    code = f"import sys; from kornia_sahomo import coregister, stack; assert {both}"
    assert subprocess.run([sys.executable, "-c", code, reference, reference]).returncode == 0
