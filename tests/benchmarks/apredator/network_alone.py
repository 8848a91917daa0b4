"""Poses from the network's matches and nothing else: no bounds, depth test, refinement or refusal."""

from itertools import combinations

import numpy as np
import torch

from tp3d_apredator.pose.consensus import Window, find_consensus
from tp3d_apredator.pose.matching import match, sample_by_score

# The paper keeps 5,000 of 7,000 points, and its inliers lie within 1.5 of its 1 m voxels.
SAMPLED_SHARE, INLIER_VOXELS, EDGE_RATIO, DRAWS = 5 / 7, 1.5, 0.9, 50_000


@torch.inference_mode()
def papers_pose(model, source, target, **_bounds):
    """The paper's pipeline: sample by score, match one way, and RANSAC on four points for six degrees."""
    rng, reach = np.random.default_rng(0), INLIER_VOXELS * model.config.voxel
    clouds = model(source, target)
    rows = [sample_by_score(cloud, int(SAMPLED_SHARE * len(cloud.points)), rng) for cloud in clouds]
    nearest = (clouds[0].descriptors[rows[0]] @ clouds[1].descriptors[rows[1]].T).numpy().argmax(axis=1)
    matches = np.stack([clouds[0].points[rows[0]], clouds[1].points[rows[1][nearest]]])
    draws = rng.integers(matches.shape[1], size=(DRAWS, 4))
    for i, j in combinations(range(4), 2):
        lengths = np.linalg.norm(matches[:, draws[:, i]] - matches[:, draws[:, j]], axis=2)
        draws = draws[lengths.min(axis=0) > EDGE_RATIO * lengths.max(axis=0)]
    motions = _kabsch(*matches[:, draws])
    motions = motions[(_misses(motions, *matches[:, draws]) < reach).all(axis=1)]
    if not len(motions):
        return None
    return motions[(_misses(motions, *matches) < reach).sum(axis=1).argmax()]


@torch.inference_mode()
def two_point_pose(model, source, target, **_bounds):
    """The matching and the two-point consensus that ``register`` starts with."""
    rng, reach = np.random.default_rng(0), INLIER_VOXELS * model.config.voxel
    found = find_consensus(match(*model(source, target), rng), Window(), reach, np.inf, rng, 1)
    return found[0].target_from_source if found else None


def _kabsch(sources, targets):
    """The least-squares (draws, 4, 4) motions between (draws, points, 3) sets."""
    starts, ends = sources.mean(axis=1, keepdims=True), targets.mean(axis=1, keepdims=True)
    left, _, right = np.linalg.svd((targets - ends).mT @ (sources - starts))
    left[..., 2] *= np.linalg.det(left @ right)[:, None]
    motions = np.tile(np.eye(4), (len(sources), 1, 1))
    motions[:, :3, :3] = left @ right
    motions[:, :3, 3] = (ends - starts @ motions[:, :3, :3].mT)[:, 0]
    return motions


def _misses(motions, sources, targets):
    gaps = sources @ motions[:, :3, :3].mT + motions[:, None, :3, 3] - targets
    return np.sqrt(np.einsum("...i,...i", gaps, gaps))
