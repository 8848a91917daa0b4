from types import SimpleNamespace

import numpy as np
import pytest

from kornia_sahomo import geometry
from kornia_sahomo.alignment.candidates import Candidate
from kornia_sahomo.alignment.placement import Placement
from kornia_sahomo.alignment.verdict import doubt_about_match, doubt_about_precision


def candidate(sharpness, confirmed, mismatch):
    return Candidate(None, None, SimpleNamespace(sharpness=sharpness), None, mismatch, confirmed)


@pytest.mark.parametrize(
    ("candidates", "reason"),
    [
        ([(3.5, 0.6, 0.8), (2.5, 0.1, 0.9)], ""),
        ([(6.5, 1.0, 0.0004), (6.8, 1.0, 0.005)], ""),
        ([(2.7, 0.35, 0.5)], "no part"),
        ([(4.3, 0.21, 0.4)], "no part"),
        ([(6.3, 1.0, 0.0017), (5.4, 1.0, 0.0031)], "more than one"),
        ([(6.6, 1.0, 0.02), (5.5, 1.0, 0.03)], "more than one"),
    ],
)
def test_only_a_confirmed_and_clear_leader_is_accepted(candidates, reason):
    doubt = doubt_about_match([candidate(*values) for values in candidates])
    assert reason in doubt and bool(reason) == bool(doubt)


@pytest.mark.parametrize(("shift", "refused"), [(0, True), (350, True), (600, False)])
def test_far_corners_count_unless_the_template_mostly_lies_outside(shift, refused):
    image = SimpleNamespace(size=(768, 768), side=768)
    found = Candidate(image, image, SimpleNamespace(sharpness=7), None, 0.001)
    variants = geometry.translation(shift, 0) @ np.array([np.eye(3), np.diag([1.025, 1, 1])])
    assert bool(doubt_about_precision(found, Placement(variants))) == refused
