"""Training pairs, made on the fly. Each depends on its index and the seed alone, so runs resume exactly."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from tp3d_apredator.config import APredatorConfig
from tp3d_apredator.data.pairs import (
    GroundedError,
    Pair,
    Protocol,
    choose_site,
    consecutive_submaps,
    crossing_submaps,
    log_uniform,
    make_pair,
)
from tp3d_apredator.data.recorded import DOTSON_STRIDE
from tp3d_apredator.data.seabeds import MOST_DRAWS, Seabed, protocol_pair
from tp3d_apredator.data.simulator import Sonar
from tp3d_apredator.data.terrain import Terrain
from tp3d_apredator.errors import InputError
from tp3d_apredator.geometry.cleaning import drop_spikes
from tp3d_apredator.geometry.pyramid import Pyramid, build_pyramid
from tp3d_apredator.geometry.transforms import move, rigid, yaw_of
from tp3d_apredator.pose.views import CELL
from tp3d_apredator.training.losses import ANCHORS, Radii, Truth

HEADING_TOLERANCE = 18.0  # Degrees; a little over half the step of the heading search.
STEERED_SHARE = 0.3  # Of the pairs are shown at any heading, and left to the steering to align.


@dataclass
class Sample:
    pyramid: Pyramid
    truths: tuple[Truth, Truth]
    steering: float  # The part of the source's turn that the network is not shown, in radians.
    target_from_source: np.ndarray


def radii_for(config: APredatorConfig) -> Radii:
    """The paper's radii, or their like for a grid, where the nearest node can be 0.71 voxels away."""
    return (
        Radii() if config.inputs == "points" else Radii(*(config.voxel * share for share in (0.75, 2.0, 1.5)))
    )


@dataclass
class Samples(torch.utils.data.Dataset):
    """Terrain gives varied pairs, unless ``by_protocol``. Real soundings always follow the protocol."""

    seabeds: Sequence[Seabed]
    config: APredatorConfig
    seed: int
    indices: range
    by_protocol: bool = False

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, position: int) -> Sample:
        rng = np.random.default_rng([self.seed, self.indices[position]])
        for _ in range(MOST_DRAWS):
            with suppress(GroundedError):
                sample = self._draw(self.seabeds[int(rng.integers(len(self.seabeds)))], rng)
                if all(len(truth.anchors) >= 16 for truth in sample.truths):
                    return sample
        raise InputError("the data give no pairs that overlap")

    def _draw(self, seabed: Seabed, rng: np.random.Generator) -> Sample:
        if isinstance(seabed, Terrain) and not self.by_protocol:
            return self._shown_turned(self._label(varied_pair(seabed, rng), rng), rng)
        sample = self._label(
            protocol_pair(seabed, DOTSON_STRIDE * int(rng.integers(5)), Protocol(), rng), rng
        )
        # The paper's network sees the protocol's own headings. One that steers must go on practising.
        return self._shown_turned(sample, rng) if self.config.harmonics and not self.by_protocol else sample

    def _label(self, pair: Pair, rng: np.random.Generator) -> Sample:
        clouds = [drop_spikes(cloud, CELL) for cloud in (pair.source, pair.target)]
        pyramid = build_pyramid(clouds[0], clouds[1], self.config)
        source, target = np.split(pyramid.points, [pyramid.levels[0].source_count])
        # Two surveys of one seabed are the same where they share a position, whatever their depth noise.
        places = [cloud[:, :2] for cloud in (move(source, pair.target_from_source), target)]
        truths = []
        for own, other in (places, places[::-1]):
            tree = cKDTree(other, balanced_tree=False, compact_nodes=False)
            distances, partner = tree.query(own, distance_upper_bound=radii_for(self.config).positive)
            overlaps = np.isfinite(distances)
            anchors = rng.permutation(np.flatnonzero(overlaps))[:ANCHORS]
            truths.append(Truth(*map(torch.from_numpy, (own.astype(np.float32), partner, anchors, overlaps))))
        return Sample(pyramid, (truths[0], truths[1]), 0.0, pair.target_from_source)

    def _shown_turned(self, sample: Sample, rng: np.random.Generator) -> Sample:
        error = np.radians(rng.uniform(-HEADING_TOLERANCE, HEADING_TOLERANCE))
        steered = self.config.harmonics and rng.random() < STEERED_SHARE
        steering = rng.uniform(-np.pi, np.pi) if steered else 0.0
        shown = yaw_of(sample.target_from_source) + error - steering
        return replace(sample, pyramid=sample.pyramid.turned(shown), steering=steering)


def varied_pair(terrain: Terrain, rng: np.random.Generator) -> Pair:
    """A pair from wider ranges than the protocol's: of relief, noise, density, size and tilt."""
    site = choose_site(terrain, rng, cells=(0.7, 3.0), reliefs=(4.0, 80.0))
    # Narrow swaths teach the same in less time.
    width = rng.uniform(160, 320)
    sonar = replace(Sonar.random(rng, beams=int(width / 2)), swath_width=width)
    if rng.random() < 0.15:
        submaps = crossing_submaps(site, sonar, rng)
    else:
        # Most pairs share only a strip, where each cloud sees the seabed from one side.
        submaps = consecutive_submaps(site, sonar, int(rng.triangular(30, 80, 88)), rng)
    protocol = Protocol(
        keep=rng.uniform(0.7, 1.0),
        max_yaw=360.0,
        points=int(width * 25 * log_uniform(rng, 0.8, 1.5)),
        jitter=min(rng.uniform(0.2, 2.0), 1.0),
    )
    pair = make_pair(submaps, protocol, rng)
    tilt = np.eye(4)
    if rng.random() < 0.15:
        tilt[:3, :3] = Rotation.from_rotvec([*rng.normal(0, 2, 2), 0], degrees=True).as_matrix()
    # Mirroring and turning upside down make new terrain for nothing.
    flip = np.diag([*rng.choice([-1.0, 1.0], 3), 1.0]) @ rigid(rng.uniform(0, 2 * np.pi))
    truth = flip @ pair.target_from_source @ np.linalg.inv(flip @ tilt)
    return Pair(move(pair.source, flip @ tilt), move(pair.target, flip), truth)
