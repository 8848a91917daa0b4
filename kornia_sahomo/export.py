"""The two networks as ONNX graphs."""

import copy
import os
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from kornia_sahomo.errors import InputError
from kornia_sahomo.io.files import whole_file
from kornia_sahomo.models.fitting import homography_from_offsets, image_corners
from kornia_sahomo.models.network import Network


class Coarse(nn.Module):
    """SDBM, with the outputs that its graph has."""

    inputs, outputs = ("template", "search"), ("keypoints", "matches", "confidence")

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.sdbm = network.sdbm

    def forward(self, template: Tensor, search: Tensor) -> tuple[Tensor, ...]:
        heatmaps = self.sdbm(template, search).heatmaps
        return heatmaps.keypoints, *heatmaps.matches()


class Fine(nn.Module):
    """IHERM, with the outputs that its graph has."""

    inputs, outputs = ("template", "warped", "valid"), ("offsets", "homography")

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, template: Tensor, warped: Tensor, valid: Tensor) -> tuple[Tensor, ...]:
        offsets = self.network.refine(template, warped, valid)[-1].offsets
        return offsets, homography_from_offsets(image_corners(template), offsets)


def _eliminate(matrix: Tensor, right: Tensor) -> Tensor:
    """Gauss-Jordan. The networks solve only positive definite or triangular systems, which need no pivots."""
    size = matrix.shape[-1]
    rows = torch.cat([matrix, right], dim=-1)
    for index, unit in enumerate(torch.eye(size)[..., None]):
        pivot = rows[..., index : index + 1, :] / rows[..., index : index + 1, index : index + 1]
        rows = rows - (rows[..., index : index + 1] - unit) * pivot
    return rows[..., size:]


def _median(values: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, ...]:
    lower = (values.shape[dim] - 1) // 2
    middles = (part.narrow(dim, lower, 1) for part in values.sort(dim))
    return tuple(middle if keepdim else middle.squeeze(dim) for middle in middles)


def _missing_operators() -> dict[Any, Callable[..., Any]]:
    """What ONNX has no operator for, in terms of what it has."""
    aten = torch.ops.aten
    return {
        aten.linalg_solve.default: lambda matrix, right: _eliminate(matrix, right[..., None])[..., 0],
        aten.inverse.default: lambda matrix: _eliminate(matrix, torch.eye(len(matrix))),
        aten.median.dim: _median,
    }


def export_onnx(
    model: Network,
    folder: str | os.PathLike[str],
    template: tuple[int, int] = (128, 128),
    search: tuple[int, int] = (288, 288),
) -> tuple[Path, Path]:
    """Write `sdbm.onnx` and `iherm.onnx` for one grey pair of these (height, width), and return their paths.

    The paper's network has its own size. RANSAC, the search and the finish are not part of the graphs.
    """
    if find_spec("onnxscript") is None:
        raise InputError("export needs the `onnx` extra: run `pip install '.[onnx]'` in the project's folder")
    if not model.iherm.strides:
        raise InputError("this model has no IHERM to export")
    if side := model.config.image_size:
        template = search = side, side
    network = copy.deepcopy(model).to("cpu", torch.float32).eval().requires_grad_(False)
    paths = Path(folder) / "sdbm.onnx", Path(folder) / "iherm.onnx"
    stages: list[Coarse | Fine] = [Coarse(network), Fine(network)]
    for path, stage, sizes in zip(paths, stages, ((template, search), (template,) * 3), strict=True):
        program = torch.export.export(stage.eval(), tuple(torch.ones(1, 1, *size) for size in sizes))
        with whole_file(path) as draft:
            torch.onnx.export(
                program.run_decompositions(_missing_operators()),
                f=draft,
                input_names=stage.inputs,
                output_names=stage.outputs,
                external_data=False,
                verbose=False,
            )
    return paths
