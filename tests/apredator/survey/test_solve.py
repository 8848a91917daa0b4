import numpy as np
import pytest
from scipy import sparse
from scipy.linalg import block_diag
from scipy.special import gamma, kv
from scipy.stats import multivariate_normal

from tests.apredator.survey.surveys import save, simulated, track_of
from tp3d_apredator.geometry.transforms import move, rigid
from tp3d_apredator.survey.backend.matern import SMOOTHNESSES, drift_precision
from tp3d_apredator.survey.backend.pose_graph import SplinePoseGraph
from tp3d_apredator.survey.backend.priors import DriftPrior
from tp3d_apredator.survey.backend.solve import solve
from tp3d_apredator.survey.corrections import COLUMNS, correct, uncorrect
from tp3d_apredator.survey.ties import Ties


def bessel_matern(path, length, smoothness):
    order = smoothness + 0.5
    scaled = np.sqrt(2 * order) * np.abs(path[:, None] - path) / length + 1e-12
    return 2 ** (1 - order) / gamma(order) * scaled**order * kv(order, scaled)


@pytest.mark.parametrize("smoothness", SMOOTHNESSES)
def test_the_sparse_prior_is_the_matern_process(smoothness):
    path = np.random.default_rng(0).permutation(np.r_[0:20, 23.5:40])
    root, log_determinant = drift_precision(path, 6.0, smoothness)
    covariance = bessel_matern(path, 6.0, smoothness)
    np.testing.assert_allclose(np.linalg.inv((root.T @ root).toarray()), covariance, atol=0.06)
    assert log_determinant == pytest.approx(-np.linalg.slogdet(covariance)[1], rel=0.01)


def test_the_fit_and_its_evidence_are_those_of_a_dense_gaussian_process(monkeypatch):
    rng = np.random.default_rng(0)
    path, design, offsets = np.arange(7.0), rng.normal(size=(12, 16)), rng.normal(size=(12, 1))
    variances = rng.uniform(0.1, 1, 12)
    errors = variances[:, None, None]
    graph = SplinePoseGraph(
        sparse.csr_array(design), offsets, errors, np.ones(12), lambda *_: path, 7, np.array([3.0])
    )
    fit = graph.fit(DriftPrior(2.0, 3.0, 0.5, 1.0, offset=0.5, slack=0.5, smoothness=1), np.ones(12))
    prior = block_diag(4 * bessel_matern(path, 3.0, 1), bessel_matern(path, 1.0, 1) / 4, 0.25, 9)
    total = design @ prior @ design.T + np.diag(variances + 0.25)
    np.testing.assert_allclose(
        fit.values, prior @ design.T @ np.linalg.solve(total, offsets[:, 0]), atol=1e-6
    )
    density = multivariate_normal(cov=total).logpdf(offsets[:, 0])
    assert fit.evidence == pytest.approx(density + 6 * np.log(2 * np.pi), abs=1e-5)
    monkeypatch.setattr("tp3d_apredator.survey.backend.pose_graph._DRAWS", 20_000)
    posterior = prior - prior @ design.T @ np.linalg.solve(total, design @ prior)
    np.testing.assert_allclose(np.cov(graph.errors(fit)[:, 0]), design @ posterior @ design.T, atol=0.04)


def test_a_correction_turns_about_the_ping_and_then_shifts():
    point, centre = np.array([[500_100.0, 6_500_030, -9]]), np.array([500_000.0, 6_500_000, 0])
    expected = move(point - centre, rigid(0.3, (1, 2, 3))) + centre
    poses, corrections = np.array([[*centre[:2], 0, 1, 0, 0, 3]]), np.array([[1, 2, 3, 0.3, 0, 0, 0, 0, 0]])
    np.testing.assert_allclose(correct(point, poses, corrections), expected, 0, 1e-8)


@pytest.fixture(scope="module")
def tied(tmp_path_factory):
    """A track, the corrections that it needs, and noisy ties that say so. The first line needs none."""
    track, rng = track_of(save(tmp_path_factory.mktemp("tied"), simulated()[1])), np.random.default_rng(0)
    phases = np.arange(len(track.line))[:, None] / 150 + (0, 2, 4, 1)
    needed = np.sin(phases) * (15, 15, 0.5, 0.02) * (track.line > 0)[:, None]
    needed = np.pad(needed, ((0, 0), (0, COLUMNS - 4)))
    centres, rows = track.centres + needed[:, :2], []
    for place in rng.uniform(centres.min(axis=0), centres.max(axis=0), (900, 2)):
        distances = np.hypot(*(centres - place).T)
        nearest = [leg.start + distances[leg].argmin() for leg in track.legs]
        pings = [ping for ping in nearest if distances[ping] < 160][-2:]
        if len(pings) == 2:
            source, target = uncorrect(np.tile([*place, -400], (2, 1)), track.poses[pings], needed[pings])
            offset = target - source + rng.normal(0, (0.1, 0.1, 0.01))
            rows.append((len(rows) // 4, *pings, source, offset, 0.01 * np.eye(2), (0, 0), 0.01, True, ""))
    return track, needed, Ties.from_rows(rows)


def test_a_fixed_line_stays_and_the_rest_come_to_it(tied):
    track, needed, ties = tied
    solution = solve(track, ties, fixed=[0], validate=True)
    assert not solution.corrections[track.line == 0].any()
    assert (
        np.sqrt(np.mean((solution.corrections - needed)[:, :4] ** 2, axis=0)) < (0.4, 0.4, 0.02, 0.002)
    ).all()
    inside, left_out = (np.nanstd(misses[:, :2]) for misses in (solution.misses, solution.held_out))
    assert inside < left_out < 0.15


def test_false_ties_are_found_and_change_nothing(tied):
    track, _, ties = tied
    rng = np.random.default_rng(1)
    false = ties.pair % 10 == 3
    lies = rng.uniform((5, 5, -2), (60, 60, 2), (len(false), 3)) * rng.choice([-1, 1], (len(false), 3))
    lies[3] = 1e6
    solution = solve(track, ties._replace(offset=ties.offset + false[:, None] * lies[ties.pair]), [0])
    np.testing.assert_array_equal(solution.kept, ~false)
    assert np.abs(solution.corrections - solve(track, ties.take(~false), [0]).corrections).max() < 0.2


def test_a_model_learned_on_part_of_the_survey_serves_all_of_it(tied, monkeypatch):
    track, needed, ties = tied
    monkeypatch.setattr("tp3d_apredator.survey.backend.pose_graph._SEARCHED_KNOTS", 30)
    assert np.sqrt(np.mean((solve(track, ties, [0]).corrections - needed)[:, :2] ** 2)) < 0.5


def test_depth_offsets_that_no_drift_foretells_are_left(tied):
    track, _, ties = tied
    pairs = ties.source // 45
    offsets = np.outer(np.random.default_rng(1).normal(0, 0.3, pairs.max() + 1)[pairs], (0, 0, 1))
    ties = ties._replace(pair=pairs, offset=offsets)
    assert solve(track, ties).corrections.any() and not solve(track, ties, validate=True).corrections.any()


def test_ties_that_are_only_noise_move_nothing(tied):
    track, _, ties = tied
    noise = np.random.default_rng(1).normal(0, (0.1, 0.1, 0.01), ties.offset.shape)
    assert not solve(track, ties._replace(offset=noise), validate=True).corrections.any()
    tide = solve(
        track,
        ties._replace(offset=noise + np.outer(track.line[ties.target] == 3, (0, 0, 0.4))),
        [0],
        validate=True,
    )
    np.testing.assert_allclose(
        tide.corrections, np.outer(track.line == 3, -0.4 * np.eye(COLUMNS)[2]), atol=0.02
    )
