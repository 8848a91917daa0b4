"""The losses against the paper's equations written as loops."""

from itertools import product
from math import log

import pytest
import torch

from kornia_sahomo.models.heads import Heatmaps, cell_grid
from kornia_sahomo.training.losses import offset_loss, position_loss, refiner_loss, similarity_loss


def focal(p, positive):
    return -0.95 * (1 - p) ** 2 * log(p) if positive else -0.05 * p**2 * log(1 - p)


def giou(first, second, width, height):
    (x0, x1), (y0, y1) = (sorted(pair) for pair in zip(first, second, strict=True))
    shared = max(0, x0 + width - x1) * max(0, y0 + height - y1)
    union, hull = 2 * width * height - shared, (x1 + width - x0) * (y1 + height - y0)
    return shared / union - (hull - union) / hull


@pytest.fixture
def heatmaps():
    cells = cell_grid((5, 6), torch.device("cpu")).expand(1, 3, -1, -1)
    return Heatmaps(torch.zeros(3, 2), cells, torch.randn(1, 3, 30), torch.randn(1, 3, 30, 2), 4)


TRUTH = torch.tensor([[[9.0, 6.5], [0.5, 17.0], [-40.0, 3.0]]])  # the last lies outside


def positives(keypoint):
    x, y = (TRUTH[0, keypoint] / 4).tolist()
    return [cell for cell in range(30) if abs(cell % 6 - x) <= 1 and abs(cell // 6 - y) <= 1]


def test_similarity_loss_is_equation_12():
    assignment = (2 * torch.randn(1, 2, 3, 16)).softmax(dim=-1).view(1, 2, 3, 4, 4)
    shift = torch.tensor([[[1.0, 0, 17], [0, 1, 7], [0, 0, 1]]])  # two cells right, one down
    naive = sum(
        focal(assignment[0, row, column, y, x].item(), (x, y) == (column + 2, row + 1))
        for row, column, y, x in product(range(2), range(3), range(4), range(4))
    )
    assert similarity_loss(assignment.log(), shift, 8).item() == pytest.approx(naive, rel=1e-4)


def test_position_loss_is_equations_14_and_15(heatmaps):
    shares = heatmaps.logits.sigmoid()[0]
    naive = sum(
        focal(shares[k, cell].item(), cell in positives(k)) for k, cell in product(range(3), range(30))
    )
    assert position_loss(heatmaps, TRUTH).item() == pytest.approx(naive / 90, rel=1e-5)


def test_offset_loss_is_equation_16(heatmaps):
    naive = sum(
        (1 - giou(heatmaps.positions()[0, k, cell].tolist(), TRUTH[0, k].tolist(), 6, 5))
        / (3 * len(positives(k)))
        for k in range(3)
        for cell in positives(k)
    )
    assert offset_loss(heatmaps, TRUTH, (6, 5)).item() == pytest.approx(naive, rel=1e-5)


def test_refiner_loss_is_equations_17_and_18():
    steps = [torch.full((1, 4, 2), 2.0), torch.full((1, 4, 2), -0.4)]
    assert refiner_loss(steps, torch.zeros(1, 4, 2)).item() == pytest.approx(2 + 0.4 - 1 / 0.5)
