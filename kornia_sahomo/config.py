"""Network configurations: the compact default and the paper's."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from kornia_sahomo.errors import InputError

FORMAT_VERSION = 2


@dataclass(frozen=True)
class ExtractorConfig:
    """A strided stem, stages that each halve the resolution, one CSP block and a projection."""

    stem_kernel: int = 7
    stem_stride: int = 4
    widths: tuple[int, ...] = (32, 96)  # the stem's, then each stage's
    stem_blocks: int = 1  # residual convolutions at the stem's resolution
    # A detour at twice the last stride, where parameters cost a quarter of the time. No blocks, no detour.
    context_blocks: int = 0
    context_width: int = 192
    csp_width: int = 96
    csp_blocks: int = 3
    csp_kernel: int = 3  # of each block's first convolution
    out_channels: int = 64
    # Batch statistics make a feature independent of how much else the image shows; instance ones do not.
    norm: Literal["batch", "instance"] = "batch"
    activation: Literal["relu", "gelu"] = "relu"
    local_contrast: bool = True  # removes the exposure and contrast that sensors disagree on
    brightness: bool = False  # a second input keeps the broad shading, often all that a smooth scene has

    @property
    def stride(self) -> int:
        return self.stem_stride << (len(self.widths) - 1)


def _fine_extractor() -> ExtractorConfig:
    return ExtractorConfig(5, 2, (16, 48), stem_blocks=0, csp_width=48, csp_blocks=2, out_channels=32)


@dataclass(frozen=True)
class SAHomoConfig:
    """The network's shape. The defaults are the shipped, compact network."""

    extractor: ExtractorConfig = field(default_factory=ExtractorConfig)

    attention_rounds: int = 1
    attention_heads: int = 2
    aggregation_kernels: tuple[int, ...] = (3,)
    sine_positions: bool = False  # absolute positions would tie the network to its training size

    similarity_scales: int = 3  # granularities of the template in equation 2
    temperature: float = 1.0
    sinkhorn_iterations: int = 2
    # Most of a wide search image matches nothing, so its cells may take less than their share.
    capped_columns: bool = True

    # A size selects the paper's heads and decoders, which take only square images of that size.
    image_size: int | None = None
    head_width: int = 96
    keypoint_grid: int = 12  # fixed-size heads: keypoints along each side
    candidates: int = 4  # any-size heads: search cells examined for each template cell
    # How IHERM's start is found. The last two ablate RANSAC and SDBM.
    initial: Literal["ransac", "dlt", "identity"] = "ransac"

    # None shares the first stage's extractor, detached, as the paper does.
    refiner_extractor: ExtractorConfig | None = field(default_factory=_fine_extractor)
    refiner_scales: int = 1
    refiner_iterations: int = 1  # at each scale; 0 ablates IHERM
    refiner_radius: int = 3
    refiner_width: int = 48
    refiner_dilations: tuple[int, ...] = (1, 1, 1)  # any-size decoder: one residual convolution for each

    def __post_init__(self) -> None:
        counts = (
            self.attention_rounds,
            self.attention_heads,
            self.head_width,
            self.candidates,
            self.refiner_width,
        )
        rules = {
            "counts, widths and temperature must be positive": min(
                *counts, self.refiner_radius, self.temperature
            )
            > 0,
            "iterations cannot be negative": min(self.sinkhorn_iterations, self.refiner_iterations) >= 0,
            "attention_heads must divide the width": self.extractor.out_channels % (self.attention_heads or 1)
            == 0,
            "aggregation_kernels must be odd": all(
                size in range(1, 99, 2) for size in self.aggregation_kernels
            ),
            "similarity_scales must be 1, 2 or 3": 1 <= self.similarity_scales <= 3,
            "keypoint_grid must be 2 or more": self.keypoint_grid >= 2,
            "initial must be ransac, dlt or identity": self.initial in ("ransac", "dlt", "identity"),
            "refiner_scales must be from 1 to the extractor's number of stages": (
                1 <= self.refiner_scales <= len((self.refiner_extractor or self.extractor).widths)
            ),
            "only the paper's network can do without RANSAC, SDBM or IHERM": (
                self.image_size or (self.initial == "ransac" and self.refiner_iterations)
            ),
        }
        for rule, kept in rules.items():
            if not kept:
                raise InputError(rule)

    @classmethod
    def paper(cls) -> SAHomoConfig:
        """The paper's network, for 768 px images."""
        return cls(
            extractor=ExtractorConfig(
                stem_kernel=5,
                stem_stride=2,
                widths=(48, 96, 96, 96),
                stem_blocks=0,
                csp_width=48,
                csp_blocks=1,
                csp_kernel=1,
                out_channels=256,
                norm="instance",
                activation="gelu",
                local_contrast=False,
            ),
            attention_rounds=2,
            attention_heads=4,
            aggregation_kernels=(3, 5),
            sine_positions=True,
            sinkhorn_iterations=5,
            capped_columns=False,
            image_size=768,
            head_width=256,
            refiner_extractor=None,
            refiner_scales=3,
            refiner_iterations=2,
            refiner_radius=4,
            refiner_width=96,
        )

    @classmethod
    def paper_128(cls) -> SAHomoConfig:
        """The paper's network for 128 px images, which refines at strides 4, 2 and 1."""
        paper = cls.paper()
        return replace(
            paper, extractor=replace(paper.extractor, stem_stride=1, widths=(48, 96, 96)), image_size=128
        )

    @classmethod
    def large(cls) -> SAHomoConfig:
        """The compact design with three times the parameters, for a GPU's training budget."""
        return cls(
            extractor=ExtractorConfig(context_blocks=4, csp_blocks=2, out_channels=96, brightness=True),
            attention_heads=3,
            refiner_extractor=ExtractorConfig(
                5, 2, (24, 64), stem_blocks=0, csp_width=64, csp_blocks=2, out_channels=48, brightness=True
            ),
            refiner_radius=4,
            refiner_width=64,
            refiner_dilations=(1, 2, 4, 1),
        )

    def to_dict(self) -> dict[str, Any]:
        """The stored form, as in `config.json`."""
        return {"format_version": FORMAT_VERSION, **asdict(self)}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> SAHomoConfig:
        """Rebuild a configuration, refusing other format versions and unknown keys."""
        values = dict(stored)
        version = values.pop("format_version", None)
        if version not in (1, FORMAT_VERSION):
            raise InputError(f"the config has format version {version}; this release reads 1 and 2")
        try:
            values = _from_version_1(values) if version == 1 else values
            for name in ("extractor", "refiner_extractor"):
                if values[name] is not None:
                    values[name] = ExtractorConfig(**_with_tuples(values[name]))
            return cls(**_with_tuples(values))
        except (KeyError, TypeError) as error:
            raise InputError(f"the config is not an SA-Homo config: {error}") from error


def _from_version_1(values: dict[str, Any]) -> dict[str, Any]:
    """Name the parts that version 1 had no settings for."""
    plain = {"context_blocks": 0, "brightness": False}
    extractors = {name: values[name] and values[name] | plain for name in ("extractor", "refiner_extractor")}
    return values | extractors | {"refiner_dilations": (1, 1, 1)}


def _with_tuples(values: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}
