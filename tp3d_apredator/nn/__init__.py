"""Kernel point convolutions as PyG layers."""

import warnings

with warnings.catch_warnings():  # about PyG's own use of TorchScript, which no user can mend
    warnings.filterwarnings("ignore", "`torch.jit.script`")
    from tp3d_apredator.nn.akpconv import AKPConv, KPConv

__all__ = ["AKPConv", "KPConv"]
