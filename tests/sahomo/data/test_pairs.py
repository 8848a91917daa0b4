import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kornia_sahomo import InputError, geometry
from kornia_sahomo.data.chance import Chance
from kornia_sahomo.data.facades import draw_facades
from kornia_sahomo.data.modalities import camera, degrade, invent_modality
from kornia_sahomo.data.pairs import PairShape, draw_homography, scale_discrepancy
from kornia_sahomo.data.sources import find_sources, split_sources
from kornia_sahomo.evaluation.protocol import GROUPS
from tests.sahomo.scenes import as_batch, photo

SQUARE = (768, 768)


@pytest.mark.parametrize("scale", [0.25, 4.0])
def test_scale_discrepancy_is_equation_19(scale):
    assert scale_discrepancy(np.diag([scale, scale, 1]), SQUARE, SQUARE) == pytest.approx(4)


@given(st.integers(0, 10**6), st.sampled_from(list(GROUPS.values())))
def test_drawn_pairs_keep_to_their_group_and_lie_half_inside(seed, group):
    truth = draw_homography(np.random.default_rng(seed), PairShape(discrepancy=group))
    assert group[0] <= scale_discrepancy(truth, SQUARE, SQUARE) <= group[1]
    covered = cv2.warpPerspective(np.ones(SQUARE, np.uint8), truth, SQUARE).sum()
    assert covered > 0.49 * geometry.area(geometry.transform(truth, geometry.corners(SQUARE)))


@given(st.integers(0, 10**6), st.sampled_from([0.0, 1.0]))
def test_invented_sensors_give_finite_grey_images(seed, contrast):
    rgb = contrast * as_batch(*[photo("astronaut")[::16, ::16]] * 8)
    for sensor in (camera, invent_modality):
        chance = Chance(seed, rgb.device)
        grey = degrade(chance, sensor(chance, rgb))
        assert grey.shape == (8, 1, 32, 32)
        assert grey.abs().max() < 10
        assert not grey[0].equal(grey[1])


def test_drawn_facades_follow_their_seed_and_hide_the_photo():
    first, again, other = (draw_facades(np.random.default_rng(seed), photo("coffee")) for seed in (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    for different in (other, cv2.resize(photo("coffee"), first.shape[:2])):
        assert cv2.absdiff(first, different).mean() > 20


def test_sources_pair_up_and_split_by_place(tmp_path):
    names = [f"{folder}/site{site}_{tile}.PNG" for folder in "ab" for site in range(4) for tile in range(3)]
    for name in [*names, "one.jpg", "two.jpg", "notes.txt", "._one.jpg"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    sources = find_sources(tmp_path)
    assert [source.other is None for source in sources] == [False] * 12 + [True] * 2
    training, validation = split_sources(sources)
    assert sorted(training + validation) == sources
    assert len(validation) == 4
    assert not {source.place for source in training} & {source.place for source in validation}


def test_an_empty_folder_is_bad_input(tmp_path):
    with pytest.raises(InputError, match="no images"):
        find_sources(tmp_path)


def test_a_pair_of_two_sizes_is_bad_input(tmp_path):
    for folder, side in (("a", 32), ("b", 40)):
        (tmp_path / folder).mkdir()
        cv2.imwrite(str(tmp_path / folder / "site.png"), np.zeros((side, side), np.uint8))
    with pytest.raises(InputError, match="differ in size"):
        find_sources(tmp_path)[0].read()
