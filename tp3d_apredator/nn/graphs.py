"""The forms of graph that the layers take, and their own radius graph."""

import numpy as np
import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import SparseTensor
from torch_geometric.utils import is_torch_sparse_tensor, to_edge_index

from tp3d_apredator.geometry.neighbours import Neighbours, group_edges, radius_neighbours
from tp3d_apredator.nn.extensions import extension_edges

type Graph = Tensor | Neighbours


def given_or_radius_graph(
    given: Tensor | SparseTensor | None,
    source_pos: Tensor,
    target_pos: Tensor,
    radius: float,
    batch: Tensor | tuple[Tensor, Tensor] | None,
) -> Graph:
    if given is None:
        return _radius_graph(source_pos, target_pos, radius, batch)
    if isinstance(given, SparseTensor) or is_torch_sparse_tensor(given):
        return to_edge_index(given)[0].flip(0).long()  # PyG's sparse adjacencies are transposed.
    if given.dim() != 2 or len(given) != 2 or given.is_floating_point():
        raise ValueError(f"edge_index must be (2, E) integers, not {tuple(given.shape)}")
    return (given.as_tensor() if isinstance(given, EdgeIndex) else given).long()


@torch.compiler.disable
def _radius_graph(
    source_pos: Tensor, target_pos: Tensor, radius: float, batch: Tensor | tuple[Tensor, Tensor] | None
) -> Graph:
    batches = [] if batch is None else [batch, batch] if isinstance(batch, Tensor) else list(batch)
    if batches and [part.shape for part in batches] != [(len(source_pos),), (len(target_pos),)]:
        raise ValueError("batch must hold one index a point; give a (source, target) tuple if pos is one")
    if (edges := extension_edges(source_pos, target_pos, radius, batches)) is not None:
        return edges
    sources, targets = on_host(source_pos, target_pos)
    return radius_neighbours(sources, targets, radius, *(part.cpu().numpy() for part in batches))


def on_host(source_pos: Tensor, target_pos: Tensor) -> tuple[np.ndarray, np.ndarray]:
    sources, targets = (pos.detach().cpu().double().contiguous().numpy() for pos in (source_pos, target_pos))
    if not (np.isfinite(sources).all() and np.isfinite(targets).all()):
        raise ValueError("pos holds NaN or infinity")
    return sources, targets


def as_edges(graph: Graph, device: torch.device) -> Tensor:
    return (graph if isinstance(graph, Tensor) else torch.from_numpy(graph.edge_index())).to(device)


def as_neighbours(graph: Graph, sources: int, targets: int, own_loops: bool = False) -> Neighbours:
    if isinstance(graph, Neighbours):
        return graph
    edges = graph.contiguous().numpy()
    if edges.size and (edges.min() < 0 or edges[0].max() >= sources or edges[1].max() >= targets):
        raise IndexError(f"edge_index must lie within {sources} sources and {targets} targets")
    return group_edges(edges[0], edges[1], targets, own_loops)
