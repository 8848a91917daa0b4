"""The sizes of an A-Predator network."""

from dataclasses import asdict, dataclass, fields
from typing import Any, Literal, Self, get_args

from tp3d_apredator.errors import InputError

CONFIG_VERSION = 3
# The fields that each version added, with the values that describe an older network.
ADDED_FIELDS: dict[int, dict[str, Any]] = {
    2: {"harmonics": (), "pca_radius": 1.0},
    3: {"frames": "pca", "decoder_convolutions": False, "ring_radius": 0},
}
_MAY_BE_ZERO = "anisotropic_blocks", "linear_head", "decoder_convolutions", "ring_radius"


@dataclass(frozen=True)
class APredatorConfig:
    """The defaults are the compact, shipped network; :meth:`paper` is the published one."""

    # "surface" feeds the network gridded slopes, which hide the sampling pattern and the amount of relief.
    # "points" feeds it voxel means with constant features, as in the paper.
    inputs: Literal["surface", "points"] = "surface"
    voxel: float = 3.0  # About three soundings of a Dotson-east submap. Doubles at each level.
    radius: float = 5.7  # Reaches the eight nodes around each.
    sigma: float = 2.7
    neighbour_quantile: float = 1.0  # Neighbourhoods are capped at this quantile of their sizes.
    kernel_size: int = 9
    kernel_layout: Literal["sphere", "disc"] = "disc"
    normalization: Literal["count", "influence", "none"] = "influence"
    frames: Literal["pca", "stretch"] = "stretch"
    signs: Literal["neighbourhood", "world"] = "neighbourhood"
    anisotropic_blocks: int = 3  # The paper's table 5.
    pca_radius: float = 1.0  # Times the convolution's radius; the paper's table 9.
    first_width: int = 64
    decoder_widths: tuple[int, ...] = (128, 96)  # Coarse to fine; one for each upsampling.
    linear_head: bool = False  # Whether the last upsampling gives the outputs directly, as in the paper.
    decoder_convolutions: bool = True  # A residual KPConv after each upsampling. The paper has none.
    attention_width: int = 64
    attention_heads: int = 4
    attention_neighbours: int = 10
    descriptor_width: int = 32
    # How many pairs of descriptor channels turn once, twice and so on with the cloud. The rest stay still.
    harmonics: tuple[int, ...] = (5, 4, 3)
    # Each descriptor is joined by those of a ring this many voxels out; zero for none, as in the paper.
    ring_radius: int = 3

    def __post_init__(self) -> None:
        if 2 * sum(self.harmonics) > self.descriptor_width:
            raise InputError(
                f"harmonics {self.harmonics} need a descriptor_width of {2 * sum(self.harmonics)} or more; "
                "harmonics=() turns steering off"
            )
        for field in fields(self):
            name, value = field.name, getattr(self, field.name)
            unknown = isinstance(value, str) and value not in get_args(field.type)
            too_small = isinstance(value, int | float) and (
                value < 0 or (value == 0 and name not in _MAY_BE_ZERO)
            )
            if unknown or too_small:
                raise InputError(f"{name} cannot be {value}")

    @classmethod
    def paper(cls) -> Self:
        """The paper's network: 7,424,900 parameters."""
        return cls(
            inputs="points",
            voxel=1.0,
            radius=4.25,
            sigma=2.0,
            neighbour_quantile=0.8,
            kernel_size=15,
            kernel_layout="sphere",
            normalization="count",
            first_width=128,
            decoder_widths=(129, 64),
            linear_head=True,
            attention_width=256,
            harmonics=(),
            **ADDED_FIELDS[3],
        )

    @property
    def levels(self) -> int:
        return len(self.decoder_widths) + self.linear_head + 1

    def to_dict(self) -> dict[str, Any]:
        return {"version": CONFIG_VERSION, **asdict(self)}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """The inverse of :meth:`to_dict`. Missing keys, unknown keys and later versions are errors."""
        for version, added in ADDED_FIELDS.items():
            if stored.get("version") == version - 1:
                stored = {**stored, **added, "version": version}
        if stored.get("version") != CONFIG_VERSION:
            raise InputError(f"the config has version {stored.get('version')}; expected {CONFIG_VERSION}")
        settings = {key: value for key, value in stored.items() if key != "version"}
        if odd := settings.keys() ^ {field.name for field in fields(cls)}:
            raise InputError(f"the config has missing or unknown keys: {', '.join(sorted(odd))}")
        for key in ("decoder_widths", "harmonics"):
            settings[key] = tuple(settings[key])
        return cls(**settings)
