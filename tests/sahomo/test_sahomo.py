"""The module and the matcher, in Kornia's hands."""

import copy

import numpy as np
import pytest
import torch
from kornia.color import rgb_to_grayscale
from kornia.contrib import ImageStitcher
from kornia.tracking import HomographyTracker

from kornia_sahomo import InputError, SAHomo, SAHomoMatcher
from tests.sahomo.scenes import as_batch, close_up, error_of, photo


def test_a_batch_answers_each_pair_alone():
    pair = close_up("astronaut")
    templates = as_batch(np.zeros_like(pair.template), pair.template)
    out = SAHomo()({"image0": rgb_to_grayscale(templates), "image1": as_batch(pair.search, pair.search)})
    assert out["success"].tolist() == [False, True]
    assert out["corner_error"].isfinite().tolist() == [False, True]
    assert torch.equal(out["homography"][0], torch.eye(3))
    assert error_of(out["homography"][1], pair) < 0.2
    count = len(out["confidence"])
    assert count > 100
    assert out["batch_indexes"].tolist() == [1] * count
    assert out["keypoints0"].shape == out["keypoints1"].shape == (count, 2)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_a_training_parent_of_any_dtype_changes_nothing(dtype):
    pair, model = close_up("coffee"), SAHomo().to(dtype).train()
    before = copy.deepcopy(model.state_dict())
    out = model({"image0": as_batch(pair.template).to(dtype), "image1": as_batch(pair.search).to(dtype)})
    assert error_of(out["homography"][0], pair) < 0.2
    assert all(module.training for module in model.modules())
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)


def test_an_empty_batch_gives_empty_outputs():
    out = SAHomo()({"image0": torch.zeros(0, 1, 64, 64), "image1": torch.zeros(0, 3, 64, 64)})
    assert out["homography"].shape == (0, 3, 3)
    assert out["keypoints0"].shape == (0, 2)


@pytest.mark.parametrize("shape", [(1, 64, 64), (2, 1, 64, 64), (1, 2, 64, 64)])
def test_misshapen_batches_are_bad_input(shape):
    with pytest.raises(InputError, match="must both be"):
        SAHomo()({"image0": torch.zeros(shape), "image1": torch.zeros(1, 1, 64, 64)})


def test_the_stitcher_rebuilds_a_photo_from_two_parts():
    whole = as_batch(photo("motorcycle"))[..., :700]
    panorama = ImageStitcher(SAHomoMatcher())(whole[..., :420], whole[..., 280:])
    assert abs(panorama.shape[-1] - 700) <= 1
    assert (panorama[..., 2:-2, :695] - whole[..., 2:-2, :695]).abs().mean() < 0.005


def test_the_tracker_follows_a_target():
    matcher, pair = SAHomoMatcher(), close_up("astronaut", 2.5)
    tracker = HomographyTracker(matcher, matcher)
    tracker.set_target(rgb_to_grayscale(as_batch(pair.template)))
    for shift in (0, 12):
        homography, found = tracker(rgb_to_grayscale(as_batch(np.roll(pair.search, shift, axis=1))))
        assert found
        assert error_of(homography, pair) == pytest.approx(shift, abs=0.5)
