import laspy
import numpy as np
import pyproj
import pytest
from laspy.vlrs.known import WktCoordinateSystemVlr

from tests.apredator.io.test_points import POINTS
from tp3d_apredator import InputError, register
from tp3d_apredator.io.crs import parse_crs
from tp3d_apredator.io.las import write_las
from tp3d_apredator.io.points import read_soundings
from tp3d_apredator.io.rewriting import rewrite
from tp3d_apredator.io.soundings import Soundings


def geokeys(keys, doubles=()):
    entries = [(k, 34736 * (k in range(3078, 3096)), 1, v) for k, v in sorted(({1024: 1} | keys).items())]
    bodies = {34735: np.array([(1, 1, 0, len(entries)), *entries], "<u2"), 34736: np.array(doubles, "<f8")}
    return [
        laspy.VLR("LASF_Projection", tag, "", body.tobytes()) for tag, body in bodies.items() if body.size
    ]


def wkt(code, old="", new=""):
    return [WktCoordinateSystemVlr(pyproj.CRS(code).to_wkt("WKT1_GDAL").replace(old, new))]


def las(path, records):
    header = laspy.LasHeader(point_format=1, version="1.4")
    header.offsets, header.scales = POINTS[0], [0.001] * 3
    header.vlrs.extend(records)
    data = laspy.LasData(header)
    data.x, data.y, data.z = POINTS.T
    data.write(path)
    return path


@pytest.mark.parametrize(
    ("records", "crs", "z_unit"),
    [
        ([], None, 1),
        ([WktCoordinateSystemVlr("junk")], None, 1),
        (geokeys({2048: 4326, 3072: 32767, 3074: 16033, 3076: 9001}), 32633, 1),
        (geokeys({3072: 26917, 4096: 5703, 4099: 9002}), 26917, 0.3048),
        (geokeys({3072: 2237}), 2237, 1),
        (
            wkt(25832, ',AUTHORITY["EPSG","6258"]', ',TOWGS84[0,0,0,0,0,0,0],AUTHORITY["EPSG","6258"]'),
            25832,
            1,
        ),
        (wkt("EPSG:2237+5703"), 2237, 3937 / 1200),
    ],
)
def test_a_las_files_system_and_its_unit_of_z(tmp_path, records, crs, z_unit):
    read = read_soundings(las(tmp_path / "a.las", records))
    assert read.crs == crs
    np.testing.assert_allclose(read.xyz, POINTS * (1, 1, z_unit))
    rewrite(tmp_path / "a.las", tmp_path / "b.las", read.xyz, read.xyz + 1)
    np.testing.assert_allclose(laspy.read(tmp_path / "b.las").z, POINTS[:, 2] + 1 / z_unit, 0, 1e-3)


def test_a_projection_without_a_code_is_kept_whole(tmp_path):
    keys = {2048: 4326, 3072: 32767, 3074: 32767, 3075: 1, 3076: 9001, 3080: 0, 3082: 1, 3092: 2}
    crs = read_soundings(las(tmp_path / "a.las", geokeys(keys, [14.25, 400_000, 1]))).crs
    assert pyproj.Proj(crs)(14.25, 0) == pytest.approx((400_000, 0))


def test_register_refuses_two_systems(tmp_path):
    with pytest.raises(InputError, match=r"a\.las is in EPSG:23033, but .*b\.las is in EPSG:32633"):
        register(las(tmp_path / "a.las", wkt(23033)), las(tmp_path / "b.las", geokeys({3072: 32633})))


def test_the_system_is_written_as_wkt1(tmp_path):
    zeros = np.zeros(3, int)
    write_las(tmp_path / "a.laz", Soundings(POINTS, zeros, zeros, zeros > 0, 32633, zeros))
    header = laspy.read(tmp_path / "a.laz").header
    assert header.global_encoding.wkt and header.vlrs.get("WktCoordinateSystemVlr")[0].string[:7] == "PROJCS["


def test_a_code_is_judged_by_what_it_names():
    assert list(map(parse_crs, (4037, "4399", " epsg:32633", "EPSG:25832+5941"))) == [
        4037,
        4399,
        32633,
        25832,
    ]
    for code in (6318, 7844, 4979, 31999999, "north"):
        with pytest.raises(InputError, match="projected"):
            parse_crs(code)
