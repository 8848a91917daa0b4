"""A-Predator: an encoder that starts with A-KPConv, overlap attention, and a decoder."""

import json
from collections.abc import Callable
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple, Self, cast, overload

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn.functional import leaky_relu_, linear, normalize
from torch_geometric.data import Batch, Data
from torch_geometric.utils import unbatch

from tp3d_apredator.calibration import CALIBRATION_FILE, read_calibration, shipped_calibration
from tp3d_apredator.config import APredatorConfig
from tp3d_apredator.errors import InputError
from tp3d_apredator.geometry.neighbours import radius_neighbours
from tp3d_apredator.geometry.pyramid import INPUT_WIDTHS, Pyramid, build_pyramid
from tp3d_apredator.io.files import whole_file
from tp3d_apredator.models.blocks import (
    LEAK,
    BottleneckBlock,
    Geometry,
    ResidualBlock,
    SimpleBlock,
    instance_norm,
)
from tp3d_apredator.models.overlap_attention import OverlapAttention
from tp3d_apredator.models.ring import RingContext
from tp3d_apredator.nn import AKPConv, KPConv

SHIPPED_WEIGHTS = Path(__file__).parents[1] / "weights"
CONFIG_FILE, WEIGHTS_FILE = "config.json", "model.safetensors"


class Description(NamedTuple):
    """What the network says about one cloud, at the points of its finest level."""

    points: Tensor  # (N, 3) float64, in the caller's coordinates. Always on the CPU.
    descriptors: Tensor  # (N, width), of unit length.
    overlap: Tensor  # (N,) chance of lying in the other cloud.
    matchability: Tensor  # (N,) chance that the nearest descriptor is the right one.


type Described = tuple[Description, Description]  # A source and its target.


class APredator(nn.Module):
    """Describes two clouds, each in the light of the other.

    ``APredator()`` has the shipped weights; ``APredator(config)`` is untrained. The shipped network wants
    the clouds' headings within about 15 degrees, and about 2,000 voxels in each: ``register`` sees to both.
    """

    def __init__(self, config: APredatorConfig | None = None) -> None:
        super().__init__()
        self.config = read_config(SHIPPED_WEIGHTS) if config is None else config
        self.calibration = shipped_calibration()  # For ``register``.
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
        self.refiners = nn.ModuleList(
            ResidualBlock(width, self._conv(KPConv, width // 3, width // 3, config.levels - 2 - step))
            for step, width in enumerate(config.decoder_widths * config.decoder_convolutions)
        )
        self.ring = RingContext(steps[-1]) if config.ring_radius else None

    def _next_conv(self, in_channels: int, out_channels: int, depth: int, pools: bool) -> KPConv:
        self._graphs.append((depth, pools))
        anisotropic = partial(AKPConv, frames=self.config.frames, signs=self.config.signs)
        kind = anisotropic if len(self.encoder) < self.config.anisotropic_blocks else KPConv
        return self._conv(kind, in_channels, out_channels, depth)

    def _conv(self, kind: Callable[..., KPConv], in_channels: int, out_channels: int, depth: int) -> KPConv:
        return kind(
            in_channels,
            out_channels,
            self.config.radius * 2**depth,
            sigma=self.config.sigma * 2**depth,
            kernel_size=self.config.kernel_size,
            layout=self.config.kernel_layout,
            normalization=self.config.normalization,
            add_self_loops=False,  # The pyramid's graphs have them.
        )

    @overload
    def forward(self, source: Tensor | np.ndarray, target: Tensor | np.ndarray) -> Described: ...
    @overload
    def forward(self, source: Data, target: Data) -> tuple[Batch, Batch]: ...
    def forward(self, source: Any, target: Any) -> Any:
        """Describe two (N, 3) clouds, given in the units of ``config.voxel``.

        Two PyG batches with ``pos`` are paired cloud by cloud, and give two batches of the same fields.
        """
        sources, targets = _clouds(source), _clouds(target)
        if len(sources) != len(targets):
            raise ValueError(f"{len(sources)} sources cannot be paired with {len(targets)} targets")
        pyramids = [build_pyramid(*pair, self.config) for pair in zip(sources, targets, strict=True)]
        if not isinstance(source, Data):
            return self.describe(pyramids[0])
        return tuple(
            Batch.from_data_list([Data(**cloud._asdict(), num_nodes=len(cloud.points)) for cloud in side])
            for side in zip(*self.describe_batch(Batch.from_data_list(pyramids)), strict=True)
        )

    def describe(self, pyramid: Pyramid) -> Described:
        """The forward pass on a prepared pair."""
        (described,) = self.describe_batch(pyramid)
        return described

    def describe_batch(self, pyramids: Pyramid) -> list[Described]:
        """One forward pass on a PyG batch of prepared pairs. No pair affects another."""
        finest, coarsest = pyramids.level(0), pyramids.level(self.config.levels - 1)
        x = torch.cat([finest.slopes.flatten(1), finest.scalars], dim=1).to(self.attention.log_temperature)
        skips, shared = [], {}

        def geometry(conv: KPConv, depth: int, pools: bool) -> Geometry:
            if (key := (depth, pools, conv.frames)) not in shared:
                shared[key] = self._geometry(pyramids, conv, depth, pools)
            return shared[key]

        for block, (depth, pools) in zip(self.encoder, self._graphs, strict=True):
            skips += [x] * pools
            x = block(x, geometry(cast(KPConv, block.conv), depth, pools))
        nearest = batched(coarsest.nearest.to(x.device).split(coarsest.sizes.tolist()), 2, strict=True)
        x = torch.cat(list(map(self.attention, x.split(_pair_sizes(coarsest)), nearest, strict=True)))
        for step, layer in enumerate(self.decoder):
            depth = self.config.levels - 2 - step
            # The coarse half of the linear layer runs before the upsampling, on a quarter of the rows.
            of_coarse, of_skip = cast(Tensor, layer.weight).tensor_split([x.shape[1]], dim=1)
            parents = pyramids.edges(depth + 1, "parent", depth)[0].to(x.device)
            x = linear(x, of_coarse).index_select(0, parents) + linear(skips.pop(), of_skip)
            if step < len(self.config.decoder_widths):
                x = leaky_relu_(instance_norm(x, _pair_sizes(pyramids.level(depth))), LEAK)
            if step < len(self.refiners):
                x = self.refiners[step](x, geometry(cast(KPConv, self.refiners[step].conv), depth, False))
        descriptors, scores = self.head(x).float().tensor_split([-2], dim=1)
        descriptors = self.ring(normalize(descriptors), x, pyramids) if self.ring else normalize(descriptors)
        parts = (
            part.split(finest.sizes.tolist()) for part in (finest.points, descriptors, *scores.sigmoid().T)
        )
        return cast(list[Described], list(batched(map(Description, *parts, strict=True), 2, strict=True)))

    def steer(self, description: Description, yaw: float) -> Description:
        """The descriptors that the cloud would have had, were it turned by ``yaw`` radians.

        Not in the paper. One pass then serves every heading (steerers; Bökman et al., 2024).
        """
        config, descriptors = self.config, description.descriptors
        turns = [turns for turns, pairs in enumerate(config.harmonics, 1) for _ in range(pairs)]
        steerer = _turning(-yaw * np.array(turns), config.descriptor_width)
        steered = descriptors.unflatten(1, (-1, config.descriptor_width)) @ descriptors.new_tensor(steerer)
        if self.ring:  # Its directions turn too.
            steered = descriptors.new_tensor(_turning(np.array([0, yaw]), 4)) @ steered
        return description._replace(descriptors=steered.flatten(1))

    def _geometry(self, pyramids: Pyramid, conv: KPConv, depth: int, pools: bool) -> Geometry:
        levels, edges = (
            (pyramids.level(depth), pyramids.level(depth + pools)),
            pyramids.edges(depth, "near", depth + pools),
        )
        positions, pca_graph = [level.pos for level in levels], None
        clouds = (torch.repeat_interleave(level.sizes) for level in levels)
        if self.config.pca_radius != 1 and isinstance(conv, AKPConv):
            sources, targets, *batches = (part.cpu().numpy() for part in (*positions, *clouds))
            pca_graph = radius_neighbours(sources, targets, self.config.pca_radius * conv.radius, *batches)
        if not conv.weight.is_cpu:  # Some devices lack float64, and float32 cannot hold UTM.
            origins = positions[0][levels[0].sizes.cumsum(0) - 1]
            positions = [
                (level.pos - origins.repeat_interleave(level.sizes, dim=0)).float().to(conv.weight.device)
                for level in levels
            ]
        influence = conv.influence(positions[0], positions[1], edges, pca_graph)
        return Geometry(influence, _pair_sizes(levels[0]), _pair_sizes(levels[1]), edges if pools else None)

    @classmethod
    def from_pretrained(cls, folder_or_hub_id: str | Path) -> Self:
        """Load what :meth:`save_pretrained` wrote, from a folder or the Hugging Face Hub."""
        folder = Path(folder_or_hub_id)
        if not folder.exists() and isinstance(folder_or_hub_id, str):
            from huggingface_hub import snapshot_download
            from huggingface_hub.errors import HTTPError

            try:
                files = [CONFIG_FILE, WEIGHTS_FILE, CALIBRATION_FILE]
                folder = Path(snapshot_download(folder_or_hub_id, allow_patterns=files))
            except (OSError, ValueError, HTTPError) as error:
                raise InputError(
                    f"{folder_or_hub_id} is neither a folder nor a reachable Hub model"
                ) from error
        with torch.random.fork_rng(devices=[]):
            model = cls(read_config(folder))
        model.load_weights(folder)
        model.calibration = read_calibration(folder)
        return model

    def save_pretrained(self, folder: str | Path) -> None:
        with whole_file(Path(folder, WEIGHTS_FILE)) as path:
            path.write_bytes(save({name: value.contiguous() for name, value in self.state_dict().items()}))
        with whole_file(Path(folder, CONFIG_FILE)) as path:
            path.write_text(json.dumps(self.config.to_dict(), indent=2) + "\n")
        if self.calibration != shipped_calibration():
            self.calibration.save(Path(folder))

    def load_weights(self, folder: Path) -> None:
        try:
            self.load_state_dict(load_file(folder / WEIGHTS_FILE))
        except (OSError, SafetensorError, RuntimeError) as error:
            raise InputError(
                f"{folder / WEIGHTS_FILE} is missing, damaged or made for another config"
            ) from error
        self.eval()


def _turning(angles: np.ndarray, width: int) -> np.ndarray:
    """The matrix that turns each pair of channels by its angle, and leaves the channels past them still."""
    matrix, first = np.eye(width), 2 * np.arange(len(angles))
    matrix[first, first] = matrix[first + 1, first + 1] = np.cos(angles)
    matrix[first + 1, first], matrix[first, first + 1] = np.sin(angles), -np.sin(angles)
    return matrix


def _clouds(given: Tensor | np.ndarray | Data) -> list[np.ndarray]:
    pos, batch = (given.pos, given.batch) if isinstance(given, Data) else (given, None)
    pos = torch.as_tensor(pos).detach().cpu().double()
    return [cloud.numpy() for cloud in ([pos] if batch is None else unbatch(pos, batch.cpu()))]


def _pair_sizes(level: Any) -> list[int]:
    return level.sizes.view(-1, 2).sum(dim=1).tolist()


def weights_folder(name: str | Path) -> Path:
    """The word ``shipped`` stands for our weights."""
    return SHIPPED_WEIGHTS if str(name) == "shipped" else Path(name)


def read_config(folder: Path) -> APredatorConfig:
    try:
        stored = dict(json.loads((folder / CONFIG_FILE).read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{folder} holds no readable {CONFIG_FILE}") from error
    return APredatorConfig.from_dict(stored)
