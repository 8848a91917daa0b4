"""KPConv, and A-KPConv, which fits the kernel to the shape of each neighbourhood."""

import math
import warnings
from typing import Any, cast, get_args

import numpy as np
import torch
from torch import Tensor
from torch.nn.parameter import UninitializedParameter, is_lazy
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import Adj

from tp3d_apredator.nn import cpu_influence
from tp3d_apredator.nn.frames import Frames, Signs
from tp3d_apredator.nn.graphs import Graph, as_edges, as_neighbours, given_or_radius_graph, on_host
from tp3d_apredator.nn.influence import Normalization, affine_frames, edge_influences
from tp3d_apredator.nn.kernel_points import SHELL, Layout, kernel_points
from tp3d_apredator.nn.sparse_convolution import sparse_convolution

PAPER_RADIUS, PAPER_SIGMA = 4.25, 2.0
# Equation 9: a CSR matrix whose row ``target * kernel_size + m`` weighs the sources for kernel point m,
# or the edges, their (E, kernel_size) influences and the number of targets.
type Influence = Tensor | tuple[Tensor, Tensor, int]


class KPConv(MessagePassing):
    """The rigid kernel point convolution: :class:`AKPConv` with every frame the identity."""

    kernel_points: Tensor
    frames, signs, layout = "rigid", "world", "sphere"  # For layers pickled without them.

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
        sizes = 1 if in_channels == -1 else in_channels, out_channels, radius, self.sigma, kernel_size
        if not all(0 < size < math.inf for size in sizes):
            raise ValueError("channels, radius, sigma and kernel_size must be positive")
        _check_choice("normalization", normalization, Normalization)
        self.normalization, self.add_self_loops = normalization, add_self_loops
        self.register_buffer("kernel_points", torch.tensor(kernel_points(kernel_size, radius, layout)))
        self.weight: Any = (
            UninitializedParameter()
            if in_channels == -1
            else torch.nn.Parameter(torch.empty(kernel_size, in_channels, out_channels))
        )
        self.frames, self.signs, self.layout = "rigid", "world", layout
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        # After ``to_empty`` nothing else would fill the buffer.
        points = kernel_points(len(self.kernel_points), self.radius, cast(Layout, self.layout))
        self.kernel_points.copy_(torch.tensor(points))
        if not is_lazy(self.weight):
            bound = self.weight.shape[:2].numel() ** -0.5
            torch.nn.init.uniform_(self.weight, -bound, bound)

    def forward(
        self,
        x: Tensor | tuple[Tensor | None, Tensor | None] | None,
        pos: Tensor | tuple[Tensor, Tensor],
        edge_index: Tensor | None = None,
        batch: Tensor | tuple[Tensor, Tensor] | None = None,
    ) -> Tensor:
        if isinstance(pos, Tensor):  # TorchScript narrows types only in statements.
            source_pos, target_pos = pos, pos
        else:
            source_pos, target_pos = pos
        if isinstance(x, (tuple, list)):
            features = x[0]
        elif x is None:
            features = None
        else:
            features = x
        if features is None:
            features = self.kernel_points.new_ones(source_pos.shape[0], 1)
        if not torch.jit.is_scripting():
            self._check_inputs(features, source_pos, target_pos)
            graph = given_or_radius_graph(edge_index, source_pos, target_pos, self.radius, batch)
            return self.convolve(features, self.influence(source_pos, target_pos, graph))
        assert edge_index is not None, "a scripted layer needs edge_index"
        edges, influences = self._edge_influences(source_pos, target_pos, edge_index, None)
        return self._pass_messages(features, edges, influences, target_pos.shape[0])

    def influence(
        self, source_pos: Tensor, target_pos: Tensor, graph: Graph, pca_graph: Graph | None = None
    ) -> Influence:
        """Equation 9. It depends on geometry alone, so like layers can share it."""
        fuses = self._fuses(source_pos, target_pos)
        if fuses and source_pos.is_cpu:
            return self._listed_influences(source_pos, target_pos, graph, pca_graph)
        pca_edges = None if pca_graph is None else as_edges(pca_graph, source_pos.device)
        edges, influences = self._edge_influences(
            source_pos, target_pos, as_edges(graph, source_pos.device), pca_edges
        )
        if fuses and source_pos.is_cuda:  # It spares a float for each edge, kernel point and channel.
            return as_matrix(edges, influences, len(source_pos), len(target_pos))
        return edges, influences, target_pos.shape[0]

    def convolve(self, x: Tensor, influence: Influence) -> Tensor:
        """Equation 8, given :meth:`influence`."""
        if isinstance(influence, Tensor):
            return self.propagate(influence, x=(x, None), influence=None, size=None)
        return self._pass_messages(x, *influence)

    def message_and_aggregate(self, adj_t: Adj, x: tuple[Tensor, Tensor | None]) -> Tensor:
        if torch.jit.is_scripting():  # TorchScript leaves the other branch uncompiled.
            raise NotImplementedError
        else:
            return sparse_convolution(adj_t, x[0], self.weight)

    def message(self, x_j: Tensor, influence: Tensor | None) -> Tensor:
        assert influence is not None
        return influence[:, :, None] * x_j[:, None, :]

    def explain_message(self, inputs: Tensor, dim_size: int | None) -> Tensor:
        given = len(self._edge_mask)  # The layer's own self-loops come last, and have no mask.
        return torch.cat([super().explain_message(inputs[:given], dim_size), inputs[given:]])

    def _pass_messages(self, x: Tensor, edges: Tensor, influences: Tensor, targets: int) -> Tensor:
        # propagate_type: (x: tuple[Tensor, Tensor | None], influence: Tensor | None)
        gathered = self.propagate(
            edges, x=(x, None), influence=influences.to(x.dtype), size=(x.shape[0], targets)
        )
        return gathered.flatten(1) @ self.weight.flatten(0, 1)

    def _fuses(self, source_pos: Tensor, target_pos: Tensor) -> bool:
        """Whether nothing needs to see the single edges: no tracer, explainer or gradient of positions."""
        return self.fuse and not (
            torch.compiler.is_compiling()
            or torch.jit.is_tracing()
            or torch._C._are_functorch_transforms_active()
            or self.explain
            or (torch.is_grad_enabled() and (source_pos.requires_grad or target_pos.requires_grad))
        )

    def _edge_influences(
        self, source_pos: Tensor, target_pos: Tensor, edges: Tensor, pca_edges: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The edges with their self-loops, and their influences, which are differentiable in the offsets."""
        targets, kernel = target_pos.shape[0], self.kernel_points.float()
        edges, offsets, counted = self._offsets(source_pos, target_pos, edges)
        if self.frames != "rigid":
            near, spans, used = edges, offsets, counted
            if pca_edges is not None:
                near, spans, used = self._offsets(source_pos, target_pos, pca_edges)
            frames = affine_frames(
                spans.detach() / self.radius, near[1], used, targets, self.frames, self.signs
            )
            # A matrix product would lose its precision under autocast.
            kernel = (frames[:, None] * kernel[:, None]).sum(3)[edges[1]]
        gaps = (offsets[:, None] - kernel) / self.sigma
        return edges, edge_influences(gaps, edges[1], counted, targets, self.normalization)

    def _offsets(
        self, source_pos: Tensor, target_pos: Tensor, edges: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        counted = torch.ones_like(edges[0], dtype=torch.bool)
        if self.add_self_loops and source_pos is target_pos:
            counted = edges[0] != edges[1]
            loops = torch.arange(source_pos.shape[0], device=edges.device).expand(2, -1)
            edges = torch.cat([edges, loops], dim=1)
            counted = torch.cat([counted, counted.new_ones(source_pos.shape[0])])
        offsets = source_pos[edges[0]] - target_pos[edges[1]]
        offsets = offsets.to(torch.promote_types(offsets.dtype, torch.float32))
        return edges, offsets, counted.to(offsets.dtype)

    def _listed_influences(
        self, source_pos: Tensor, target_pos: Tensor, graph: Graph, pca_graph: Graph | None
    ) -> Tensor:
        sources, targets = on_host(source_pos, target_pos)
        sizes, loops = (len(sources), len(targets)), self.add_self_loops and source_pos is target_pos
        neighbours = as_neighbours(graph, *sizes, loops)
        kernel, frames = self.kernel_points.float().numpy(), np.eye(3, dtype=np.float32)[None]
        if self.frames != "rigid":
            around = neighbours if pca_graph is None else as_neighbours(pca_graph, *sizes, loops)
            frames = cpu_influence.affine_frames(
                sources, targets, around, self.radius, self.frames, self.signs
            )
        listed = cpu_influence.list_influences(
            sources, targets, neighbours, kernel, frames, self.sigma, self.normalization
        )
        with warnings.catch_warnings(action="ignore"):  # That sparse tensors are in beta.
            starts, columns, values = map(torch.from_numpy, listed)
            shape = len(starts) - 1, len(sources)
            return torch.sparse_csr_tensor(starts, columns, values, shape, check_invariants=False)

    def _check_inputs(self, x: Tensor, source_pos: Tensor, target_pos: Tensor) -> None:
        for pos in (source_pos, target_pos):
            if pos.dim() != 2 or pos.shape[1] != 3:
                raise ValueError(f"pos must be (N, 3), not {tuple(pos.shape)}")
        if self.in_channels == -1 and x.dim() == 2:
            self._set_width(x.shape[1])
        if x.shape != (source_pos.shape[0], self.in_channels):
            raise ValueError(f"x must be ({len(source_pos)}, {self.in_channels}), not {tuple(x.shape)}")

    def _set_width(self, in_channels: int) -> None:
        self.in_channels = in_channels
        self.weight.materialize((len(self.kernel_points), in_channels, self.out_channels))
        self.reset_parameters()

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars or is_lazy(self.weight))

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        weight, kernel = state.get(prefix + "weight"), state.get(prefix + "kernel_points")
        if weight is not None and is_lazy(weight) and is_lazy(self.weight):
            state[prefix + "weight"] = self.weight
        elif weight is not None and is_lazy(self.weight):
            self._set_width(weight.shape[1])
        # The stored kernel would load, but not the reach and sigma that belong with it.
        if kernel is not None and len(kernel) > 1 and not kernel.is_meta:
            radius = float(kernel[-1].float().norm()) / SHELL
            if not math.isclose(radius, self.radius, rel_tol=0.01):
                others[-1].append(
                    f"{prefix}kernel_points have a radius of {radius:.3g}, not {self.radius:.3g}"
                )
        super()._load_from_state_dict(state, prefix, *others)

    def __repr__(self) -> str:
        frames = ", frames='stretch'" * (self.frames == "stretch")
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, radius={self.radius}{frames})"


class AKPConv(KPConv):
    r"""The anisotropic kernel point convolution of A-Predator (equations 5-9).

    .. math::
        \mathbf{x}'_i = \frac{1}{|\mathcal{N}(i)|} \sum_{j \in \mathcal{N}(i)} \sum_m
        \max\left(0, 1 - \frac{\|\mathbf{p}_j - \mathbf{p}_i - R_i S_i \mathbf{k}_m\|}{\sigma}\right)
        W_m \mathbf{x}_j

    :math:`R_i` holds the principal axes of the neighbourhood, and :math:`S_i` stretches them by
    :math:`\sqrt{\lambda / (\lambda_2 + \epsilon)}`. Gradients treat both as constants.

    Args:
        in_channels: Width of the source features, or -1 to take it from the first input.
        out_channels: Width of the output.
        radius: Reach of the neighbourhood, in the units of ``pos``. It also scales the kernel.
        frames: ``"pca"`` is the paper's :math:`R_i S_i`. ``"stretch"`` lengthens the kernel along the first
            axis, up to three times, without turning it.
        sigma: Reach of one kernel point. By default 2 / 4.25 of the radius, as in the paper.
        kernel_size: Number of kernel points.
        layout: Kernel points on a ``"sphere"`` or a ``"disc"``.
        normalization: Divide by the neighbour ``"count"``, by each kernel point's total ``"influence"``,
            or by ``"none"``, which is equation 8 as printed.
        add_self_loops: Make each point its own neighbour once, unless the graph is bipartite.
        signs: Take the signs of ``"pca"`` axes from the ``"neighbourhood"``, which makes the layer
            rotation invariant, or from the ``"world"``.

    Shapes:
        - **input:** ``x`` (N, in_channels), or None for ones; ``pos`` (N, 3); then ``edge_index`` (2, E)
          or a sparse adjacency, or else ``batch`` (N,) to build a radius graph. ``x``, ``pos`` and
          ``batch`` may be (source, target) tuples.
        - **output:** (targets, out_channels).
    """

    frames = "pca"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        radius: float = PAPER_RADIUS,
        frames: Frames = "pca",
        *,
        signs: Signs = "neighbourhood",
        **options: Any,
    ) -> None:
        super().__init__(in_channels, out_channels, radius, **options)
        _check_choice("frames", frames, Frames)
        _check_choice("signs", signs, Signs)
        self.frames, self.signs = frames, signs


def as_matrix(edges: Tensor, influences: Tensor, sources: int, targets: int) -> Tensor:
    """The non-zero (E, kernel) ``influences`` as a CSR matrix."""
    size = influences.shape[1]
    edge, m = influences.nonzero().T
    places = torch.stack([edges[1, edge] * size + m, edges[0, edge]])
    with warnings.catch_warnings(action="ignore"):  # That sparse tensors are in beta.
        return torch.sparse_coo_tensor(places, influences[edge, m], (targets * size, sources)).to_sparse_csr()


def _check_choice(name: str, value: str, choices: Any) -> None:
    if value not in get_args(choices):
        raise ValueError(f"{name} must be one of {get_args(choices)}, not {value!r}")
