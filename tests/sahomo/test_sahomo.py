"""The module and the matcher, in Kornia's hands."""

import copy

import numpy as np
import pytest
import torch
from kornia.color import rgb_to_grayscale
from kornia.contrib import ImageStitcher
from kornia.geometry import transform_points, translate
from kornia.tracking import HomographyTracker

from kornia_sahomo import InputError, SAHomo, SAHomoConfig, SAHomoMatcher, geometry
from kornia_sahomo.data.pages import draw_cells
from kornia_sahomo.training.losses import sahomo_losses
from tests.sahomo.scenes import as_batch, close_up, error_of, photo, small_paper_config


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
    assert error_of(out["homography"][0].detach(), pair) < 0.2
    assert all(module.training for module in model.modules())
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)


def test_autocast_and_a_copied_state_dict_give_the_same_answer():
    pair, copied = close_up("coffee"), SAHomo(SAHomoConfig()).eval()
    copied.load_state_dict(SAHomo().state_dict())
    data = {"image0": as_batch(pair.template), "image1": as_batch(pair.search)}
    with torch.autocast("cpu"):
        out = copied(data)
    assert out["homography"].dtype == torch.float32 and not out["homography"].requires_grad
    assert error_of(out["homography"][0], pair) < 0.2


def test_matches_are_measured_and_not_read_off_the_homography():
    search = photo("astronaut")
    template = search[100:400, 100:400].copy()
    template[:100, :100] = (
        translate(as_batch(search), torch.tensor([[-0.6, 0.0]]))[0, :, 100:200, 100:200].permute(1, 2, 0)
        * 255
    )
    out = SAHomoMatcher()({"image0": as_batch(template), "image1": as_batch(search)})
    shifts = out["keypoints1"] - out["keypoints0"] - 100
    moved, still = out["keypoints0"].amax(dim=1) < 80, out["keypoints0"].amax(dim=1) > 120
    assert shifts[moved, 0].median() == pytest.approx(0.6, abs=0.2)
    assert shifts[still].norm(dim=1).median() < 0.3


@pytest.mark.parametrize("swapped", [False, True])
def test_the_gradient_says_that_a_shifted_image_shifts_the_homography(swapped):
    pair, shift = close_up("astronaut", 2), torch.zeros(1, 2, requires_grad=True)
    images = [as_batch(pair.template), translate(as_batch(pair.search), shift + 0.5)]
    out = SAHomo()(dict(zip(("image0", "image1"), images[:: -1 if swapped else 1], strict=True)))
    homography = out["homography"].inverse() if swapped else out["homography"]
    middle = transform_points(homography, torch.tensor([[[192.0, 192.0]]]))[0, 0]
    assert middle.tolist() == pytest.approx(
        geometry.transform(pair.search_from_template, np.full((1, 2), 192))[0] + 0.5, abs=0.2
    )
    assert torch.autograd.grad(middle[0], shift)[0][0].tolist() == pytest.approx([1, 0], abs=0.3)


@pytest.mark.parametrize(
    "tone", [lambda x: x, lambda x: (9 * x[:, 2:] - 4 * x[:, :1]).cos()], ids=["alike", "unlike"]
)
def test_the_gradient_is_that_of_the_answer(tone):
    pair, model = close_up("astronaut", 2, size=(200, 200)), SAHomo().double()
    template, search = tone(as_batch(pair.template)).double(), as_batch(pair.search).double()

    def corner(image):
        homography = model({"image0": image, "image1": search})["homography"]
        return transform_points(homography, torch.zeros(1, 1, 2).double())[0, 0, 0]

    (gradient,) = torch.autograd.grad(corner(template.requires_grad_()), template)
    step = 0.0005 * gradient.sign()
    with torch.no_grad():
        difference = (corner(template + step) - corner(template - step)) / 2
    assert (gradient * step).sum().item() == pytest.approx(difference.item(), rel=0.1)


def test_the_matcher_keeps_a_black_background():
    scene = as_batch(draw_cells(np.random.default_rng(2))[:300, :300]).sub(0.05).relu()
    scene[..., :100] = scene[..., 200:, :] = 0
    out = SAHomoMatcher()({"image0": scene, "image1": scene.roll((9, 0), (2, 3))})
    assert out["homography"][0, :2, 2].tolist() == pytest.approx([0, 9], abs=0.3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_stages_take_colour_and_their_losses_ignore_autocast(dtype):
    search = as_batch(photo("astronaut")[:256:2, :256:2]).to(dtype)
    stages, truth = (
        SAHomo().to(dtype).stages(search[..., 30:94, 40:104], search),
        geometry.translation(40, 30),
    )
    outside = sahomo_losses(stages, torch.tensor(truth)[None])
    with torch.autocast("cpu"):
        assert sahomo_losses(stages, torch.tensor(truth)[None]) == outside
    assert geometry.corner_distance(stages.homography()[0].detach().numpy(), truth, (64, 64)) < 1


def test_in_training_mode_the_gradient_reaches_iherm_and_skips_gaps_and_refusals():
    pair, model = close_up("coffee"), SAHomo().train()
    templates = as_batch(pair.template, np.zeros_like(pair.template))
    templates[0, :, :60] = torch.nan
    out = model({"image0": templates.requires_grad_(), "image1": as_batch(pair.search, pair.search)})
    out["homography"].sum().backward()
    assert all(p.grad.isfinite().all() and p.grad.any() for p in model.iherm.parameters())
    assert templates.grad.isfinite().all() and templates.grad[0, :, 60:].any()
    assert not templates.grad[0, :, :60].any() and not templates.grad[1].any()


def test_an_untrained_papers_network_can_be_stepped():
    model = SAHomo(small_paper_config())
    model({"image0": torch.rand(1, 1, 64, 80), "image1": torch.rand(1, 3, 99, 99)})[
        "homography"
    ].sum().backward()
    assert all(p.grad.isfinite().all() for p in model.iherm.decoders[-1].parameters())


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


def test_the_tracker_stays_exact_when_the_target_is_partly_out_of_view():
    whole, matcher = rgb_to_grayscale(as_batch(photo("motorcycle"))), SAHomoMatcher()
    tracker = HomographyTracker(matcher, matcher)
    tracker.set_target(whole[..., :520])
    for left in (180, 190):
        homography, found = tracker(whole[..., left : left + 520])
        assert found
        assert geometry.corner_distance(homography.numpy(), geometry.translation(-left, 0), (520, 500)) < 0.3
    assert tracker.inliers_num < 500  # the finish's blocks, which it keeps only for copies of one picture
