import json

import cv2
import numpy as np
import pytest
import rasterio
from PIL import ExifTags, Image
from typer.testing import CliRunner

from kornia_sahomo import InputError, stack
from kornia_sahomo.cli import app
from kornia_sahomo.geo.bands.captures import captures_of
from kornia_sahomo.io.exif import Exif
from tests.sahomo.geo.bent import band, bent, errors, noise, ramps, read, wave
from tests.sahomo.geo.rasters import write_raster

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
BLANK = np.full((256, 256), 900, np.uint16)


def shoot(path, image, xmp="", altitude=120.0):
    tags = Image.Exif()
    tags[ExifTags.Base.Make], tags[ExifTags.Base.XMLPacket] = (
        "Maker",
        f"<x:xmpmeta>{xmp}</x:xmpmeta>".encode(),
    )
    tags[ExifTags.IFD.GPSInfo] = {1: "S", 2: (33.0, 30.0, 0.0), 3: "E", 4: (18.0, 15.0, 0.0), 6: altitude}
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path, exif=tags.tobytes())
    return path


def test_values_names_and_gps_are_kept_and_gaps_are_nodata(tmp_path):
    first = band("red").copy()
    first[0, 0] = 0
    files = [
        shoot(tmp_path / "IMG_0007_2.tif", first, "<Camera:BandName>Red</Camera:BandName>"),
        shoot(
            tmp_path / "IMG_0007_1.tif",
            np.roll(band("infrared"), 20, 1),
            "<C:BandName>\n<rdf:Seq>\n<rdf:li>NIR</rdf:li>",
        ),
        shoot(tmp_path / "IMG_0007_3.tif", band("red"), '<rdf:Description drone-dji:BandName="Red edge"/>'),
    ]
    (result,) = stack(files, tmp_path / "out")
    assert result and [x.name for x in (tmp_path / "out").glob("*.tif")] == ["IMG_0007.tif"]
    with rasterio.open(result.out) as out:
        assert (
            out.descriptions == ("Red", "NIR", "Red edge")
            and out.dtypes[0] == "uint16"
            and out.nodata == 65535
        )
        assert out.tags(ns="EXIF")["EXIF_GPSLatitudeRef"] == "S" and "NIR" in out.tags(2)["XMP"]
    assert Exif(tmp_path / "out/IMG_0007.tif", "GTiff").position == (18.25, -33.5)
    red, infrared, _ = read(result.out)
    assert np.array_equal(red, first) and red.count() == 512**2
    assert infrared.count() == 512 * 492 and abs(infrared - band("infrared").astype(int)).mean() < 10


def test_parallax_is_followed(tmp_path):
    def tree(x, y):
        height = 5 * np.exp(-((x - 200) ** 2 + (y - 300) ** 2) / 2 / 25**2)
        return height + 11 + y / 100, height / 2 - 6 - x / 100

    # With only two bands, a file is matched by its first.
    files = [write_raster(tmp_path / "red.tif", band("red"))]
    files += [
        write_raster(tmp_path / f"{n}.tif", bent(np.dstack([band("infrared"), x]), tree))
        for n, x in enumerate(ramps())
    ]
    values = read(stack(files, tmp_path / "out")[0].out)
    assert np.median(errors(values[2], values[4])) < 0.15
    assert np.hypot(*values[[2, 4], 303, 215] / 100 - 10 - [215, 303]) < 0.7


def test_a_thermal_band_and_a_colour_frame_of_other_sizes_and_types(tmp_path):
    small = cv2.resize(bent(np.float32(band("infrared")), wave), (128, 128), interpolation=cv2.INTER_AREA)
    thermal = write_raster(tmp_path / "thermal.tif", 300 - small / 1000)
    grey = cv2.resize((band("red")[100:400, 100:400] // 50).astype(np.uint8), None, fx=2, fy=2)
    colour = shoot(tmp_path / "colour.jpg", np.rot90(np.dstack([grey] * 3), 2))
    (result,) = stack([shoot(tmp_path / "red.tif", band("red")), thermal, colour], tmp_path / "out")
    with rasterio.open(result.out) as out:
        assert out.descriptions == ("red", "thermal", "colour red", "colour green", "colour blue")
        assert out.dtypes[0] == "float32" and np.isnan(out.nodata)
    values, smooth = read(result.out), cv2.GaussianBlur(np.float32(band("infrared")), (0, 0), 1.5)
    assert np.ma.corrcoef(values[1].ravel(), smooth.ravel())[0, 1] < -0.98
    assert (
        values[3].count() == pytest.approx(300**2, rel=0.01)
        and abs(values[3] - band("red") // 50).mean() < 2.5
    )


def test_eight_bits_that_use_every_value_get_a_mask(tmp_path):
    image = cv2.normalize(band("red"), None, -60, 300, cv2.NORM_MINMAX, cv2.CV_8U)[:256]
    image[0, :256] = range(256)
    files = shoot(tmp_path / "a.tif", image), shoot(tmp_path / "b.tif", np.roll(image, 9, 1))
    (result,) = stack(files, tmp_path / "out")
    values = read(result.out)
    assert len(values) == 2 and np.array_equal(values.data[0], image) and values[1].count() == 256 * 503
    assert Exif(tmp_path / "out/stack.tif", "GTiff").position == (18.25, -33.5)


def test_a_flight_lends_to_water_and_names_what_is_wrong(tmp_path):
    red, infrared = band("red")[:256, :256], band("infrared")[5:261, 8:264]
    water = noise(1, (256, 256)), BLANK + np.uint16(np.indices((256, 256))[1] * 100)
    captures = [
        (*water, 120),
        (red, infrared, 118),
        (red, infrared, 123),
        (BLANK, BLANK, 2),
        (red, infrared, 120),
    ]
    for number, (first, second, altitude) in enumerate(captures):
        for lens, image in enumerate((first, second, first), 1):
            shoot(tmp_path / f"flight/IMG_000{number}_{lens}.tif", image, altitude=float(altitude))
    (tmp_path / "flight/IMG_0002_3.tif").unlink()
    (tmp_path / "flight/IMG_0004_2.tif").write_bytes(b"II*\0")
    done = CliRunner().invoke(
        app, ["stack", str(tmp_path / "flight"), "--out", str(tmp_path / "out"), "--json"]
    )
    results = {x["name"]: x for x in map(json.loads, done.stdout.splitlines())}
    assert {name[-1]: [x["status"] for x in result["bands"][1:]] for name, result in results.items()} == {
        "0": ["borrowed", "aligned"],
        "1": ["aligned", "aligned"],
        "2": ["aligned", "missing"],
        "3": ["refused", "refused"],  # on the ground, where the flight's parallax does not hold
        "4": ["unreadable", "aligned"],
    }
    assert (
        done.exit_code == 2
        and "placed as in IMG_0001, IMG_0002" in done.stderr
        and "IMG_0004_2.tif" in done.stderr
    )
    assert read(tmp_path / "out/IMG_0000.tif")[1, 100, 108] == pytest.approx(water[1][95, 100], abs=10)
    assert (
        read(tmp_path / "out/IMG_0002.tif").count(axis=(1, 2))[2] == 0 and results["IMG_0003"]["out"] is None
    )


def test_off_a_shore_the_neighbours_alignment_takes_over(tmp_path):
    def lens(x, y):
        hills = 2 * number * np.sin(y / 20) * np.sin(x * np.pi / 75) * (x < 150)
        return 6 + 3 * np.sin(x / 120) + hills, 2 * np.cos(x / 100) - 4

    for number, shore in enumerate([512, 190]):
        first, second = (
            np.where(np.arange(512) < shore, band(x), noise(len(x))) for x in ("red", "infrared")
        )
        write_raster(tmp_path / f"IMG_000{number}_1.tif", first)
        for band_number, ramp in enumerate(ramps(), 2):
            write_raster(
                tmp_path / f"IMG_000{number}_{band_number}.tif", bent(np.dstack([second, ramp]), lens)
            )
    _, coast = stack(tmp_path, tmp_path / "out")
    places = read(coast.out)[[2, 4]]
    places[..., :400] = np.ma.masked
    assert coast.bands[1].status == "aligned" and errors(*places).max() < 1


def test_off_a_shore_a_lone_capture_is_affine(tmp_path):
    def lens(x, y):
        return 6 + y / 100 + 2 * np.sin(y / 20) * np.sin(x * np.pi / 75) * (x < 150), x / 100 - 4

    first, second = (np.where(np.arange(512) < 190, band(x), noise(len(x))) for x in ("red", "infrared"))
    files = [write_raster(tmp_path / "first.tif", first)]
    for name, ramp in zip("xy", ramps(), strict=True):
        files.append(write_raster(tmp_path / f"{name}.tif", bent(np.dstack([second, ramp]), lens)))
    places = read(stack(files, tmp_path / "out")[0].out)[[2, 4]]
    places[..., :400] = np.ma.masked
    assert errors(*places).max() < 1


def test_a_band_that_cannot_be_aligned_is_named_and_left_empty(tmp_path):
    images = {"a": band("red")[:256], "blank": BLANK, "c": band("infrared")[:256]}
    files = [str(shoot(tmp_path / f"{name}.tif", image)) for name, image in images.items()]
    done = CliRunner().invoke(app, ["stack", *files, "--out", str(tmp_path / "out")])
    assert done.exit_code == 1 and "blank.tif cannot be aligned" in done.stderr
    assert read(tmp_path / "out/stack.tif").count(axis=(1, 2)).tolist() == [256 * 512, 0, 256 * 512]


FLIGHTS = {
    "000/IMG_0001_1.tif 000/IMG_0001_10.tif 000/IMG_0001_2.tif 000/._IMG_0001_3.tif 001/IMG_0001_1.tif": {
        "000_IMG_0001": ["_1.tif", "_2.tif", "_10.tif"],
        "001_IMG_0001": ["_1.tif"],
    },
    "IMG_180413_080658_0000_NIR.TIF IMG_180413_080658_0000_GRE.TIF IMG_180413_080658_0000_RGB.JPG": {
        "IMG_180413_080658_0000": ["GRE.TIF", "NIR.TIF"]
    },
    "DJI_0010.JPG DJI_0011.TIF DJI_0012.TIF DJI_0021.TIF DJI_0022.TIF": {
        "DJI_0010": ["11.TIF", "12.TIF"],
        "DJI_0020": ["21.TIF", "22.TIF"],
    },
    "DJI_20230101120000_0001_MS_NIR.TIF DJI_20230101120001_0001_MS_G.TIF DJI_20230101120000_0001_D.JPG": {
        "DJI_20230101120000_0001": ["G.TIF", "NIR.TIF"]
    },
}


@pytest.mark.parametrize(("names", "expected"), FLIGHTS.items())
def test_files_are_grouped_as_each_maker_names_them(tmp_path, names, expected):
    for path in (paths := [tmp_path / name for name in names.split()]):
        path.parent.mkdir(exist_ok=True)
        path.touch()
    captures = captures_of([tmp_path])
    assert [x.name for x in captures] == list(expected)
    for capture, ends in zip(captures, expected.values(), strict=True):
        assert all(path.name.endswith(end) for path, end in zip(capture.files.values(), ends, strict=True))
    if len(expected) > 1:  # as from a shell's `flight/*`
        assert captures_of(paths) == captures


def test_bad_input(tmp_path):
    first, second = (shoot(tmp_path / f"{name}.tif", BLANK) for name in "ab")
    (tmp_path / "stack.tif").write_text("the user's")
    for paths, words in (
        ([first], "at least two"),
        ([tmp_path], "holds no bands"),
        ([first, tmp_path], "not both"),
        ([first, tmp_path / "none.tif"], "is not a file"),
        ([first, second], "was not written by sahomo"),
    ):
        with pytest.raises(InputError, match=words):
            stack(paths, tmp_path)
    with pytest.raises(InputError, match="damaged"):
        stack([first, tmp_path / "stack.tif"])
