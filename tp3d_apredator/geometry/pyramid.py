"""A pair of clouds at every level of the network, with the graphs within and between levels."""

from copy import copy
from typing import Self

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import Tensor
from torch_geometric.data import HeteroData

from tp3d_apredator.config import APredatorConfig
from tp3d_apredator.errors import TooSparse
from tp3d_apredator.geometry.neighbours import keep_nearest, radius_neighbours
from tp3d_apredator.geometry.surface import HEIGHT, LEVERAGE, SLOPE_X, SLOPE_Y, Surface, fit_surface, smooth
from tp3d_apredator.geometry.transforms import rigid
from tp3d_apredator.geometry.voxels import voxel_means

INPUT_WIDTHS = {"points": 1, "surface": 7}
_TREND_RADIUS = 3.5  # In cells. Relief finer than this is "detail".
RING_POINTS = 8
_TYPICAL_SLOPE = 0.15  # Heights are scaled to this, so that cliffs keep their neighbours.


class Pyramid(HeteroData):
    """A PyG graph, so pyramids collate into a ``Batch``. Level ``i`` is the node type ``str(i)``.

    Each level has ``pos``, the source's and then the target's, which may be turned and flattened, and their
    ``sizes``. The finest also has ``points`` in the caller's coordinates, and the input features: ``slopes``
    (N, vectors, 2), which turn with the cloud, and ``scalars``. The coarsest has each point's ``nearest``,
    counted within its own cloud. Edges are ``near`` within a level and to the next, ``parent`` back from the
    next, and ``ring`` within the finest.
    """

    def level(self, depth: int) -> HeteroData:
        return self[str(depth)]

    def edges(self, from_depth: int, kind: str, to_depth: int) -> Tensor:
        return self[str(from_depth), kind, str(to_depth)].edge_index

    def turned(self, yaw: float) -> Self:
        """Show the network the source of one pair at another heading. The graphs stay as they are."""
        turned, turn = copy(self), torch.from_numpy(rigid(yaw)[:3, :3])
        for level in turned.node_stores:
            source, target = level.pos.split(level.sizes.tolist())
            level.pos = torch.cat([source @ turn.T, target])
        finest = turned.level(0)
        source, target = finest.slopes.split(finest.sizes.tolist())
        finest.slopes = torch.cat([source @ turn[:2, :2].T.float(), target])
        return turned


def build_pyramid(source: np.ndarray, target: np.ndarray, config: APredatorConfig) -> Pyramid:
    """Prepare two (N, 3) clouds, in the units of ``config.voxel``."""
    if config.inputs == "surface":
        surfaces = [fit_surface(cloud, config.voxel) for cloud in (source, target)]
        clouds = [surface.nodes() for surface in surfaces]
    else:
        clouds = [voxel_means(cloud, config.voxel)[0] for cloud in (source, target)]
    if not all(len(cloud) for cloud in clouds):
        raise TooSparse(f"a cloud is too narrow or too sparse for voxels of {config.voxel}")
    points = np.concatenate(clouds)
    if config.inputs == "surface":
        slopes, scalars, steepness = _surface_features(surfaces)
        clouds = [cloud * (1, 1, _TYPICAL_SLOPE / steepness) for cloud in clouds]
    else:
        slopes, scalars = np.empty((len(points), 0, 2)), np.ones((len(points), 1))

    pyramid = Pyramid()
    pyramid["0"].update(
        {
            "points": torch.from_numpy(points),
            "slopes": torch.tensor(slopes).float(),
            "scalars": torch.tensor(scalars).float(),
        }
    )
    if config.ring_radius:
        pyramid["0", "ring", "0"].edge_index = _listed_edges(
            [_ring(cloud, config) for cloud in clouds], clouds
        )
    for depth in range(config.levels):
        name, finer_name, finer = str(depth), str(depth - 1), clouds
        if depth:
            voxels = [
                voxel_means(cloud, config.voxel * 2**depth, config.inputs == "surface") for cloud in finer
            ]
            clouds = [means for means, _ in voxels]
            parents = [parent for _, parent in voxels]
            if config.inputs == "points":  # On a grid, a node's own voxel already is the nearest.
                parents = [cKDTree(coarse).query(fine)[1] for coarse, fine in zip(clouds, finer, strict=True)]
            pyramid[name, "parent", finer_name].edge_index = _listed_edges(
                [p[:, None] for p in parents], clouds
            )
            pyramid[finer_name, "near", name].edge_index = _near_edges(finer, clouds, depth - 1, config)
        pyramid[name].pos = torch.from_numpy(np.concatenate(clouds))
        pyramid[name].sizes = torch.tensor([len(cloud) for cloud in clouds])
        pyramid[name, "near", name].edge_index = _near_edges(clouds, clouds, depth, config)
    nearest = [_nearest(cloud, config.attention_neighbours) for cloud in clouds]
    pyramid[name].nearest = torch.from_numpy(np.concatenate(nearest))
    return pyramid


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


def _near_edges(
    sources: list[np.ndarray], targets: list[np.ndarray], depth: int, config: APredatorConfig
) -> Tensor:
    """Every neighbour within the level's radius, in the same one of the two clouds."""
    batches = [np.repeat([0, 1], [len(cloud) for cloud in clouds]) for clouds in (sources, targets)]
    starts, ends = np.concatenate(sources), np.concatenate(targets)
    graph = radius_neighbours(starts, ends, config.radius * 2**depth, batches[0], batches[1])
    if config.neighbour_quantile < 1:
        most = int(np.quantile(np.diff(graph.starts), config.neighbour_quantile))
        graph = keep_nearest(graph, starts, ends, max(most, 1))
    return torch.from_numpy(graph.edge_index())


def _listed_edges(tables: list[np.ndarray], sources: list[np.ndarray]) -> Tensor:
    """Edges in their targets' order, from each cloud's (targets, k) table of its own ``sources``."""
    table = np.concatenate([tables[0], tables[1] + len(sources[0])])
    return torch.from_numpy(np.stack([table.ravel(), np.arange(len(table)).repeat(table.shape[1])]))


def _ring(points: np.ndarray, config: APredatorConfig) -> np.ndarray:
    """(N, RING_POINTS) points in the columns on a circle around each, or itself where a column is empty."""
    angles = np.linspace(0, 2 * np.pi, RING_POINTS, endpoint=False)
    east, north = np.rint(config.ring_radius * np.stack([np.cos(angles), np.sin(angles)])).astype(int)
    x, y = (np.floor(points[:, axis] / config.voxel).astype(int) for axis in range(2))
    x, y = x - x.min() + config.ring_radius, y - y.min() + config.ring_radius
    width = y.max() + config.ring_radius + 1
    columns, own = x * width + y, np.arange(len(points))
    table = np.full((x.max() + config.ring_radius + 1) * width, -1)
    table[columns] = own
    ring = table[columns[:, None] + (east * width + north)]
    return np.where(ring < 0, own[:, None], ring)


def _nearest(points: np.ndarray, count: int) -> np.ndarray:
    """Each point's nearest others; a lone point has only itself."""
    ranks = np.minimum(np.arange(2, count + 2), len(points))
    return cKDTree(points).query(points, ranks.tolist())[1]
