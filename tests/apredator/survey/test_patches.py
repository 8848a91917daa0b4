import numpy as np

from tests.apredator.seabeds import hills
from tests.apredator.survey.surveys import save, track_of
from tp3d_apredator.survey.frontend.patches import measure_patches

SHIFT = np.array([9.0, -7, 0.3])


def unjoined_ties(folder, seabed):
    """The offsets and the covariances between two passes that no loop closure has joined."""
    x, y = np.meshgrid(np.arange(80) * 2.0, np.linspace(-160, 160, 200), indexing="ij")
    noises = np.random.default_rng(0).normal(0, 0.05, (2, *x.shape))
    lines = [np.dstack([x + 5e5, y + 6e6, seabed(x, y) - 90 + noise]) for noise in noises]
    track = track_of(save(folder, [lines[0], lines[1] + SHIFT]))
    source, target = (track.piece(index, track.no_corrections()) for index in range(2))
    _, _, here, there, covariances, *_ = zip(
        *measure_patches(source, [target], 3, 0.001, False).ties, strict=True
    )
    return np.subtract(there, here), np.array(covariances)


def test_gentle_relief_fixes_the_position_without_a_loop_closure(tmp_path):
    offsets, covariances = unjoined_ties(tmp_path, lambda x, y: 0.04 * hills(x, y))
    weights = np.linalg.inv(covariances)
    shift = np.linalg.solve(weights.sum(axis=0), np.einsum("tij,tj->i", weights, offsets[:, :2]))
    np.testing.assert_allclose(shift, SHIFT[:2], atol=1.5)


def test_dunes_give_only_depths_without_a_loop_closure(tmp_path):
    _, covariances = unjoined_ties(tmp_path, lambda x, y: np.sin(x / 8) + np.sin(y / 9))
    assert np.linalg.eigvalsh(covariances).min() > 100**2
