"""The precision that the network runs in."""

from __future__ import annotations

import torch
from torch import nn


def fastest_precision(network: nn.Module) -> torch.autocast:
    """bfloat16 where the hardware has it, which halves the time; emulated, it is slower than float32."""
    weight = next(network.parameters())
    if weight.is_cuda:
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = weight.is_cpu and torch.cpu._is_avx512_bf16_supported()
    if weight.dtype in (torch.float16, torch.bfloat16):
        return torch.autocast(weight.device.type, weight.dtype)
    return torch.autocast(
        weight.device.type, torch.bfloat16, enabled=native and weight.dtype == torch.float32
    )
