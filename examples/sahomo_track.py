"""SAHomoMatcher in Kornia's HomographyTracker."""

import torch
from kornia.tracking import HomographyTracker
from skimage import data

from kornia_sahomo import SAHomoMatcher

scene = torch.from_numpy(data.camera())[None, None] / 255
matcher = SAHomoMatcher()
tracker = HomographyTracker(initial_matcher=matcher, fast_matcher=matcher)
tracker.set_target(scene[..., 80:280, 160:360])

for pan in (0, 15, 30):
    frame_from_target, found = tracker(scene[..., pan : pan + 440])
    print(f"target at x = {frame_from_target[0, 2] / frame_from_target[2, 2]:.0f}" if found else "lost")
