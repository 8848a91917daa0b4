"""IHERM's correlation decoders: from a local correlation volume to offsets of the four corners."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from kornia_sahomo.config import SAHomoConfig
from kornia_sahomo.models.extractor import Residual, conv_block
from kornia_sahomo.models.fitting import fit_flow, project
from kornia_sahomo.models.heads import cell_grid


class FlowField(NamedTuple):
    """What each of N template cells says about its own displacement, in pixels."""

    points: Tensor  # (N, 2)
    flow: Tensor  # (B, N, 2)
    information: Tensor  # (B, N, 2, 2) inverse covariance
    logits: Tensor  # (B, N) whether the cell has a match within reach
    reach: int


class FixedSizeDecoder(nn.Module):
    """The paper's decoder, which pools the volume down to 2 x 2 corners."""

    def __init__(self, config: SAHomoConfig, stride: int, image_size: int) -> None:
        super().__init__()
        self.stride = stride
        window, width = (2 * config.refiner_radius + 1) ** 2, config.refiner_width

        def convolution(inputs: int) -> nn.Module:
            return nn.Sequential(nn.Conv2d(inputs, width, 3, padding=1), nn.GroupNorm(8, width), nn.ReLU())

        halvings = (image_size // stride // 3).bit_length() - 1
        self.layers = nn.Sequential(
            Residual(convolution(window), nn.Conv2d(window, width, 1)),
            *(
                nn.Sequential(convolution(width), convolution(width), nn.MaxPool2d(2))
                for _ in range(halvings)
            ),
            nn.Conv2d(width, 2, 1),
            nn.AdaptiveAvgPool2d(2),
        )

    def forward(self, correlation: Tensor, valid: Tensor, corners: Tensor) -> tuple[Tensor, None]:
        row_major = self.layers(correlation * valid).flatten(2).mT.to(corners.dtype)
        return self.stride * row_major[:, [0, 1, 3, 2]], None


class AnySizeDecoder(nn.Module):
    """A decoder for any size: each cell predicts a flow and its precision, and a weighted DLT joins them."""

    SHARPNESS = 10.0  # turns cosine similarities into logits

    def __init__(self, config: SAHomoConfig, stride: int) -> None:
        super().__init__()
        self.stride, self.radius = stride, config.refiner_radius
        self.window, width = (2 * self.radius + 1) ** 2, config.refiner_width
        self.layers = nn.Sequential(
            conv_block(config.extractor, self.window, width, 1),
            *(
                Residual(conv_block(config.extractor, width, width, dilation=dilation))
                for dilation in config.refiner_dilations
            ),
            nn.Conv2d(width, self.window + 6, 1),
        )

    def forward(self, correlation: Tensor, valid: Tensor, corners: Tensor) -> tuple[Tensor, FlowField]:
        decoded = self.layers(correlation).flatten(2).mT.to(corners.dtype)
        votes, nudge, spread, shear, logits = decoded.split([self.window, 2, 2, 1, 1], dim=-1)
        with torch.autocast(corners.device.type, enabled=False):
            shifts = cell_grid((2 * self.radius + 1,) * 2, corners.device).to(corners.dtype) - self.radius
            shares = (votes + self.SHARPNESS * correlation.flatten(2).mT).softmax(dim=-1)
            flow = self.stride * shares @ shifts + nudge
            # A Cholesky factor keeps the information positive definite.
            across, down = (3 * torch.tanh(spread / 3)).exp().unbind(dim=-1)
            mixed = across * shear[..., 0]
            information = torch.stack([across**2, mixed, mixed, shear[..., 0] ** 2 + down**2], dim=-1)
            information = information.unflatten(-1, (2, 2))
            logits = logits[..., 0].masked_fill(valid.flatten(1) == 0, -20.0)
            points = self.stride * cell_grid((valid.shape[-2], valid.shape[-1]), corners.device).to(
                corners.dtype
            )
            trust = logits.detach().sigmoid()
            fit = fit_flow(points, flow, information * trust[..., None, None])
            field = FlowField(points, flow, information, logits, self.stride * self.radius)
            return project(fit, corners) - corners, field
