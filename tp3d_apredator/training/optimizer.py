"""Muon for the weight matrices, Adam for the rest."""

from typing import Any

import torch
from torch import Tensor, nn


class Muon(torch.optim.Optimizer):
    """Momentum, orthogonalised by Newton-Schulz steps (Jordan et al.).

    ``torch.optim.Muon`` refuses a convolution's (kernel, in, out) weights, and works in bfloat16, which is
    many times slower on a CPU without it.
    """

    def __init__(self, parameters: list[nn.Parameter], lr: float, weight_decay: float = 0.02) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            for parameter in group["params"]:
                state = self.state[parameter]
                if not state:
                    state["momentum"] = torch.zeros_like(parameter)
                state["momentum"].lerp_(parameter.grad, 0.1)
                direction = _orthogonalise(parameter.grad.lerp(state["momentum"], 0.9).flatten(0, -2))
                # This scale gives the step the size that Adam's would have.
                size = 0.2 * max(direction.shape) ** 0.5 * group["lr"]
                parameter.mul_(1 - group["lr"] * group["weight_decay"])
                parameter.sub_(direction.reshape(parameter.shape), alpha=size)
        return loss


def _orthogonalise(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalise(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(4):
        gram = matrix @ matrix.T
        matrix = torch.addmm(
            matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445
        )
    return matrix


def make_optimizers(model: nn.Module, lr: float, sgd: bool = False) -> list[torch.optim.Optimizer]:
    if sgd:
        return [torch.optim.SGD(model.parameters(), lr, momentum=0.98)]
    matrices = [parameter for parameter in model.parameters() if parameter.dim() > 1]
    others = [parameter for parameter in model.parameters() if parameter.dim() <= 1]
    return [Muon(matrices, lr), torch.optim.Adam(others, lr, fused=True)]


def clip_gradients(model: nn.Module) -> None:
    nn.utils.clip_grad_norm_(model.parameters(), 10.0, error_if_nonfinite=True)


def update(model: nn.Module, optimizers: list[torch.optim.Optimizer], lr: float) -> None:
    """One step along the clipped gradients, which it clears."""
    clip_gradients(model)
    for optimizer in optimizers:
        optimizer.param_groups[0]["lr"] = lr
        optimizer.step()
        optimizer.zero_grad()
