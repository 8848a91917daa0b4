import torch
from kornia.geometry import warp_perspective

from kornia_sahomo.models.fitting import (
    fit_flow,
    homography_from_offsets,
    project,
    ransac_homography,
    resample,
)
from kornia_sahomo.models.heads import cell_grid

POINTS = 8.0 * cell_grid((10, 12), torch.device("cpu")).double()
CORNERS = torch.tensor([[0, 0], [88, 0], [88, 72], [0, 72]]).double()
TRUTH = homography_from_offsets(CORNERS, torch.tensor([[[2, -1], [-3, 1], [1, 4], [0, -2]]]).double())
FLOW = project(TRUTH, POINTS) - POINTS
SHARP = 100 * torch.eye(2).double().expand(1, 120, 2, 2)


def corner_gap(homography):
    return (project(homography, CORNERS) - project(TRUTH, CORNERS)).abs().max()


def test_flow_across_edges_alone_fixes_the_homography():
    normals = torch.nn.functional.normalize(torch.randn(1, 120, 2).double(), dim=-1)
    along = normals.flip(-1) * torch.tensor([1, -1])
    information = 100 * normals[..., None] * normals[..., None, :]
    slid = FLOW + torch.randn(1, 120, 1) * along
    assert corner_gap(fit_flow(POINTS, slid, information)) < 0.02


def test_outlying_flows_are_discounted():
    flow = FLOW.clone()
    flow[0, ::9] += 6
    assert corner_gap(fit_flow(POINTS, flow, SHARP)) < 0.05


def test_no_information_means_no_motion():
    torch.testing.assert_close(fit_flow(POINTS, FLOW, 0 * SHARP)[0], torch.eye(3).double())


def test_ransac_is_repeatable_and_takes_too_few_points():
    targets = (POINTS + FLOW)[0].clone()
    targets[::2] = 80 * torch.rand(60, 2)
    homography, inliers = ransac_homography(POINTS, targets, 0.5)
    assert corner_gap(homography[None]) < 0.01
    assert inliers[1::2].all()
    assert torch.equal(homography, ransac_homography(POINTS, targets, 0.5)[0])
    assert not ransac_homography(POINTS[:3], targets[:3], 1.0)[1].any()


def test_resample_agrees_with_kornia():
    image = torch.rand(1, 2, 73, 89).double()
    view, valid = resample(image, TRUTH, (80, 95))
    expected = warp_perspective(image, TRUTH.inverse(), (80, 95), padding_mode="border")
    torch.testing.assert_close(view, expected, atol=1e-4, rtol=0)
    assert valid[0, 0, 30, 30] == 1
    assert valid[0, 0, -1, -1] == 0
