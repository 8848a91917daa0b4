"""Measured correspondences between two images."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kornia_sahomo.models.fitting import project

_FEWEST = 60  # twice what Kornia's tracker wants
_AGREEING_PIXELS = 1.0


def moved(homography: Tensor, points: Tensor) -> Tensor:
    return project(homography[None], points)[0]


class Matches(NamedTuple):
    """Float64 on the CPU."""

    template: Tensor  # (N, 2) pixels
    search: Tensor
    information: Tensor  # (N, 2, 2) inverse covariance of `search`
    confidence: Tensor  # (N,) in [0, 1]
    pitch: float  # search pixels to one of the view that they were measured in
    weight: float  # under one if neighbours share their errors

    def mapped(self, template_side: np.ndarray | Tensor, search_side: np.ndarray | Tensor) -> Matches:
        """Each side moved by its own homography."""
        first, second = torch.as_tensor(template_side), torch.as_tensor(search_side)
        search = moved(second, self.search)
        return self._carried(second, search)._replace(template=moved(first, self.template), search=search)

    def swapped(self, search_from_template: Tensor) -> Matches:
        carried = self._carried(search_from_template.inverse(), self.template)
        return carried._replace(template=self.search, search=self.template)

    def _carried(self, homography: Tensor, destinations: Tensor) -> Matches:
        """With the uncertainty in the units of where a homography takes `search`."""
        back = homography.inverse()
        divisors = (destinations @ back[2, :2] + back[2, 2])[:, None, None]
        jacobians = (back[:2, :2] - self.search[..., None] * back[2, :2]) / divisors
        pitch = self.pitch * jacobians.detach().mean(dim=0).det().abs().rsqrt().item()
        return self._replace(information=jacobians.mT @ self.information @ jacobians, pitch=pitch)


def agreeing(measured: list[Matches], search_from_template: np.ndarray) -> list[np.ndarray]:
    """The points and confidence of the most precise kinds of match, within a pixel or else the nearest."""
    confident = [
        torch.column_stack([m.template, m.search, m.confidence])[m.confidence > 0.5] for m in measured
    ]
    rows = confident[0] if len(confident[0]) >= _FEWEST else torch.cat(confident)
    gaps = (moved(torch.from_numpy(search_from_template), rows[:, :2]) - rows[:, 2:4]).norm(dim=1).numpy()
    kept = rows.numpy()[gaps <= np.sort(gaps)[:_FEWEST].max(initial=_AGREEING_PIXELS)]
    return [kept[:, :2], kept[:, 2:4], kept[:, 4]]
