"""The paper's own way from descriptors to a pose: no bounds, depth test, refinement or refusal."""

from itertools import combinations

import numpy as np

from tp3d_apredator.models.apredator import Description
from tp3d_apredator.pose.matching import Matches, sample_by_score

# The paper keeps 5,000 of 7,000 points, and its inliers lie within 1.5 of its 1 m voxels.
SAMPLED_SHARE, INLIER_VOXELS, EDGE_RATIO, DRAWS = 5 / 7, 1.5, 0.9, 50_000
_MOTIONS_AT_ONCE = 200


def one_way_matches(source: Description, target: Description, rng: np.random.Generator) -> Matches:
    """Sample both clouds by score, and pair each source point with its nearest descriptor."""
    rows = [sample_by_score(cloud, int(SAMPLED_SHARE * len(cloud.points)), rng) for cloud in (source, target)]
    similarity = source.descriptors[rows[0]] @ target.descriptors[rows[1]].T
    nearest = similarity.detach().cpu().numpy().argmax(axis=1)
    return Matches(source.points.cpu().numpy()[rows[0]], target.points.cpu().numpy()[rows[1][nearest]])


def ransac_pose(found: Matches, voxel: float, rng: np.random.Generator) -> np.ndarray | None:
    """RANSAC on four points, for six degrees of freedom."""
    matches, reach = np.stack(found), INLIER_VOXELS * voxel
    draws = rng.integers(matches.shape[1], size=(DRAWS, 4))
    for i, j in combinations(range(4), 2):
        lengths = np.linalg.norm(matches[:, draws[:, i]] - matches[:, draws[:, j]], axis=2)
        draws = draws[lengths.min(axis=0) > EDGE_RATIO * lengths.max(axis=0)]
    motions = _kabsch(*matches[:, draws])
    motions = motions[(_misses(motions, *matches[:, draws]) < reach).all(axis=1)]
    if not len(motions):
        return None
    parts = np.array_split(motions, len(motions) // _MOTIONS_AT_ONCE + 1)
    return motions[np.concatenate([(_misses(part, *matches) < reach).sum(axis=1) for part in parts]).argmax()]


def _kabsch(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The least-squares (draws, 4, 4) motions between (draws, points, 3) sets."""
    starts, ends = sources.mean(axis=1, keepdims=True), targets.mean(axis=1, keepdims=True)
    left, _, right = np.linalg.svd((targets - ends).mT @ (sources - starts))
    left[..., 2] *= np.linalg.det(left @ right)[:, None]
    motions = np.tile(np.eye(4), (len(sources), 1, 1))
    motions[:, :3, :3] = left @ right
    motions[:, :3, 3] = (ends - starts @ motions[:, :3, :3].mT)[:, 0]
    return motions


def _misses(motions: np.ndarray, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    gaps = sources @ motions[:, :3, :3].mT + motions[:, None, :3, 3] - targets
    return np.sqrt(np.einsum("...i,...i", gaps, gaps))
