"""Muon for convolutions and hidden layers, AdamW for the rest, as one optimiser."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Jordan et al., 2024


def orthogonalise(matrix: Tensor) -> Tensor:
    """Push every singular value towards one."""
    tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.mT if tall else matrix
    x = (x / (x.norm() + 1e-20)).bfloat16()
    a, b, c = _NEWTON_SCHULZ
    for _ in range(5):
        gram = x @ x.mT
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if tall else x


class MuonAdamW(torch.optim.Optimizer):
    """`torch.optim.Muon` takes neither convolution kernels nor vectors, and this network is both.

    Muon's steps are scaled to AdamW's usual size, so one learning rate serves both.
    """

    def __init__(self, network: nn.Module, lr: float, weight_decay: float = 0.05) -> None:
        super().__init__(network.parameters(), {"lr": lr, "weight_decay": weight_decay})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                for parameter in group["params"]:
                    if parameter.grad is not None:
                        self._update(parameter, parameter.grad, group["lr"], group["weight_decay"])
        return loss

    def _update(self, parameter: Tensor, gradient: Tensor, lr: float, weight_decay: float) -> None:
        state = self.state[parameter]
        if not state:
            state.update(count=0, mean=torch.zeros_like(parameter), square=torch.zeros_like(parameter))
        state["count"] += 1
        parameter.mul_(1 - lr * weight_decay)
        state["mean"].lerp_(gradient, 0.08)
        if parameter.ndim > 1 and min(len(parameter), parameter[0].numel()) >= 16:
            direction = orthogonalise(gradient.lerp(state["mean"], 0.92).flatten(1))
            parameter.add_(direction.reshape(parameter.shape), alpha=-0.2 * lr * max(direction.shape) ** 0.5)
        else:
            state["square"].lerp_(gradient.square(), 0.01)
            correction = (1 - 0.99 ** state["count"]) ** 0.5 / (1 - 0.92 ** state["count"])
            parameter.addcdiv_(state["mean"], state["square"].sqrt() + 1e-12, value=-lr * correction)
