"""Radius graphs from PyG's compiled extensions, which are optional."""

from collections.abc import Callable
from functools import cache
from importlib import import_module

import torch_geometric
from torch import Tensor

DEVICE_TYPES = {"cuda"}  # Where they are used. On a CPU our own search is the faster.
_FIRST_CAP = 64


@cache
def _radius_search() -> Callable[..., Tensor] | None:
    try:
        return import_module("torch_cluster").radius
    except ImportError, OSError:  # A build for another torch raises the second.
        return torch_geometric.nn.radius if torch_geometric.typing.WITH_RADIUS else None


def extension_edges(sources: Tensor, targets: Tensor, radius: float, batches: list[Tensor]) -> Tensor | None:
    """Every edge within ``radius``, or None where no extension is installed or suits."""
    if sources.device.type not in DEVICE_TYPES or (search := _radius_search()) is None:
        return None
    if not (len(sources) and len(targets)) or any((batch.diff() < 0).any() for batch in batches):
        return None
    # The same slack as our own search has, for a neighbour at exactly the radius.
    arguments = sources.detach().double(), targets.detach().double(), radius * (1 + 5e-8), *batches
    cap = _FIRST_CAP
    while True:  # A cap keeps arbitrary neighbours, which would skew the frames.
        edges = search(*arguments, max_num_neighbors=cap)
        if not edges.numel() or edges[0].bincount().max() < cap:
            return edges.flip(0)
        cap *= 4
