"""KPConv, and A-KPConv, which turns and stretches the kernel to fit each neighbourhood."""

import math
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import degree, is_torch_sparse_tensor, scatter, to_edge_index

from tp3d_apredator.geometry.neighbours import Neighbours, group_edges, radius_neighbours
from tp3d_apredator.nn.extensions import extension_edges
from tp3d_apredator.nn.frames import Signs, affine_frames
from tp3d_apredator.nn.influence import INFLUENCE_FLOOR, Normalization, influence_matrix
from tp3d_apredator.nn.kernel_points import Layout, kernel_points
from tp3d_apredator.nn.sparse_convolution import sparse_convolution

PAPER_RADIUS, PAPER_SIGMA, PAPER_EPSILON = 4.25, 2.0, 5e-6


class KPConv(MessagePassing):
    """The rigid kernel point convolution: :class:`AKPConv` with every frame the identity."""

    kernel_points: Tensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        radius: float = PAPER_RADIUS,
        *,
        sigma: float | None = None,
        kernel_size: int = 15,
        layout: Layout = "sphere",
        normalization: Normalization = "count",
        add_self_loops: bool = True,
    ) -> None:
        super().__init__(aggr="sum", node_dim=0)
        self.in_channels, self.out_channels, self.radius = in_channels, out_channels, float(radius)
        self.sigma = radius * PAPER_SIGMA / PAPER_RADIUS if sigma is None else float(sigma)
        if not all(
            0 < size < math.inf for size in (in_channels, out_channels, radius, self.sigma, kernel_size)
        ):
            raise ValueError("channels, radius, sigma and kernel_size must be positive")
        if normalization not in get_args(Normalization):
            raise ValueError(f"normalization must be one of {get_args(Normalization)}, not {normalization!r}")
        self.normalization, self.add_self_loops = normalization, add_self_loops
        self.register_buffer("kernel_points", torch.from_numpy(kernel_points(kernel_size, radius, layout)))
        self.weight = torch.nn.Parameter(torch.empty(kernel_size, in_channels, out_channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        bound = self.weight.shape[:2].numel() ** -0.5
        torch.nn.init.uniform_(self.weight, -bound, bound)

    @torch.compiler.disable
    def forward(
        self,
        x: Tensor | tuple[Tensor | None, Tensor | None] | None,
        pos: Tensor | tuple[Tensor, Tensor],
        edge_index: Tensor | None = None,
        batch: Tensor | tuple[Tensor, Tensor] | None = None,
    ) -> Tensor:
        source_pos, target_pos = (pos, pos) if isinstance(pos, Tensor) else pos
        features = x[0] if isinstance(x, tuple | list) else x
        if features is None:
            features = self.weight.new_ones(len(source_pos), 1)
        if features.shape != (len(source_pos), self.in_channels):
            raise ValueError(
                f"x must be ({len(source_pos)}, {self.in_channels}), not {tuple(features.shape)}"
            )
        sources = _positions(source_pos)
        targets = sources if target_pos is source_pos else _positions(target_pos)
        if edge_index is None:
            batches = _batches(batch, sources, targets)
            if (found := extension_edges(source_pos, target_pos, self.radius, batches)) is not None:
                graph = self._group(found, sources, targets)
            else:
                graph = radius_neighbours(
                    sources, targets, self.radius, *(part.cpu().numpy() for part in batches)
                )
        else:
            graph = self._group(edge_index, sources, targets)
        moves_points = torch.is_grad_enabled() and (source_pos.requires_grad or target_pos.requires_grad)
        if self.fuse and not self.explain and not moves_points:
            return self.convolve(features, self.influence(sources, targets, graph))
        if edge_index is None or not self.explain:  # An explainer's mask follows the caller's edges.
            edge_index = torch.from_numpy(graph.edge_index()).to(features.device)
        weights = self._edge_influence(
            source_pos, target_pos, edge_index, self.frames(sources, targets, graph)
        )
        size = (len(sources), len(targets))
        gathered = self.propagate(edge_index, x=(features, None), influence=weights.to(features), size=size)
        return gathered.flatten(1) @ self.weight.flatten(0, 1)

    def frames(self, sources: np.ndarray, targets: np.ndarray, graph: Neighbours) -> np.ndarray | None:
        """The (targets, 3, 3) matrices that place the kernel, or None to leave it rigid."""
        return None

    def influence(
        self, sources: np.ndarray, targets: np.ndarray, graph: Neighbours, pca_graph: Neighbours | None = None
    ) -> Tensor:
        """Equation 9 as a sparse matrix. It depends on geometry alone, so like layers can share it."""
        kernel = self.kernel_points.float().cpu().numpy()
        frames = self.frames(sources, targets, pca_graph or graph)
        matrix = influence_matrix(sources, targets, graph, kernel, frames, self.sigma, self.normalization)
        return matrix.to(self.weight.device)

    def convolve(self, x: Tensor, influence: Tensor) -> Tensor:
        """Equation 8, given the matrix from :meth:`influence`."""
        return self.propagate(influence, x=(x, None), influence=None, size=None)

    def message_and_aggregate(self, adj_t: Tensor, x: tuple[Tensor, None]) -> Tensor:
        return sparse_convolution(adj_t, x[0], self.weight)

    def message(self, x_j: Tensor, influence: Tensor) -> Tensor:
        return influence[:, :, None] * x_j[:, None, :]

    def _edge_influence(
        self, source_pos: Tensor, target_pos: Tensor, edge_index: Tensor, frames: np.ndarray | None
    ) -> Tensor:
        """Equation 9 for every edge and kernel point, differentiable in the offsets."""
        source, target = edge_index
        offsets = (source_pos[source] - target_pos[target]).to(self.weight.dtype)
        kernel = self.kernel_points
        if frames is not None:
            kernel = (kernel @ torch.from_numpy(frames).to(kernel).mT)[target]
        influence = (1 - torch.linalg.vector_norm(offsets[:, None] - kernel, dim=2) / self.sigma).relu()
        if self.normalization == "count":
            return influence / degree(target, len(target_pos))[target, None]
        if self.normalization == "influence":
            return influence / (
                scatter(influence, target, dim_size=len(target_pos))[target] + INFLUENCE_FLOOR
            )
        return influence

    def _group(self, edge_index: Tensor, sources: np.ndarray, targets: np.ndarray) -> Neighbours:
        if is_torch_sparse_tensor(edge_index):  # PyG's sparse adjacencies are transposed.
            edge_index = to_edge_index(edge_index)[0].flip(0)
        if edge_index.dim() != 2 or len(edge_index) != 2 or edge_index.is_floating_point():
            raise ValueError(f"edge_index must be (2, E) integers, not {tuple(edge_index.shape)}")
        edges = np.ascontiguousarray(edge_index.as_subclass(Tensor).cpu().numpy(), np.int64)
        if edges.size and (
            edges.min() < 0 or edges[0].max() >= len(sources) or edges[1].max() >= len(targets)
        ):
            raise IndexError(f"edge_index must lie within {len(sources)} sources and {len(targets)} targets")
        return group_edges(edges[0], edges[1], len(targets), self.add_self_loops and targets is sources)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, radius={self.radius})"


class AKPConv(KPConv):
    r"""The anisotropic kernel point convolution of A-Predator (equations 5-9).

    .. math::
        \mathbf{x}'_i = \frac{1}{|\mathcal{N}(i)|} \sum_{j \in \mathcal{N}(i)} \sum_m
        \max\left(0, 1 - \frac{\|\mathbf{p}_j - \mathbf{p}_i - R_i S_i \mathbf{k}_m\|}{\sigma}\right)
        W_m \mathbf{x}_j

    :math:`R_i` holds the principal axes of the neighbourhood, and :math:`S_i` stretches them by
    :math:`\sqrt{\lambda / (\lambda_2 + \epsilon)}`. Gradients treat both as constants.

    Args:
        in_channels: Width of the source features.
        out_channels: Width of the output.
        radius: Reach of the neighbourhood, in the units of ``pos``. It also scales the kernel.
        sigma: Reach of one kernel point. By default 2 / 4.25 of the radius, as in the paper.
        kernel_size: Number of kernel points.
        layout: Kernel points on a ``"sphere"`` or a ``"disc"``.
        normalization: Divide by the neighbour ``"count"``, by each kernel point's total ``"influence"``,
            or by ``"none"``, which is equation 8 as printed.
        add_self_loops: Make each point its own neighbour once, unless the graph is bipartite.
        signs: Take the axes' signs from the ``"neighbourhood"``, which makes the layer rotation
            invariant, or from the ``"world"``.

    Shapes:
        - **input:** ``x`` (N, in_channels), or None for ones; ``pos`` (N, 3); then ``edge_index`` (2, E)
          or a sparse adjacency, or else ``batch`` (N,) to build a radius graph. ``x``, ``pos`` and
          ``batch`` may be (source, target) tuples.
        - **output:** (targets, out_channels).
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        radius: float = PAPER_RADIUS,
        *,
        signs: Signs = "neighbourhood",
        **options: Any,
    ) -> None:
        super().__init__(in_channels, out_channels, radius, **options)
        if signs not in get_args(Signs):
            raise ValueError(f"signs must be one of {get_args(Signs)}, not {signs!r}")
        self.signs = signs

    def frames(self, sources: np.ndarray, targets: np.ndarray, graph: Neighbours) -> np.ndarray:
        # The paper's epsilon is an area; scaling it makes the layer indifferent to the unit of length.
        epsilon = PAPER_EPSILON * (self.radius / PAPER_RADIUS) ** 2
        return affine_frames(sources, targets, graph, epsilon, self.signs == "world")


def _positions(pos: Tensor) -> np.ndarray:
    if pos.dim() != 2 or pos.shape[1] != 3:
        raise ValueError(f"pos must be (N, 3), not {tuple(pos.shape)}")
    points = pos.detach().cpu().double().contiguous().numpy()
    if not np.isfinite(points).all():
        raise ValueError("pos holds NaN or infinity")
    return points


def _batches(
    batch: Tensor | tuple[Tensor, Tensor] | None, sources: np.ndarray, targets: np.ndarray
) -> list[Tensor]:
    if batch is None:
        return []
    batches = [batch, batch] if isinstance(batch, Tensor) else list(batch)
    if [part.shape for part in batches] != [(len(sources),), (len(targets),)]:
        raise ValueError("batch must hold one index a point; give a (source, target) tuple if pos is one")
    return batches
