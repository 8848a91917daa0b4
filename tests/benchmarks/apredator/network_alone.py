"""Poses from the network's matches and nothing else: no bounds, depth test, refinement or refusal."""

import numpy as np
import torch

from tp3d_apredator.evaluation.published import INLIER_VOXELS
from tp3d_apredator.pose.consensus import Window, find_consensus
from tp3d_apredator.pose.matching import match


@torch.inference_mode()
def two_point_pose(model, source, target, **_bounds):
    """The matching and the two-point consensus that ``register`` starts with."""
    rng, reach = np.random.default_rng(0), INLIER_VOXELS * model.config.voxel
    found = find_consensus(match(*model(source, target), rng), Window(), reach, np.inf, rng, 1)
    return found[0].target_from_source if found else None
