"""Equation 8 from listed influences: gather features at the kernel points, then one matrix product."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import embedding_bag

from tp3d_apredator.nn.linear import linear

_BLOCK_FLOATS = 2**19  # Gathered features are multiplied while still in the cache, and never all stored.


def sparse_convolution(influence: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    """(targets, out) from a CSR ``influence``, ``x`` (sources, in) and ``weight`` (kernel, in, out)."""
    if x.is_cpu and weight.dtype in (torch.float32, torch.float64):
        return _BlockwiseConvolution.apply(influence, x.to(weight.dtype).contiguous(), weight)
    return _gather(influence, x, 0, influence.shape[0], len(weight)) @ weight.flatten(0, 1)


def _gather(influence: Tensor, x: Tensor, first_row: int, last_row: int, kernel_size: int) -> Tensor:
    starts = influence.crow_indices()[first_row : last_row + 1]
    entries = slice(int(starts[0]), int(starts[-1]))
    gathered = embedding_bag(
        influence.col_indices()[entries],
        x,
        starts - entries.start,
        mode="sum",
        per_sample_weights=influence.values()[entries].to(x.dtype),
        include_last_offset=True,
    )
    return gathered.view(-1, kernel_size * x.shape[1])


def _blocks(influence: Tensor, x: Tensor, kernel_size: int) -> Iterator[tuple[slice, Tensor]]:
    targets = influence.shape[0] // kernel_size
    step = max(_BLOCK_FLOATS // (kernel_size * x.shape[1]), 256) * torch.get_num_threads()
    for first in range(0, targets, step):
        last = min(first + step, targets)
        yield slice(first, last), _gather(influence, x, first * kernel_size, last * kernel_size, kernel_size)


class _BlockwiseConvolution(torch.autograd.Function):
    """On a CPU, embedding_bag's own backward pass sorts every entry; a plain scatter is far quicker."""

    @staticmethod
    @torch.autocast("cpu", enabled=False)
    def forward(ctx: Any, influence: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(influence, x, weight)
        transposed = weight.flatten(0, 1).T.contiguous()
        out = x.new_empty(influence.shape[0] // len(weight), weight.shape[2])
        for block, gathered in _blocks(influence, x.detach(), len(weight)):
            out[block] = linear(gathered, transposed)
        return out

    @staticmethod
    @once_differentiable
    @torch.autocast("cpu", enabled=False)
    def backward(ctx: Any, out_grad: Tensor) -> tuple[None, Tensor | None, Tensor]:  # type: ignore[override]
        influence, x, weight = ctx.saved_tensors
        flat_weight, out_grad = weight.flatten(0, 1), out_grad.contiguous()
        x_grad = torch.zeros_like(x) if ctx.needs_input_grad[1] else None
        weight_grad = torch.zeros_like(flat_weight)
        for block, gathered in _blocks(influence, x.detach(), len(weight)):
            weight_grad.addmm_(gathered.T, out_grad[block])
            if x_grad is not None:
                gathered_grad = linear(out_grad[block], flat_weight)
                _scatter(
                    influence.crow_indices()[block.start * len(weight) :].numpy(),
                    influence.col_indices().numpy(),
                    influence.values().numpy(),
                    gathered_grad.view(-1, x.shape[1]).numpy(),
                    x_grad.numpy(),
                )
        return None, x_grad, weight_grad.view_as(weight)


@njit(cache=True, fastmath=True)
def _scatter(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, rows: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(rows)):
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            column, value = np.uint64(columns[entry]), values[entry]
            for channel in range(rows.shape[1]):
                out[column, channel] += value * rows[row, channel]
