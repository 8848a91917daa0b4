import sys

import laspy
import numpy as np
import pyproj
import pytest

from tests.apredator.raw_files import RAW_WRITERS, START
from tp3d_apredator import InputError
from tp3d_apredator.io.las import write_las
from tp3d_apredator.io.points import read_soundings
from tp3d_apredator.io.raw import raw_readers

HEADING, ELLIPSOID = 70.0, pyproj.Geod(ellps="WGS84")
# Near a zone's edge at 60 degrees north, where the grid's north is 2.5 degrees from true.
POSITIONS = np.array([ELLIPSOID.fwd(17.9, 60, HEADING, 3 * ping)[:2] for ping in range(6)])
FANS = np.random.default_rng(0).uniform((-3, -200, 80), (3, 200, 90), (6, 9, 3)).round(2)
FANS[1, :4] = FANS[4] = np.nan


@pytest.fixture(params=RAW_WRITERS)
def path(request, tmp_path):
    RAW_WRITERS[request.param](path := tmp_path / f"line{request.param}", POSITIONS, HEADING, FANS)
    return path


@pytest.mark.parametrize(("given", "epsg"), [(None, 32633), (32634, 32634)])
def test_beams_land_where_geodesics_put_them(path, given, epsg):
    soundings = read_soundings(path, raw_readers(given))
    forward, starboard, depth = FANS.reshape(-1, 3).T
    bearings = HEADING + np.degrees(np.arctan2(starboard, forward))
    places = ELLIPSOID.fwd(*POSITIONS.repeat(9, axis=0).T, bearings, np.hypot(forward, starboard))[:2]
    expected = np.column_stack([*pyproj.Proj(epsg)(*places), -depth])
    assert soundings.epsg == epsg
    np.testing.assert_array_equal(soundings.rejected, np.isnan(depth))
    np.testing.assert_allclose(soundings.xyz[~soundings.rejected], expected[~np.isnan(depth)], 0, 0.02)
    np.testing.assert_allclose(soundings.time, START + np.arange(6).repeat(9), 0, 1e-3)


def test_they_come_out_as_laz_with_rejected_beams_withheld(path):
    soundings = read_soundings(path, raw_readers(None))
    write_las(path.with_suffix(".laz"), soundings)
    again = read_soundings(path.with_suffix(".laz"))
    np.testing.assert_allclose(again.xyz, soundings.xyz, 0, 1e-3)
    np.testing.assert_array_equal([again.rejected, again.ping], [soundings.rejected, soundings.ping])
    assert again.epsg == 32633 and again.time[0] == 384_035_218  # GPS week 2288, second 252,818.
    assert list(laspy.read(path.with_suffix(".laz")).beam[:10]) == [*range(9), 0]


@pytest.mark.parametrize("damage", [lambda data: data[:-50], lambda data: b"junk" * 99, lambda data: b""])
def test_a_damaged_file_is_named(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=path.name):
        read_soundings(path, raw_readers(None))


def test_a_missing_extra_is_named(path, monkeypatch):
    for module in ("GSFU", "themachinethatgoesping"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=r"pip install .\.\[raw\]"):
        read_soundings(path, raw_readers(None))
