"""The precision and the mode that the network runs in."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor, nn

_LOADING = threading.Lock()


@cache
def _has_bfloat16() -> bool:
    # The second test is of what torch is allowed to use.
    return (
        bool(torch.cpu.get_capabilities().get("avx512_bf16"))
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
    )


def fastest_type(weight: Tensor) -> torch.dtype:
    """bfloat16 where the hardware has it, which halves the time; emulated, it is slower than float32."""
    if weight.is_cuda:
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = weight.is_cpu and _has_bfloat16()
    return torch.bfloat16 if native and weight.dtype == torch.float32 else weight.dtype


def fastest_precision(network: nn.Module) -> torch.autocast:
    weight = next(network.parameters())
    dtype, device = fastest_type(weight), weight.device
    half = dtype.itemsize == 2
    return torch.autocast(device.type, dtype if half else torch.bfloat16, enabled=half)


@cache
def _load_solvers(device: torch.device) -> None:
    """torch loads CUDA's at their first use, and fails if two threads make that at once."""
    with _LOADING:
        torch.ones(1, 1, device=device).inverse()


@contextmanager
def evaluation(network: nn.Module) -> Iterator[None]:
    """Evaluation mode with no autocast, also inside a training parent: batch statistics must not move."""
    if (device := next(network.parameters()).device).type == "cuda":
        _load_solvers(device)
    training = [module for module in network.modules() if module.training]
    for module in training:
        module.training = False
    try:
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        for module in training:
            module.training = True


@contextmanager
def inference(network: nn.Module) -> Iterator[None]:
    with torch.no_grad(), evaluation(network), fastest_precision(network):
        yield
