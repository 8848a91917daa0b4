from dataclasses import replace
from itertools import combinations
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import cKDTree

from tests.apredator.survey.surveys import PLAN, SONAR, by_the_tables, error, save, simulated, track_of
from tp3d_apredator import adjust
from tp3d_apredator.data.surveys import Faults, ping_times
from tp3d_apredator.survey.backend.biases import Term, judge
from tp3d_apredator.survey.backend.solve import solve
from tp3d_apredator.survey.corrections import DZ, ROLL, YAW
from tp3d_apredator.survey.output import report
from tp3d_apredator.survey.ties import Ties

SHIP = replace(PLAN, afloat=True, drift=8, yaw_drift=0.08, depth_drift=0.05, overlap=0.4)
STEADY = replace(SHIP, drift=0.05, yaw_drift=0.001, depth_drift=0.001)
FAULTS = Faults(roll=0.4, refraction=(0.5, 1.2, 0.8, 0.4), tide=0.5, tide_period=3000, jump=(20, -15))


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    folder, (recorded, truths) = tmp_path_factory.mktemp("faulty"), simulated(SHIP, 12, FAULTS)
    paths = [folder / f"line{index}.csv" for index in range(len(recorded))]
    for path, line, times in zip(paths, recorded, ping_times(SHIP, SONAR), strict=True):
        pings = np.repeat(np.arange(len(line)), SONAR.beams)
        table = pd.DataFrame(line.reshape(-1, 3), columns=list("xyz")).assign(ping=pings, time=times[pings])
        table.to_csv(path, index=False, na_rep="NaN", float_format="%.4f")
    with patch.object(report, "_embedded", lambda figure: "data:,"):
        result = adjust(paths, folder / "out", workers=1)
    written = [pd.read_csv(folder / "out" / path.name)[list("xyz")].to_numpy() for path in paths]
    return (
        result,
        folder / "out",
        [r.reshape(-1, 3) for r in recorded],
        [t.reshape(-1, 3) for t in truths],
        written,
    )


def test_roll_refraction_tide_and_a_jump_are_taken_out(done):
    result, _, recorded, truths, written = done
    assert error(written, truths) < error(recorded, truths) / 10
    assert error(written, truths, [2]) < error(recorded, truths, [2]) / 5
    assert result.biases[0].name == "roll" and result.biases[0].value == pytest.approx(0.4, abs=0.02)
    (jump,) = (bias for bias in result.biases if bias.name == "jumps" and bias.status == "applied")
    assert jump.line == "line1.csv, ping 106" and jump.value == pytest.approx(25, abs=1.5)
    assert any("jumps by" in warning for warning in result.warnings)


def test_the_two_tables_are_what_was_applied(done):
    _, out, recorded, _, written = done
    moved = by_the_tables(out, "line1.csv", recorded[1], np.arange(len(recorded[1])) // SONAR.beams)
    np.testing.assert_allclose(moved, written[1], 0, 3e-3)
    assert pd.read_csv(out / "swath.csv").version.eq(1).all()


def test_the_cross_line_check_sees_the_roll_go(done):
    rows = {row.angle: row for row in done[0].agreement if row.passes == "crossing"}
    assert (
        rows[-55].before.bias - rows[55].before.bias > 1 > 5 * abs(rows[-55].after.bias - rows[55].after.bias)
    )
    assert rows[None].before.order not in ("Exclusive", "Special") and rows[None].after.order == "Exclusive"


def tied(folder, plan, faults, relief=12, z_sign=1):
    """A track, and the ties that the simulator's own truth gives."""
    recorded, truths = (
        [line * (1, 1, z_sign) for line in lines] for lines in simulated(plan, relief, faults)
    )
    track, rng, rows = track_of(save(folder, recorded, ping_times(plan, SONAR))), np.random.default_rng(0), []
    seen = [~np.isnan(line[..., 0]) for line in truths]
    pings = [
        a + np.load(line.pings_path)[s.ravel()]
        for a, line, s in zip(track.starts, track.lines, seen, strict=False)
    ]
    points = [line[s] for line, s in zip(truths, seen, strict=True)]
    errors = [line[s] - true for line, s, true in zip(recorded, seen, points, strict=True)]
    for a, b in combinations(range(len(points)), 2):
        own = np.arange(0, len(points[a]), 71)
        distances, other = cKDTree(points[b][:, :2]).query(points[a][own, :2])
        for i, j in zip(own[distances < 3], other[distances < 3], strict=True):
            offset = errors[b][j] - errors[a][i] + rng.normal(0, (0.1, 0.1, 0.02))
            place, pair = points[a][i] + errors[a][i], 100 * (pings[a][i] // 50) + b
            rows.append(
                (pair, pings[a][i], pings[b][j], place, offset, 0.01 * np.eye(2), (0, 0), 0.02, True, "")
            )
    return track, Ties.from_rows(rows)


def test_a_patch_test_finds_pitch_heading_and_latency_on_steady_navigation(tmp_path):
    solution = solve(*tied(tmp_path, STEADY, Faults(pitch=1.2, heading=-0.8, latency=0.7), 20), validate=True)
    found = {bias.name: bias.value for bias in solution.biases if bias.status == "applied"}
    assert found == pytest.approx({"pitch": 1.2, "heading": -0.8, "latency": 0.7}, abs=0.1)


@pytest.mark.parametrize(
    ("name", "values", "status"),
    [
        ("refraction", (0.1, 0, 0), "applied"),
        ("refraction", (0.022, 0, 0), "none found"),  # Over four deviations, but a fiftieth of the usual.
        ("refraction", (0, 0.1, 0), "none found"),  # A shape with no size.
        ("jumps", (0.3, -0.4), "applied"),
        ("jumps", (0.04, 0), "none found"),
    ],
)
def test_a_trace_is_not_taken_for_a_fault(name, values, status):
    term = Term(name, "line", [], 1.0, "", 0.05)
    assert judge([term], [np.array(values)], [np.full(len(values), 0.005)]) == [status]


def test_pitch_cannot_be_told_from_latency_at_one_depth_and_speed(tmp_path):
    solution = solve(*tied(tmp_path, STEADY, Faults(latency=1.0), relief=0), validate=True)
    remarks = {bias.name: bias.remark for bias in solution.biases if bias.status == "not determined"}
    assert remarks == {"pitch": "it cannot be told from latency", "latency": "it cannot be told from pitch"}
    assert np.abs(solution.misses[:, :2]).mean() < 0.15


def test_roll_keeps_its_sign_when_z_is_depth_and_terms_can_be_turned_off(tmp_path):
    track, ties = tied(tmp_path, STEADY, Faults(roll=-0.3, tide=0.5, tide_period=3000), z_sign=-1)
    solution = solve(track, ties, without=["tide"], validate=True)
    assert solution.biases[0].value == pytest.approx(-0.3, abs=0.01) and not solution.corrections[:, DZ].any()
    solution = solve(track, ties, without=["roll"])
    assert solution.biases[0].status == "turned off" and not solution.corrections[:, ROLL].any()


def test_a_line_that_only_depths_tie_is_levelled_and_keeps_its_position(tmp_path):
    track, ties = tied(tmp_path, SHIP, Faults(roll=0.4), relief=0)
    is_loose = (track.line[ties.source] == 0)[:, None, None]
    solution = solve(track, ties._replace(covariance=np.where(is_loose, 1e6 * np.eye(2), ties.covariance)))
    first, second = (solution.corrections[track.pings_of(line)] for line in range(2))
    assert solution.groups.tolist()[:2] == [-1, 1] and second[:, :DZ].any()
    assert not first[:, [0, 1, YAW]].any() and np.degrees(first[:, ROLL]) == pytest.approx(0.4, abs=0.02)


def test_slopes_do_not_bend_the_roll_whose_sideways_part_the_drift_took_up(tmp_path):
    track, ties = tied(tmp_path, SHIP, Faults(roll=0.4))
    slopes = np.random.default_rng(0).normal(0, 0.5, ties.slope.shape)
    ties = ties._replace(slope=slopes, sigma_z=np.hypot(0.02, 0.1 * np.hypot(*slopes.T)))
    assert np.degrees(solve(track, ties).corrections[:, ROLL]) == pytest.approx(0.4, abs=0.01)
