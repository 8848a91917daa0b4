import numpy as np
import pytest

from tests.apredator.survey.surveys import SONAR, save, simulated, track_of
from tp3d_apredator.io.soundings import Soundings
from tp3d_apredator.survey.frontend.pings import find_pings

SWATH = simulated()[1][0]
PING, BEAM = np.nonzero(~np.isnan(SWATH[..., 0]))
XYZ, SHUFFLED = SWATH[PING, BEAM], np.random.default_rng(0).permutation(len(PING))
IN_ORDER = np.arange(len(PING))


def pings_of(rows, **clocks):
    soundings = Soundings(XYZ[rows], **{role: 1.0 * ticks[rows] for role, ticks in clocks.items()})
    return find_pings(soundings, np.arange(len(rows)), np.ones(len(rows), bool))


@pytest.mark.parametrize(
    ("rows", "clocks", "found_by"),
    [
        (IN_ORDER, {}, "row order"),
        (IN_ORDER, {"time": 0 * PING, "ping": np.nan * PING}, "row order"),
        (SHUFFLED, {"ping": PING + 900}, "ping column"),
        (IN_ORDER, {"ping": (PING + 65_500) % 65_536}, "ping column"),
        (SHUFFLED, {"time": PING / 3}, "time column"),
        (SHUFFLED, {"time": PING + BEAM / 1000}, "time column"),
        (IN_ORDER, {"time": PING // 4}, "time column"),
        (IN_ORDER, {"time": (PING + 86_300) % 86_400}, "time column"),
    ],
)
def test_every_row_gets_its_own_ping(rows, clocks, found_by):
    pings = pings_of(rows, **clocks)
    assert pings.found_by == found_by and pings.width == pytest.approx(SONAR.swath_width, rel=0.1)
    np.testing.assert_array_equal(pings.of_row, np.unique(PING, return_inverse=True)[1][rows])


@pytest.mark.parametrize(
    ("rows", "found_by"),
    [(SHUFFLED, "position along the line"), (np.lexsort([BEAM * (-1) ** PING, PING]), "row order")],
)
def test_rows_without_a_sweep_are_still_put_in_order(rows, found_by):
    pings = pings_of(rows)
    assert pings.found_by == found_by and abs(np.corrcoef(pings.of_row, PING[rows])[0, 1]) > 0.99


def test_legs_follow_the_track_and_not_the_files(tmp_path):
    first, second, third, _ = simulated()[1]
    track = track_of(save(tmp_path, [first[:100], first[100:], np.vstack([second, third])]))
    assert [track.line[leg][[0, -1]].tolist() for leg in track.legs] == [[0, 1], [2, 2], [2, 2]]
    np.testing.assert_allclose([track.along[leg][-1] for leg in track.legs], 640, rtol=0.03)


def test_a_gap_in_a_straight_line_does_not_end_its_leg(tmp_path):
    track = track_of(save(tmp_path, [np.delete(simulated()[1][0], np.s_[70:140], axis=0)]))
    assert len(track.legs) == 1 and track.along[-1] == pytest.approx(640, rel=0.03)


def test_the_drift_goes_on_through_all_of_a_gap_whichever_way_the_pings_face(tmp_path):
    ping, beam = np.meshgrid(np.r_[:70, 140:210], np.arange(-40.0, 41), indexing="ij")
    track = track_of(save(tmp_path, [np.dstack([3 * ping + 2 * beam, beam, 0 * beam - 50]) + 1000]))
    assert len(track.legs) == 1 and np.diff(track.along).max() == pytest.approx(213, rel=0.03)


@pytest.mark.parametrize(("starts", "order"), [((900, 0, 300), [1, 2, 0]), ((2, 0, 1), [0, 1, 2])])
def test_files_go_by_time_if_they_share_a_clock(tmp_path, starts, order):
    paths = [tmp_path / f"{index}.npz" for index in range(3)]
    for path, start, line in zip(paths, starts, simulated()[1], strict=False):
        np.savez(path, xyz=line, time=start + np.arange(len(line)))
    assert [line.path for line in track_of(paths).lines] == [paths[index] for index in order]


@pytest.mark.parametrize("bearing", [0, 70, 160, 250])
def test_a_jump_is_found_at_its_ping_whichever_way_it_goes(tmp_path, bearing):
    line = simulated()[1][0].copy()
    line[120:, :, :2] += 30 * np.cos(np.radians([bearing, bearing - 90]))
    track = track_of(save(tmp_path, [line]))
    assert track.numbers[track.jumps > 0].tolist() == [120] and len(track.legs) == 1
    assert track.jumps.max() == pytest.approx(30, abs=6)


def test_lost_pings_and_a_shore_are_no_jump(tmp_path):
    line = simulated()[1][0].copy()
    line[50:60], line[140:, :30] = np.nan, np.nan
    assert not track_of(save(tmp_path, [line])).jumps.any()


def test_the_track_keeps_straight_where_the_shore_takes_one_side_of_the_swath(tmp_path):
    whole = simulated()[1][0]
    cut = np.where((np.arange(SONAR.beams) < np.arange(len(whole))[:, None] - 150)[..., None], np.nan, whole)
    centres = [track_of(save(tmp_path / name, [line])).centres for name, line in (("a", whole), ("b", cut))]
    assert np.hypot(*(centres[0] - centres[1]).T).max() < 10
