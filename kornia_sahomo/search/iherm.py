"""IHERM on the region that two images share."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from kornia_sahomo.models.fitting import homography_from_offsets, image_corners
from kornia_sahomo.models.network import Network
from kornia_sahomo.models.precision import fastest_precision
from kornia_sahomo.search.hypothesis import Hypothesis
from kornia_sahomo.search.matches import Matches, moved
from kornia_sahomo.search.sdbm import square_frames
from kornia_sahomo.search.views import on_host, render

_CELL_WEIGHT = 1 / 36  # each cell's view overlaps this many others


def measure_cells(
    network: Network, hypothesis: Hypothesis, side: float, start: Tensor | None = None
) -> Hypothesis:
    """One pass, with the shared region shown `side` px across. `start` is the homography, with a gradient."""
    square = network.config.image_size
    frame = (square_frames(hypothesis, square) if square else hypothesis.frames(side))[0]
    start = torch.from_numpy(hypothesis.homography) if start is None else start
    search_from_view = start @ torch.from_numpy(frame.image_from_view)
    pixels, valid = render(hypothesis.template, frame)
    valid = valid * hypothesis.search.coverage(*frame.mapped(hypothesis.homography))
    with fastest_precision(network):
        steps = network.refine(
            pixels, hypothesis.search.view(search_from_view, frame.size)[None, None], valid
        )
    corners = on_host(image_corners(pixels))
    offsets = on_host(steps[-1].offsets) if steps else corners.new_zeros(1, 4, 2)
    update = homography_from_offsets(corners, offsets)[0]
    if steps and (field := steps[-1].field) is not None:
        visible = field.logits[0] > -20
        values = (
            field.points,
            field.flow[0],
            field.information[0],
            field.logits[0].sigmoid(),
            steps[-1].before[0],
        )
        points, flow, information, trust = (on_host(x[visible]) for x in values[:4])
        found = moved(on_host(values[4]), points + flow)
        residual = found - moved(update, points)
        misfit = (residual[..., None] * information * residual[:, None]).sum(dim=(1, 2))
        determinant = information[:, 0, 0] * information[:, 1, 1] - information[:, 0, 1] ** 2
        density = determinant.clamp_min(0).sqrt() / (2 * np.pi) * (1 + misfit / 4) ** -3
        sharpness = (
            (1 - trust + trust * density * (2 * field.reach) ** 2 + 1e-2).log().mean().nan_to_num().item()
        )
        cells = Matches(points, found, information * trust[:, None, None], trust, 1.0, _CELL_WEIGHT)
    else:  # the paper's decoder gives four corners, and no confidence
        sharpness, unit = 0.0, torch.eye(2).to(corners).expand(4, 2, 2)
        cells = Matches(corners, corners + offsets[0], unit, corners.new_zeros(4), 1.0, 1.0)
    homography = (search_from_view @ update).detach().numpy() @ np.linalg.inv(frame.image_from_view)
    cells = cells.mapped(frame.image_from_view, search_from_view)
    return replace(hypothesis, homography=homography, cells=cells, cells_side=side, sharpness=sharpness)
