"""Frames that are adjusted together, and what the adjustment finds of each."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from kornia_sahomo.geo.camera import Camera, Lens
from kornia_sahomo.geo.earth import Ground
from kornia_sahomo.geo.flight.relief import Relief
from kornia_sahomo.geo.tags import CameraTags

MAP = -1  # stands for the second frame of a tie
SAMPLES = 48  # of the posterior


class Posterior(NamedTuple):
    """Of one frame. Samples are offsets from the estimate."""

    samples: np.ndarray  # (OWN + SHARED, SAMPLES)
    excess: float  # m along each axis: the error that its ties share, which their number does not lessen
    roughness: float  # m by which heights depart from the surface
    drift: float  # how far its middle may be out, as a share of its side
    from_gps: float  # how far it is from its GPS position, likewise; NaN without one


@dataclass
class Block:
    """Frames that share links or a lens. `matches` are keyed by two frames, or by one and `MAP`."""

    ground: Ground
    tags: dict[int, CameraTags]
    lens_of: dict[int, int]  # the first frame that has the same
    rpcs: set[int]
    lenses: dict[int, Lens]
    cameras: dict[int, Camera] = field(default_factory=dict)
    matches: dict[tuple[int, int], np.ndarray] = field(default_factory=dict)
    relief: Relief | None = None
    # What the last adjustment found besides.
    broken: set[tuple[int, int]] = field(default_factory=set)
    posteriors: dict[int, Posterior] = field(default_factory=dict)
    relief_samples: np.ndarray = field(default_factory=lambda: np.zeros((0, SAMPLES)))
    gps_offset: np.ndarray = field(default_factory=lambda: np.zeros(3))  # the GPS's positions less ours
