"""``torch.nn.functional.linear``, by the quicker of torch's two CPU libraries."""

import torch
from torch import Tensor

_HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
_HAS_ONEDNN = _HAS_AVX512 and hasattr(torch.ops.mkldnn, "_linear_pointwise")
_MIN_PRODUCTS = 12_000_000  # oneDNN compiles a kernel for each new shape, which small products do not repay.


def linear(x: Tensor, weight: Tensor) -> Tensor:
    """``x @ weight.T``. MKL leaves AVX-512 unused on AMD processors, where oneDNN takes half its time."""
    if (
        _HAS_ONEDNN
        and x.numel() * len(weight) >= _MIN_PRODUCTS
        and x.is_cpu
        and x.dtype == weight.dtype == torch.float32
        and not torch.is_grad_enabled()  # The operator has no backward pass.
    ):
        return torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], "")
    return x @ weight.T
