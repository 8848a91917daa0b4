"""Training pairs, made on the fly. Each depends on its index and the seed alone, so runs resume exactly."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.context import BaseContext
from typing import cast

import numpy as np
import torch
from joblib.externals.loky.backend import get_context
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from tp3d_apredator.config import APredatorConfig
from tp3d_apredator.data.pairs import (
    SUBMAP_PINGS,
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
from tp3d_apredator.data.simulator import Clutter, Sonar
from tp3d_apredator.data.terrain import Terrain
from tp3d_apredator.errors import InputError
from tp3d_apredator.geometry.cleaning import drop_spikes
from tp3d_apredator.geometry.pyramid import Pyramid, build_pyramid
from tp3d_apredator.geometry.transforms import move, rigid, yaw_of
from tp3d_apredator.pose.views import CELL
from tp3d_apredator.training.losses import ANCHORS, Radii, Truth

HEADING_TOLERANCE = 20.0  # Degrees; the heading search errs by up to 15, and most often by less.
STEERED_SHARE = 0.3  # Of the pairs are shown at any heading, and left to the steering to align.
CLUTTERED_SHARE = 0.15


@dataclass
class Labels:
    """A sample is a ``Pyramid`` with these as ``labels``. A batch has a list of them."""

    truths: tuple[Truth, Truth]
    target_from_source: np.ndarray
    steering: float = 0.0  # The part of the source's turn that the network is not shown, in radians.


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

    def __getitem__(self, position: int) -> Pyramid:
        rng = np.random.default_rng([self.seed, self.indices[position]])
        for _ in range(MOST_DRAWS):
            with suppress(GroundedError):
                sample = self._draw(self.seabeds[int(rng.integers(len(self.seabeds)))], rng)
                if all(len(truth.anchors) >= 16 for truth in sample.labels.truths):
                    return sample
        raise InputError("the data give no pairs that overlap")

    def _draw(self, seabed: Seabed, rng: np.random.Generator) -> Pyramid:
        varied = isinstance(seabed, Terrain) and not self.by_protocol
        pair = (
            varied_pair(cast(Terrain, seabed), rng)
            if varied
            else protocol_pair(seabed, DOTSON_STRIDE * int(rng.integers(5)), Protocol(), rng)
        )
        sample = labelled(pair, self.config, rng)
        # The paper's network sees the protocol's own headings. One that steers must go on practising.
        if varied or (self.config.harmonics and not self.by_protocol):
            error = np.radians(rng.triangular(-HEADING_TOLERANCE, 0, HEADING_TOLERANCE))
            if self.config.harmonics and rng.random() < STEERED_SHARE:
                sample.labels.steering = rng.uniform(-np.pi, np.pi)
            return sample.turned(yaw_of(pair.target_from_source) + error - sample.labels.steering)
        return sample


def labelled(pair: Pair, config: APredatorConfig, rng: np.random.Generator) -> Pyramid:
    pyramid = build_pyramid(drop_spikes(pair.source, CELL), drop_spikes(pair.target, CELL), config)
    source, target = np.split(pyramid.level(0).points.numpy(), pyramid.level(0).sizes[:1].tolist())
    # Two surveys of one seabed are the same where they share a position, whatever their depth noise.
    places = [cloud[:, :2] for cloud in (move(source, pair.target_from_source), target)]
    truths = []
    for own, other in (places, places[::-1]):
        tree = cKDTree(other, balanced_tree=False, compact_nodes=False)
        distances, partner = tree.query(own, distance_upper_bound=radii_for(config).positive)
        overlaps = np.isfinite(distances)
        anchors = rng.permutation(np.flatnonzero(overlaps))[:ANCHORS]
        truths.append(Truth(*map(torch.from_numpy, (own.astype(np.float32), partner, anchors, overlaps))))
    pyramid.labels = Labels((truths[0], truths[1]), pair.target_from_source)
    return pyramid


def worker_context() -> BaseContext:
    """For a ``DataLoader``. Python's own workers run the calling script again, unless it has a main guard."""
    return get_context("loky")


def varied_pair(terrain: Terrain, rng: np.random.Generator) -> Pair:
    """A pair from wider ranges than the protocol's: of relief, noise, density, size, clutter and tilt."""
    site = choose_site(terrain, rng, cells=(0.7, 3.0), reliefs=(4.0, 80.0))
    # Small submaps teach the same in less time.
    width = rng.uniform(160, 320)
    sonar = replace(Sonar.random(rng, beams=int(width / 2)), swath_width=width)
    pings = SUBMAP_PINGS
    if rng.random() < 0.15:
        submaps = crossing_submaps(site, sonar, rng)
    else:
        # Most pairs share only a strip, where each cloud sees the seabed from one side.
        first, second = consecutive_submaps(site, sonar, int(rng.triangular(30, 80, 88)), rng)
        pings = int(rng.integers(55, SUBMAP_PINGS + 1))
        submaps = [first[-pings:], second[:pings]]
    protocol = Protocol(
        keep=rng.uniform(0.7, 1.0),
        max_yaw=360.0,
        points=int(width * pings / 4 * log_uniform(rng, 0.8, 1.5)),
        jitter=min(rng.uniform(0.2, 2.0), 1.0),
        clutter=Clutter.random(rng) if rng.random() < CLUTTERED_SHARE else None,
    )
    pair = make_pair(submaps, protocol, rng)
    tilt = np.eye(4)
    if rng.random() < 0.15:
        tilt[:3, :3] = Rotation.from_rotvec([*rng.normal(0, 2, 2), 0], degrees=True).as_matrix()
    # Mirroring and turning upside down make new terrain for nothing.
    flip = np.diag([*rng.choice([-1.0, 1.0], 3), 1.0]) @ rigid(rng.uniform(0, 2 * np.pi))
    truth = flip @ pair.target_from_source @ np.linalg.inv(flip @ tilt)
    return Pair(move(pair.source, flip @ tilt), move(pair.target, flip), truth)
