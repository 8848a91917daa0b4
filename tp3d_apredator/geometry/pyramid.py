"""A pair of clouds at every level of the network, with the graphs within and between levels."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.spatial import cKDTree

from tp3d_apredator.config import APredatorConfig
from tp3d_apredator.geometry.neighbours import Neighbours, keep_nearest, radius_neighbours
from tp3d_apredator.geometry.surface import HEIGHT, LEVERAGE, SLOPE_X, SLOPE_Y, Surface, fit_surface, smooth
from tp3d_apredator.geometry.transforms import move, rigid
from tp3d_apredator.geometry.voxels import voxel_means

INPUT_WIDTHS = {"points": 1, "surface": 7}
_TREND_RADIUS = 3.5  # In cells. Relief finer than this is "detail".
_TYPICAL_SLOPE = 0.15  # Heights are scaled to this, so that cliffs keep their neighbours.


@dataclass(frozen=True)
class Level:
    points: np.ndarray  # The source's, then the target's.
    source_count: int
    within: Neighbours
    from_finer: Neighbours | None
    parent_of_finer: np.ndarray | None

    @property
    def clouds(self) -> list[np.ndarray]:
        return np.split(self.points, [self.source_count])


@dataclass(frozen=True)
class Pyramid:
    points: (
        np.ndarray
    )  # The finest level in the caller's coordinates; ``levels`` may be turned and flattened.
    levels: list[Level]
    slopes: np.ndarray  # (N, vectors, 2) input features that turn with the cloud.
    scalars: np.ndarray
    nearest: list[np.ndarray]  # For each cloud, the nearest points of the coarsest level.

    @property
    def features(self) -> np.ndarray:
        return np.column_stack([self.slopes.reshape(len(self.points), -1), self.scalars]).astype(np.float32)

    def turned(self, yaw: float) -> Self:
        """Show the network the source at another heading. The graphs stay as they are."""
        turn = rigid(yaw)
        levels = []
        for level in self.levels:
            source, target = level.clouds
            levels.append(replace(level, points=np.concatenate([move(source, turn), target])))
        source, target = np.split(self.slopes, [self.levels[0].source_count])
        source = (source.reshape(-1, 2) @ turn[:2, :2].T).reshape(source.shape)
        return replace(self, levels=levels, slopes=np.concatenate([source, target]))


def build_pyramid(source: np.ndarray, target: np.ndarray, config: APredatorConfig) -> Pyramid:
    """Prepare two (N, 3) clouds, in the units of ``config.voxel``."""
    if config.inputs == "surface":
        surfaces = [fit_surface(cloud, config.voxel) for cloud in (source, target)]
        clouds = [surface.nodes() for surface in surfaces]
    else:
        clouds = [voxel_means(cloud, config.voxel)[0] for cloud in (source, target)]
    if not all(len(cloud) for cloud in clouds):
        raise ValueError(f"a cloud is too sparse for voxels of {config.voxel}")
    points = np.concatenate(clouds)
    if config.inputs == "surface":
        slopes, scalars, steepness = _surface_features(surfaces)
        clouds = [cloud * (1, 1, _TYPICAL_SLOPE / steepness) for cloud in clouds]
    else:
        slopes, scalars = np.empty((len(points), 0, 2)), np.ones((len(points), 1))

    levels = [Level(np.concatenate(clouds), len(clouds[0]), _graph(clouds, clouds, 0, config), None, None)]
    for depth in range(1, config.levels):
        finer = clouds
        voxels = [voxel_means(cloud, config.voxel * 2**depth, config.inputs == "surface") for cloud in finer]
        clouds = [means for means, _ in voxels]
        parents = [parent for _, parent in voxels]
        if config.inputs == "points":  # On a grid, a node's own voxel already is the nearest.
            parents = [cKDTree(coarse).query(fine)[1] for coarse, fine in zip(clouds, finer, strict=True)]
        levels.append(
            Level(
                np.concatenate(clouds),
                len(clouds[0]),
                _graph(clouds, clouds, depth, config),
                _graph(finer, clouds, depth - 1, config),
                np.concatenate([parents[0], parents[1] + len(clouds[0])]),
            )
        )
    return Pyramid(
        points, levels, slopes, scalars, [_nearest(c, config.attention_neighbours) for c in clouds]
    )


def _surface_features(surfaces: list[Surface]) -> tuple[np.ndarray, np.ndarray, float]:
    """Slope and detail, scaled alike for both clouds and compressed so that plains count beside canyons."""
    planes = np.concatenate([surface.planes[surface.covered] for surface in surfaces])
    trends = np.concatenate([smooth(surface, _TREND_RADIUS).planes[surface.covered] for surface in surfaces])
    slopes = np.stack([trends, planes - trends], axis=1)[:, :, [SLOPE_X, SLOPE_Y]]
    sizes = np.hypot(slopes[..., 0], slopes[..., 1]) + 1e-9
    typical = np.median(sizes, axis=0)
    bump = (planes - trends)[:, HEIGHT] / (typical[1] * surfaces[0].cell)
    steepness = np.log((sizes[:, 0] + typical[1]) / typical.sum())
    doubt = np.log(planes[:, LEVERAGE] / np.median(planes[:, LEVERAGE]))
    slopes = slopes * (np.arcsinh(sizes / typical) / sizes)[..., None]
    return (
        slopes,
        np.column_stack([np.arcsinh(bump), 2 * steepness, doubt]),
        float(np.sqrt(np.mean(sizes**2) * 2)),
    )


def graph_between(sources: list[np.ndarray], targets: list[np.ndarray], radius: float) -> Neighbours:
    """Every neighbour within ``radius`` in the same one of the two clouds."""
    batches = [np.repeat([0, 1], [len(cloud) for cloud in clouds]) for clouds in (sources, targets)]
    return radius_neighbours(np.concatenate(sources), np.concatenate(targets), radius, batches[0], batches[1])


def _graph(
    sources: list[np.ndarray], targets: list[np.ndarray], depth: int, config: APredatorConfig
) -> Neighbours:
    graph = graph_between(sources, targets, config.radius * 2**depth)
    if config.neighbour_quantile < 1:
        most = int(np.quantile(np.diff(graph.starts), config.neighbour_quantile))
        graph = keep_nearest(graph, np.concatenate(sources), np.concatenate(targets), max(most, 1))
    return graph


def _nearest(points: np.ndarray, count: int) -> np.ndarray:
    """Each point's nearest others; a lone point has only itself."""
    ranks = np.minimum(np.arange(2, count + 2), len(points))
    return cKDTree(points).query(points, ranks.tolist())[1]
