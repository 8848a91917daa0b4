import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation

from tp3d_apredator.geometry.neighbours import radius_neighbours
from tp3d_apredator.nn.cpu_influence import affine_frames
from tp3d_apredator.nn.kernel_points import kernel_points

SPREADS = st.tuples(*[st.sampled_from([0.0, 1e-3, 0.3, 1.0])] * 3)


def frame_and_covariance(seed, spreads, frames, signs):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(12, 3)) * spreads @ Rotation.from_rotvec(rng.normal(size=3)).as_matrix()
    graph = radius_neighbours(points, points[:1], 100)
    return affine_frames(points, points[:1], graph, 4.25, frames, signs)[0].astype(float), np.cov(
        points.T, bias=True
    )


@given(st.integers(0, 10**6), SPREADS, st.sampled_from(["neighbourhood", "world"]))
def test_a_frame_is_a_proper_square_root_of_the_scaled_covariance(seed, spreads, signs):
    frame, covariance = frame_and_covariance(seed, spreads, "pca", signs)
    expected = covariance / (np.linalg.eigvalsh(covariance)[1] + 5e-6)
    np.testing.assert_allclose(frame @ frame.T, expected, atol=1e-5 * (1 + np.abs(expected).max()))
    assert np.linalg.det(frame) > -1e-6


@given(st.integers(0, 10**6), SPREADS)
def test_a_stretch_lengthens_the_first_axis_and_turns_nothing(seed, spreads):
    frame, covariance = frame_and_covariance(seed, spreads, "stretch", "world")
    variances, axes = np.linalg.eigh(covariance)
    stretch = min(np.sqrt((variances[2] + 5e-6) / (variances[1] + 5e-6)), 3)
    np.testing.assert_allclose(frame @ axes, axes * (1, 1, stretch), atol=1e-6)


def test_kernel_points_are_a_centre_and_an_even_shell():
    points = kernel_points(15, 4.25)
    np.testing.assert_allclose(np.linalg.norm(points, axis=1), [0] + [0.66 * 4.25] * 14, rtol=1e-6)
    assert pdist(points[1:]).min() > 0.85 * 0.66 * 4.25  # The best packing of 14 reaches 0.93.
