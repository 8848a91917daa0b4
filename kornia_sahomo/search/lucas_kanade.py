"""Lucas-Kanade on small views of many places at once, for images from one kind of sensor.

The networks and the finish ignore local brightness, which is often all that tells one window of a
facade from the next. The mismatch measured here does not.
"""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F

from kornia_sahomo import geometry
from kornia_sahomo.imaging import curvature, eroded, slopes
from kornia_sahomo.models.fitting import flow_jacobian
from kornia_sahomo.models.heads import cell_grid
from kornia_sahomo.search.hypothesis import OUTCLASSED, Hypothesis, distinct
from kornia_sahomo.search.views import Frame, blurred, on_host

_BLUR = 1.2  # px; hides noise, aliasing and small misalignment
_FLOOR = 2e-4
_TONES = 5  # terms of the regression: a cubic and the curvature
_SETTLED = 0.03  # px
# For each growing window: px across it, its steps, and how many places go on, below what mismatch.
_WINDOWS = (20, 5, 6, 0.35), (36, 5, 3, 0.3), (72, 3, 2, 0.2)


def align(
    hypotheses: list[Hypothesis], steps: int, side: int = 72, share: float = 1.0, affine: bool = False
) -> list[Hypothesis]:
    """Move each by up to `steps`, on the middle `share` of the template's sides, and measure its mismatch."""
    template, extent = hypotheses[0].template, np.array(hypotheses[0].template.size)
    size = np.round(extent / template.side * side).clip(16, 4 * side).astype(int)
    placed = geometry.translation(*(1 - share) * extent / 2) @ geometry.scaling(*share * extent / size)
    frame, margin, reach = Frame(placed, tuple(size.tolist())), 8 if steps else 3, size.max() / 2
    wanted = blurred([(template, frame.widened(3))], _BLUR)
    wanted = (wanted - wanted.mean()) / (wanted.std() + 1e-6)
    planes = wanted, *slopes(wanted), eroded(template.coverage(*frame.widened(3)))
    wanted, across, down, shown = (plane[3:-3, 3:-3].flatten() for plane in planes)
    points = ((cell_grid(frame.size[::-1], wanted.device) - wanted.new_tensor(size - 1) / 2) / reach).to(
        wanted
    )
    rows = (flow_jacobian(points, points) * torch.stack([across, down], dim=1)[..., None]).sum(dim=1).T
    fixed = torch.cat([wanted[None], rows[: (6 if affine else 8) if steps else 0]])

    arounds = [(h.search, frame.widened(margin).mapped(h.homography)) for h in hypotheses]
    found, shape = blurred(arounds, _BLUR), (len(hypotheses), *(size[::-1] + 2 * margin).tolist())
    inside = eroded(torch.cat([search.coverage(*around) for search, around in arounds]))
    views = torch.stack([plane.view(shape) for plane in (found, curvature(found), inside)], dim=1)
    deviation, mean = torch.std_mean(views[:, :1], dim=(2, 3), keepdim=True)
    views[:, :1] -= mean
    views[:, :2] /= deviation + 1e-6
    lifted = F.pad(points, (0, 1), value=1.0).T
    to_grid = np.append(2 * reach / (size + 2 * margin), 1)[:, None]

    warps = np.tile(np.eye(3), (len(hypotheses), 1, 1))
    for remaining in reversed(range(steps + 1)):
        mapped = wanted.new_tensor(to_grid * warps) @ lifted
        grid = (mapped[:, :2] / mapped[:, 2:]).mT[:, None].nan_to_num(2.0)
        level, bend, valid = F.grid_sample(views, grid, align_corners=False).unbind(dim=1)
        valid, square = (valid > 0.99) * shown, level * level
        terms = torch.cat(
            [valid, level, square, square * level, bend, fixed.expand(len(valid), -1, -1)], dim=1
        )
        gram = on_host(terms.mul_(valid) @ terms.mT).numpy()
        tones = gram[:, :_TONES, :_TONES] + 1e-3 * np.eye(_TONES)
        left = gram[:, _TONES:, _TONES:] - gram[:, _TONES:, :_TONES] @ np.linalg.solve(
            tones, gram[:, :_TONES, _TONES:]
        )
        if not remaining:
            break
        normal = left[:, 1:, 1:] * (1 + 1e-3 * np.eye(len(fixed) - 1)) + 1e-2 * np.eye(len(fixed) - 1)
        # The inverse compositional update: the template's own slopes serve every place and step.
        change = np.linalg.solve(normal, left[:, 1:, :1])[..., 0].clip(-4, 4) / reach
        if np.abs(change).max() * reach < _SETTLED:
            break
        warps = warps @ (np.eye(3) + np.pad(change, ((0, 0), (0, 10 - len(fixed)))).reshape(-1, 3, 3))

    count = gram[:, 0, 0]
    variance = gram[:, _TONES, _TONES] - gram[:, 0, _TONES] ** 2 / count.clip(1)
    mismatches = np.where(count < 100, 1, (left[:, 0, 0] / variance.clip(1e-3)).clip(0, 1 - _FLOOR) + _FLOOR)
    unit = placed @ geometry.translation(*(size - 1) / 2) @ np.diag([reach, reach, 1])
    return [
        replace(h, homography=h.homography @ moved, mismatch=float(mismatch))
        for h, moved, mismatch in zip(hypotheses, unit @ warps @ np.linalg.inv(unit), mismatches, strict=True)
    ]


def grow(hypotheses: list[Hypothesis], share: float = 0.5) -> list[Hypothesis]:
    """From places that are roughly right in the middle `share` of the template, a few that fit it all."""
    for index, (side, steps, kept, most) in enumerate(_WINDOWS):
        if not hypotheses:
            break
        # A few pixels cannot fix the perspective.
        moved = align(hypotheses, steps, side, min(1, share * 2**index), affine=index == 0)
        moved.sort(key=lambda h: h.mismatch)
        most = min(most, OUTCLASSED ** (3 - index) * moved[0].mismatch)
        hypotheses = distinct((h for h in moved if h.mismatch < most), 0.01, most=kept)
    return hypotheses
