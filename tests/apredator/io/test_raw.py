import sys

import laspy
import numpy as np
import pyproj
import pytest

from tests.apredator.raw_files import RAW_WRITERS, START, write_all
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
    assert soundings.crs == epsg
    np.testing.assert_array_equal(soundings.rejected, np.isnan(depth))
    np.testing.assert_allclose(soundings.xyz[~soundings.rejected], expected[~np.isnan(depth)], 0, 0.02)
    np.testing.assert_allclose(soundings.time, START + np.arange(6).repeat(9), 0, 1e-3)


def test_they_come_out_as_laz_with_rejected_beams_withheld(path):
    soundings = read_soundings(path, raw_readers(None))
    write_las(path.with_suffix(".laz"), soundings)
    again = read_soundings(path.with_suffix(".laz"))
    np.testing.assert_allclose(again.xyz, soundings.xyz, 0, 1e-3)
    np.testing.assert_array_equal([again.rejected, again.ping], [soundings.rejected, soundings.ping])
    assert again.crs == 32633 and again.time[0] == 384_035_218  # GPS week 2288, second 252,818.
    assert list(laspy.read(path.with_suffix(".laz")).beam[:10]) == [*range(9), 0]


def test_a_system_in_feet_gets_depths_in_feet(path):
    metres, feet = (read_soundings(path, raw_readers(crs)) for crs in (None, 2237))
    np.testing.assert_allclose(feet.xyz[:, 2], metres.xyz[:, 2] * 3937 / 1200)


@pytest.mark.parametrize("null", [(0, 0), (107, 107)])
def test_a_null_position_misplaces_no_beam(path, null):
    true = read_soundings(path, raw_readers(None))
    positions = POSITIONS.copy()
    positions[3] = null
    RAW_WRITERS[path.suffix](path, positions, HEADING, FANS)
    read = read_soundings(path, raw_readers(None))
    assert len(read.xyz) >= 45
    np.testing.assert_allclose(read.xyz, true.xyz[np.isin(true.ping, read.ping)], 0, 0.05)


def test_a_null_heading_places_no_beam(path):
    RAW_WRITERS[path.suffix](path, POSITIONS, 361, FANS)
    with pytest.raises(InputError, match="a heading"):
        read_soundings(path, raw_readers(None))


def test_one_null_heading_costs_only_its_ping(tmp_path):
    for name, heading, first in (("a.all", HEADING, 0), ("b.all", 655.35, 6)):
        write_all(tmp_path / name, POSITIONS, heading, FANS, START + first, first)
    (tmp_path / "c.all").write_bytes((tmp_path / "a.all").read_bytes() + (tmp_path / "b.all").read_bytes())
    soundings = read_soundings(tmp_path / "c.all", raw_readers(None))
    np.testing.assert_array_equal(np.isnan(soundings.xyz[:, 0]), soundings.ping >= 6)


def test_two_heads_make_one_ping_which_keeps_its_number_past_the_counters_end(tmp_path):
    write_all(tmp_path / "a.all", POSITIONS, HEADING, FANS, first=65_533, heads=2)
    soundings = read_soundings(tmp_path / "a.all", raw_readers(None))
    np.testing.assert_array_equal(soundings.ping, np.arange(65_533, 65_539).repeat(9))
    np.testing.assert_array_equal(soundings.beam, np.tile(np.arange(9), 6))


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
