"""A-Predator: an encoder that starts with A-KPConv, overlap attention, and a decoder."""

import json
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self, cast

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn.functional import leaky_relu_, linear, normalize

from tp3d_apredator.config import APredatorConfig
from tp3d_apredator.errors import InputError
from tp3d_apredator.geometry.neighbours import Neighbours
from tp3d_apredator.geometry.pyramid import INPUT_WIDTHS, Pyramid, build_pyramid, graph_between
from tp3d_apredator.geometry.transforms import rigid
from tp3d_apredator.io.files import whole_file
from tp3d_apredator.models.blocks import LEAK, BottleneckBlock, SimpleBlock, instance_norm
from tp3d_apredator.models.overlap_attention import OverlapAttention
from tp3d_apredator.nn import AKPConv, KPConv

SHIPPED_WEIGHTS = Path(__file__).parents[1] / "weights"
CONFIG_FILE, WEIGHTS_FILE = "config.json", "model.safetensors"


class Description(NamedTuple):
    """What the network says about one cloud, at the points of its finest level."""

    points: Tensor  # (N, 3) float64, in the caller's coordinates.
    descriptors: Tensor  # (N, descriptor_width), of unit length.
    overlap: Tensor  # (N,) chance of lying in the other cloud.
    matchability: Tensor  # (N,) chance that the nearest descriptor is the right one.


class APredator(nn.Module):
    """Describes two clouds, each in the light of the other.

    ``APredator()`` has the shipped weights; ``APredator(config)`` is untrained. The shipped network wants
    the clouds' headings within about 15 degrees, and about 2,000 voxels in each: ``register`` sees to both.
    """

    def __init__(self, config: APredatorConfig | None = None) -> None:
        super().__init__()
        self.config = read_config(SHIPPED_WEIGHTS) if config is None else config
        self.encoder = nn.ModuleList()
        self._graphs: list[tuple[int, bool]] = []  # For each block: the level it reads, and whether it pools.
        # Weights about to be overwritten should not use up the caller's random numbers.
        with torch.random.fork_rng(devices=[], enabled=config is None):
            self._build()
        if config is None:
            self.load_weights(SHIPPED_WEIGHTS)

    def _build(self) -> None:
        config = self.config
        widths = [config.first_width * 2**depth for depth in range(config.levels)]
        width = config.first_width // 2
        self.encoder.append(SimpleBlock(self._next_conv(INPUT_WIDTHS[config.inputs], width, 0, False)))
        for depth, out_width in enumerate(widths):
            for pools in [False] * (2 if depth else 1) + [True] * (depth < config.levels - 1):
                conv = self._next_conv(out_width // 4, out_width // 4, depth, pools)
                self.encoder.append(BottleneckBlock(width, conv, out_width))
                width = out_width
        self.attention = OverlapAttention(width, config.attention_width, config.attention_heads)
        outputs = config.descriptor_width + 2
        steps = [config.attention_width + 2, *config.decoder_widths] + [outputs] * config.linear_head
        self.decoder = nn.ModuleList(
            nn.Linear(coarse + skip, fine, bias=False)
            for coarse, skip, fine in zip(steps[:-1], widths[-2::-1], steps[1:], strict=True)
        )
        self.head = nn.Identity() if config.linear_head else nn.Linear(steps[-1], outputs)

    def _next_conv(self, in_channels: int, out_channels: int, depth: int, pools: bool) -> KPConv:
        config = self.config
        self._graphs.append((depth, pools))
        anisotropic = len(self.encoder) < config.anisotropic_blocks
        return (partial(AKPConv, signs=config.signs) if anisotropic else KPConv)(
            in_channels,
            out_channels,
            config.radius * 2**depth,
            sigma=config.sigma * 2**depth,
            kernel_size=config.kernel_size,
            layout=config.kernel_layout,
            normalization=config.normalization,
        )

    def forward(
        self, source: Tensor | np.ndarray, target: Tensor | np.ndarray
    ) -> tuple[Description, Description]:
        """Describe two (N, 3) clouds, given in the units of ``config.voxel``."""
        source, target = (
            torch.as_tensor(cloud).detach().cpu().double().numpy() for cloud in (source, target)
        )
        return self.describe(build_pyramid(source, target, self.config))

    def describe(self, pyramid: Pyramid) -> tuple[Description, Description]:
        """The forward pass on a prepared pair."""
        x, skips = self._encode(pyramid)
        x = self.attention(x, [torch.from_numpy(nearest).to(x.device) for nearest in pyramid.nearest])
        for step, (layer, level) in enumerate(zip(self.decoder, pyramid.levels[:0:-1], strict=True)):
            # The coarse half of the linear layer runs before the upsampling, on a quarter of the rows.
            of_coarse, of_skip = cast(Tensor, layer.weight).tensor_split([x.shape[1]], dim=1)
            parents = torch.from_numpy(level.parent_of_finer).to(x.device)
            x = linear(x, of_coarse).index_select(0, parents) + linear(skips.pop(), of_skip)
            if step < len(self.config.decoder_widths):
                x = leaky_relu_(instance_norm(x), LEAK)
        descriptors, scores = self.head(x).float().tensor_split([-2], dim=1)
        parts = torch.from_numpy(pyramid.points).to(x.device), normalize(descriptors), *scores.sigmoid().T
        split = pyramid.levels[0].source_count
        return Description(*(part[:split] for part in parts)), Description(*(part[split:] for part in parts))

    def steer(self, description: Description, yaw: float) -> Description:
        """The descriptors that the cloud would have had, were it turned by ``yaw`` radians.

        Not in the paper. One pass then serves every heading (steerers; Bökman et al., 2024).
        """
        steerer, first = np.eye(self.config.descriptor_width), 0
        for turns, pairs in enumerate(self.config.harmonics, 1):
            turn = rigid(-turns * yaw)[:2, :2]
            for _ in range(pairs):
                steerer[first : first + 2, first : first + 2] = turn
                first += 2
        descriptors = description.descriptors
        return description._replace(descriptors=descriptors @ descriptors.new_tensor(steerer))

    def _encode(self, pyramid: Pyramid) -> tuple[Tensor, list[Tensor]]:
        x = torch.from_numpy(pyramid.features).to(self.attention.log_temperature)
        skips = []
        shared_by = None
        for block, (depth, pools) in zip(self.encoder, self._graphs, strict=True):
            level, next_level = pyramid.levels[depth], pyramid.levels[depth + pools]
            graph = cast(Neighbours, next_level.from_finer) if pools else level.within
            if shared_by != (depth, pools, type(block.conv)):
                shared_by = (depth, pools, type(block.conv))
                conv, scale = cast(KPConv, block.conv), self.config.pca_radius
                rescaled = scale != 1 and isinstance(conv, AKPConv)
                pca_graph = (
                    graph_between(level.clouds, next_level.clouds, scale * conv.radius) if rescaled else None
                )
                influence = conv.influence(level.points, next_level.points, graph, pca_graph)
            if pools:
                skips.append(x)
            x = block(x, influence, graph if pools else None)
        return x, skips

    @classmethod
    def from_pretrained(cls, folder_or_hub_id: str | Path) -> Self:
        """Load what :meth:`save_pretrained` wrote, from a folder or the Hugging Face Hub."""
        folder = Path(folder_or_hub_id)
        if not folder.exists() and isinstance(folder_or_hub_id, str):
            from huggingface_hub import snapshot_download

            try:
                folder = Path(snapshot_download(folder_or_hub_id, allow_patterns=[CONFIG_FILE, WEIGHTS_FILE]))
            except (OSError, ValueError) as error:
                raise InputError(
                    f"{folder_or_hub_id} is neither a folder nor a reachable Hub model"
                ) from error
        with torch.random.fork_rng(devices=[]):
            model = cls(read_config(folder))
        model.load_weights(folder)
        return model

    def save_pretrained(self, folder: str | Path) -> None:
        with whole_file(Path(folder, WEIGHTS_FILE)) as path:
            path.write_bytes(save({name: value.contiguous() for name, value in self.state_dict().items()}))
        with whole_file(Path(folder, CONFIG_FILE)) as path:
            path.write_text(json.dumps(self.config.to_dict(), indent=2) + "\n")

    def load_weights(self, folder: Path) -> None:
        try:
            self.load_state_dict(load_file(folder / WEIGHTS_FILE))
        except (OSError, SafetensorError, RuntimeError) as error:
            raise InputError(
                f"{folder / WEIGHTS_FILE} is missing, damaged or made for another config"
            ) from error
        self.eval()


def weights_folder(name: str | Path) -> Path:
    """The word ``shipped`` stands for our weights."""
    return SHIPPED_WEIGHTS if str(name) == "shipped" else Path(name)


def read_config(folder: Path) -> APredatorConfig:
    try:
        stored = dict(json.loads((folder / CONFIG_FILE).read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{folder} holds no readable {CONFIG_FILE}") from error
    return APredatorConfig.from_dict(stored)
