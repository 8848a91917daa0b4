"""Muon for convolutions and hidden layers, AdamW for the rest, as one optimiser."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from kornia_sahomo.models.precision import fastest_type

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Jordan et al., 2024


def orthogonalise(matrices: Tensor) -> Tensor:
    """Push every singular value of (N, rows, columns) matrices towards one."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = (x / (x.norm(dim=(1, 2), keepdim=True) + 1e-20)).to(fastest_type(x))
    a, b, c = _NEWTON_SCHULZ
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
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
                # Parameters of one shape are updated together, or a GPU would idle between small kernels.
                alike = defaultdict(list)
                for parameter in group["params"]:
                    if parameter.grad is not None:
                        alike[parameter.shape].append(parameter)
                for parameters in alike.values():
                    self._update(parameters, group["lr"], group["weight_decay"])
        return loss

    def _update(self, parameters: list[Any], lr: float, weight_decay: float) -> None:
        states, first = [self.state[parameter] for parameter in parameters], parameters[0]
        for parameter, state in zip(parameters, states, strict=True):
            if not state:
                state.update(count=0, mean=torch.zeros_like(parameter), square=torch.zeros_like(parameter))
            state["count"] += 1

        def running(name: str, values: Tensor, rate: float) -> Tensor:
            averages = [state[name] for state in states]
            torch._foreach_lerp_(averages, values.unbind(), rate)
            return torch.stack(averages)

        # One degenerate homography must not end a long run.
        gradients = torch.stack([parameter.grad for parameter in parameters]).nan_to_num_(0, 0, 0)
        means = running("mean", gradients, 0.08)
        if first.ndim > 1 and min(len(first), first[0].numel()) >= 16:
            directions = orthogonalise(gradients.lerp(means, 0.92).flatten(2)).to(first.dtype)
            size = 0.2 * max(directions.shape[1:]) ** 0.5
        else:
            directions = means / (running("square", gradients.square(), 0.01).sqrt() + 1e-12)
            size = (1 - 0.99 ** states[0]["count"]) ** 0.5 / (1 - 0.92 ** states[0]["count"])
        torch._foreach_mul_(parameters, 1 - lr * weight_decay)
        torch._foreach_add_(parameters, directions.reshape(gradients.shape).unbind(), alpha=-lr * size)
