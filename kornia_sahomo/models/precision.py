"""The precision and the mode that the network runs in."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


def fastest_type(network: nn.Module) -> torch.dtype:
    """bfloat16 where the hardware has it, which halves the time; emulated, it is slower than float32."""
    weight = next(network.parameters())
    if weight.is_cuda:
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = weight.is_cpu and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native and weight.dtype == torch.float32 else weight.dtype


def fastest_precision(network: nn.Module) -> torch.autocast:
    dtype, device = fastest_type(network), next(network.parameters()).device
    half = dtype.itemsize == 2
    return torch.autocast(device.type, dtype if half else torch.bfloat16, enabled=half)


@contextmanager
def evaluation(network: nn.Module) -> Iterator[None]:
    """Evaluation mode, also inside a parent module that is training: batch statistics must not move."""
    training = [module for module in network.modules() if module.training]
    for module in training:
        module.training = False
    try:
        with fastest_precision(network):
            yield
    finally:
        for module in training:
            module.training = True


@contextmanager
def inference(network: nn.Module) -> Iterator[None]:
    with torch.no_grad(), evaluation(network):
        yield
