import laspy
import numpy as np
import pytest
from scipy.spatial import cKDTree

from tests.apredator.seabeds import hills
from tests.apredator.survey.surveys import track_of
from tp3d_apredator import adjust
from tp3d_apredator.survey.frontend.cover import cover_ties
from tp3d_apredator.survey.line import Layer


def strip(north, start, way, rng):
    """Rows of x, y, z, time and class from a conical scanner, in a 400 m tile. A third are in trees."""
    seconds = np.sort(rng.uniform(-6, 6, 60_000))
    spot = way * 60 * seconds + 1j * north + 150 * np.exp(2j * np.pi * 40 * seconds)
    x, y, seconds = (values[abs(spot.real) < 200] for values in (spot.real, spot.imag, seconds))
    is_tree = rng.random(len(x)) < 0.3
    z = 80 + hills(x, y) + rng.normal(0, 0.03, len(x)) + is_tree * (12 + 4 * np.sin(x / 9) * np.sin(y / 7))
    return np.column_stack([x + 5e5, y + 6e6, z, start + seconds, np.where(is_tree, 5, 2)])


def tile(path, strips, sources=(1, 2), has_time=True):
    rows = np.concatenate(strips)
    las = laspy.create(point_format=6 if has_time else 0)
    las.header.offsets, las.header.scales = (5e5, 6e6, 0), [0.001] * 3
    las.x, las.y, las.z = rows[:, :3].T
    las.classification, las.point_source_id = (
        rows[:, 4].astype(int),
        np.repeat(sources, list(map(len, strips))),
    )
    if has_time:
        las.gps_time = rows[:, 3]
    las.write(path)
    return path


STRIPS = [strip(*flight, np.random.default_rng(0)) for flight in ((0, 1000, 1), (140, 1300, -1))]


@pytest.mark.parametrize(("sources", "has_time"), [((0, 0), True), ((7, 3), False)])
def test_a_tile_falls_into_its_strips_by_time_or_by_source(tmp_path, sources, has_time):
    track = track_of([tile(tmp_path / "tile.las", STRIPS, sources, has_time)])
    assert len(track.legs) == 2 and not track.is_swath.any()
    assert {submap.look for submap in track.submaps} == {0, 1}
    assert all(np.ptp(track.centres[leg, 1]) < 20 for leg in track.legs)
    x, y, z, _ = np.concatenate([submap.load(Layer.FULL) for submap in track.submaps]).T
    assert np.abs(z - 80 - hills(x - 5e5, y - 6e6)).max() < 0.2  # No tree is taken for ground.


def test_a_strip_that_drifts_in_time_is_brought_back_to_its_neighbour(tmp_path):
    drifted = STRIPS[1].copy()
    drifted[:, :3] += np.array([5, -4, 0.4]) + np.outer(np.sin(drifted[:, 3] / 4), (3, 2, 0.1))
    result = adjust(tile(tmp_path / "tile.laz", [STRIPS[0], drifted]), tmp_path / "out", workers=1)
    written = laspy.read(tmp_path / "out/tile.laz")
    truth = np.concatenate(STRIPS)
    moves = np.split(written.xyz - truth[:, :3], [len(STRIPS[0])])
    shared = [move[abs(own[:, 1] - 6e6 - 70) < 60] for move, own in zip(moves, STRIPS, strict=True)]
    assert (np.abs(shared[0].mean(axis=0) - shared[1].mean(axis=0)) < (0.2, 0.2, 0.03)).all()
    assert result.agreement[0].after.p95 < result.agreement[0].before.p95 / 3
    np.testing.assert_array_equal(written.classification, truth[:, 4])


def wood(seed, height):
    """First returns, 4 m apart, from crowns about as wide; and the ground between them."""
    trees = np.random.default_rng(0).uniform((0, 0, 0.5), (300, 300, 1), (900, 3))
    places = np.random.default_rng(seed).uniform(0, 300, (6000, 2))
    distances, nearest = cKDTree(trees[:, :2]).query(places)
    z = (distances < 5) * height * (trees[nearest, 2] - distances / 25)
    cloud = np.column_stack([places, z + np.random.default_rng(seed).normal(0, 0.02, len(z)), 0 * z])
    return cloud, cloud[distances >= 5]


def test_sparse_crowns_fix_the_position_and_the_ground_under_them_the_height():
    (own, low), (other, under) = wood(1, 20), (part + np.array([5, -3, 0.2, 0]) for part in wood(2, 20))
    _, _, here, there, covariances, _, sigmas = map(
        np.array, zip(*cover_ties((own, other), (low, under)), strict=True)
    )
    misses = there - here - (5, -3, 0.2)
    assert len(misses) >= 7 and (np.sqrt(np.mean(misses**2, axis=0)) < (0.55, 0.55, 0.01)).all()
    assert 0.2 < np.mean(misses[:, :2] ** 2 / np.diagonal(covariances, axis1=1, axis2=2)) < 3
    assert np.abs(misses[:, 2] / sigmas).max() < 4


def test_a_bare_plain_gives_no_tie_of_cover():
    assert not cover_ties((wood(1, 0)[0], wood(2, 0)[0]), None)
