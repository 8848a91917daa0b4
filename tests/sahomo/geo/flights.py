"""A small simulated flight, and how far results are from its truth."""

import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.geo.flight.simulate import Plan

PLAN = Plan(strips=2, each=3, size=(400, 300), focal=300, pitch=0.3)  # the reference's pixels are 0.9 m
CORNERS = geometry.outer_corners(PLAN.size)


def errors(locations, truths):
    """The mean of each frame's corners, in metres."""
    assert all(locations), [x.reason for x in locations]
    pairs = zip(locations, truths, strict=True)
    return np.array([np.hypot(*(x.corners - y.to_map(CORNERS)[:, :2]).T).mean() for x, y in pairs])


def assert_honest(locations, truths, within):
    found = errors(locations, truths)
    ratios = found / [x.error_m for x in locations]
    assert found.max() < within and ratios.max() < 2.5 and np.median(ratios) > 0.15, (found, ratios)


def assert_same(locations, others):
    assert [x.to_dict() for x in locations] == [x.to_dict() for x in others]
