"""The convolutional feature extractor."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kornia_sahomo.config import ExtractorConfig

# Grey-level variation below this is noise, and is not amplified.
_CONTRAST_FLOOR = 0.015


def conv_block(
    config: ExtractorConfig, inputs: int, outputs: int, kernel: int = 3, stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    """Convolution, normalisation and activation."""
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2 * dilation, dilation, bias=False),
        nn.BatchNorm2d(outputs) if config.norm == "batch" else nn.InstanceNorm2d(outputs),
        nn.ReLU(inplace=True) if config.activation == "relu" else nn.GELU(),
    )


class Residual(nn.Module):
    """`body(x) + x`, with an optional projection of x."""

    def __init__(self, body: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.body = body
        self.shortcut = shortcut or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.shortcut(x)


class CSPBlock(nn.Module):
    """Cross-stage partial block: one branch passes through residual blocks, the other around them."""

    def __init__(self, config: ExtractorConfig) -> None:
        super().__init__()
        width, hidden = config.widths[-1], config.csp_width
        blocks = [
            Residual(
                nn.Sequential(
                    conv_block(config, hidden, hidden, config.csp_kernel), conv_block(config, hidden, hidden)
                )
            )
            for _ in range(config.csp_blocks)
        ]
        narrowed = hidden != width
        self.through = nn.Sequential(
            conv_block(config, width, hidden, 1) if narrowed else nn.Identity(), *blocks
        )
        self.around = conv_block(config, width, hidden, 1) if narrowed else nn.Identity()
        self.merge = conv_block(config, 2 * hidden, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(torch.cat([self.through(x), self.around(x)], dim=1))


class Context(nn.Module):
    """Adds what residual blocks make of the map at half its resolution."""

    def __init__(self, config: ExtractorConfig) -> None:
        super().__init__()
        width, hidden = config.widths[-1], config.context_width
        self.layers = nn.Sequential(
            conv_block(config, width, hidden, stride=2),
            *(Residual(conv_block(config, hidden, hidden)) for _ in range(config.context_blocks)),
        )
        self.exit = nn.Conv2d(hidden, width, 1, bias=False)
        nn.init.zeros_(self.exit.weight)  # or its coarser cells would scramble the first steps' features

    def forward(self, x: Tensor) -> Tensor:
        wider = F.interpolate(self.exit(self.layers(x)), scale_factor=2.0)
        return x + wider[..., : x.shape[-2], : x.shape[-1]]


def standardise(image: Tensor) -> Tensor:
    """Subtract each image's mean and divide by its deviation."""
    centred = image - image.mean(dim=(-2, -1), keepdim=True)
    return centred * (centred.square().mean(dim=(-2, -1), keepdim=True) + _CONTRAST_FLOOR**2).rsqrt()


def normalise_contrast(image: Tensor) -> Tensor:
    """Subtract the mean and divide by the deviation of about 20 px around each pixel."""

    def local_mean(x: Tensor) -> Tensor:
        coarse = F.pad(F.avg_pool2d(x, 4), (2, 2, 2, 2), mode="replicate")
        return F.interpolate(F.avg_pool2d(coarse, 5, 1), x.shape[-2:], mode="bilinear")

    detail = image - local_mean(image)
    return detail * (local_mean(detail.square()) + _CONTRAST_FLOOR**2).rsqrt()


class Extractor(nn.Module):
    """Grey images (B, 1, H, W) in [0, 1] to feature maps, finest first.

    Cell (i, j) of a map of stride s is centred on pixel (s i, s j), as equation 9 assumes.
    """

    def __init__(self, config: ExtractorConfig) -> None:
        super().__init__()
        self.config = config
        first = config.widths[0]
        stem = nn.Sequential(
            conv_block(config, 1 + config.brightness, first, config.stem_kernel, config.stem_stride),
            *(Residual(conv_block(config, first, first)) for _ in range(config.stem_blocks)),
        )
        halvings = [
            conv_block(config, inputs, outputs, stride=2) for inputs, outputs in pairwise(config.widths)
        ]
        self.stages = nn.ModuleList([stem, *halvings])
        self.context = Context(config) if config.context_blocks else nn.Identity()
        self.csp = CSPBlock(config)
        self.projection = nn.Conv2d(config.widths[-1], config.out_channels, 1)

    def forward(self, image: Tensor, valid: Tensor | None = None) -> list[Tensor]:
        """`valid` is 0 where a warp left the image; those pixels are treated as padding."""
        x = normalise_contrast(image) if self.config.local_contrast else 2 * image - 1
        if self.config.brightness:
            x = torch.stack([x[:, 0], standardise(image)[:, 0]], dim=-1).permute(0, 3, 1, 2)
        x = x if valid is None else x * valid
        maps = []
        for stage in self.stages:
            x = stage(x).contiguous(memory_format=torch.channels_last)
            maps.append(x)
        return [*maps[:-1], self.projection(self.csp(self.context(x)))]
