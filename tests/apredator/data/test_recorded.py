import numpy as np
import pytest
from scipy.spatial import cKDTree

from tests.apredator.seabeds import hills, survey, write_dotson
from tp3d_apredator import InputError
from tp3d_apredator.data.pairs import Protocol
from tp3d_apredator.data.recorded import DOTSON_PATCHES, Line, Submaps
from tp3d_apredator.data.seabeds import load_seabeds, protocol_pair
from tp3d_apredator.evaluation.cases import find_cases
from tp3d_apredator.geometry.transforms import move, rigid
from tp3d_apredator.training.recipe import Recipe, training_seabeds

EXACT = Protocol(keep=1.0, points=10**6, jitter=0.0)


def shared(pair):
    gaps = cKDTree(pair.target).query(move(pair.source, pair.target_from_source))[0]
    return np.mean(gaps < 0.6)


@pytest.mark.parametrize("step", [0, 40, 80])
def test_dotson_easts_submaps_overlap_as_their_pings_say(tmp_path, step):
    pair = Submaps.in_split(write_dotson(tmp_path), "train").pair_at(0, step, EXACT, np.random.default_rng(0))
    assert shared(pair) == pytest.approx(1 - step / 100, abs=0.02)
    east, north = (pair.target - pair.target.min(axis=0)).T[:2]
    assert (
        np.corrcoef(pair.target[:, 2], hills(east, north + 0.88 * step))[0, 1] > 0.99
    )  # Heights, not depths.


def test_dotson_easts_splits_and_missions_stay_apart(tmp_path):
    training, held_out = training_seabeds(load_seabeds(write_dotson(tmp_path)), Recipe(procedural_terrains=0))
    assert [seabed.name for seabed in (*training, *held_out)] == ["dotson_train", "dotson_val"]
    cases = [(case.seabed, case.index) for case in find_cases(tmp_path, ["30%"], 100)]
    assert cases == [("dotson_test", first) for first in range(3)]
    (tmp_path / "test" / DOTSON_PATCHES / "6.npz").write_text("damaged")
    with pytest.raises(InputError, match=r"6\.npz"):
        list(find_cases(tmp_path, ["30%"], 100))


@pytest.mark.parametrize("scale", [0.05, 20])
def test_a_line_of_any_size_and_order_gives_submaps_of_dotson_easts_size(tmp_path, scale):
    points = scale * move(survey(count=120_000, size=(400, 160)), rigid(1.0, (3000, 900, 0)))
    np.save(tmp_path / "line.npy", points)
    (line,) = load_seabeds(tmp_path)
    pair = protocol_pair(line, 60, EXACT, np.random.default_rng(0))
    assert np.ptp(pair.target[:, :2], axis=0) == pytest.approx((88, 320), rel=0.1)
    assert shared(pair) == pytest.approx(0.4, abs=0.03)
    training, _ = training_seabeds([line], Recipe(procedural_terrains=2))
    assert [isinstance(seabed, Line) for seabed in training] == [True] * 4 + [False] * 4


def test_lines_that_give_no_pair_are_named(tmp_path):
    np.save(tmp_path / "tiny.npy", survey(count=500))
    with pytest.raises(InputError, match=r"tiny\.npy"):
        load_seabeds(tmp_path)
    np.save(tmp_path / "tiny.npy", survey())
    with pytest.raises(InputError, match="no crossing lines"):
        next(find_cases(tmp_path, ["crossing"], 1))


def test_dotson_easts_zero_beams_are_no_soundings(tmp_path):
    submaps = Submaps.in_split(write_dotson(tmp_path), "train")
    clean = submaps.pair_at(0, 0, EXACT, np.random.default_rng(0))
    with np.load(submaps.paths[0]) as stored:
        arrays = dict(stored)
    arrays["submap"] = np.vstack([arrays["submap"].reshape(-1, 3), np.zeros((5000, 3))])
    np.savez(submaps.paths[0], **arrays)
    np.testing.assert_array_equal(submaps.pair_at(0, 0, EXACT, np.random.default_rng(0)).target, clean.target)
