"""Kernel point convolutions as PyG layers."""

from tp3d_apredator.nn.akpconv import AKPConv, KPConv

__all__ = ["AKPConv", "KPConv"]
