"""Cross-line checks: soundings that no tie has seen, against the surfaces of the other passes."""

from functools import partial

import numpy as np
from scipy.spatial import cKDTree

from tp3d_apredator.geometry.scale import covers_an_area
from tp3d_apredator.geometry.surface import fit_surface, rises_above
from tp3d_apredator.survey.backend.acceptance import Gaps
from tp3d_apredator.survey.corrections import Pose
from tp3d_apredator.survey.frontend.clouds import cell_for, cropped, load
from tp3d_apredator.survey.frontend.cover import FLATTENING
from tp3d_apredator.survey.frontend.overlaps import find_pairs
from tp3d_apredator.survey.line import CHECKS, Layer
from tp3d_apredator.survey.track import Piece, Track
from tp3d_apredator.survey.workers import Workers

_FEWEST = 20


def compare_passes(track: Track, workers: Workers, corrections: np.ndarray) -> Gaps:
    jobs = []
    for pair in find_pairs(track, corrections, 0 * track.submap_widths):
        source, *targets = (track.piece(index, corrections) for index in (pair.source, *pair.targets))
        jobs.append(partial(_both_ways, [source], targets))
    return Gaps.joined([gaps for both in workers.map("checking", jobs) for gaps in both])


def _both_ways(one: list[Piece], two: list[Piece]) -> list[Gaps]:
    sides = [(own, other, layer) for own, other in ((one, two), (two, one)) for layer in CHECKS]
    return [gaps for side in sides if (gaps := _compare(*side))]


def _compare(own: list[Piece], other: list[Piece], layer: Layer) -> Gaps | None:
    recorded = [[p._replace(corrections=0 * p.corrections) for p in side] for side in (own, other)]
    checks = load(recorded[0], CHECKS[layer])
    if len(checks) < _FEWEST or not covers_an_area(cloud := load(recorded[1], layer)):
        return None
    cell = cell_for(cloud, other[0].width, other[0].advance)
    measure = _gaps if layer == Layer.BED else _distances
    before = after = measure(checks, cloud, cell)
    if any(piece.corrections.any() for piece in own + other):
        after = measure(load(own, CHECKS[layer]), load(other, layer), cell)
    if (shared := ~np.isnan(after)).sum() < _FEWEST:
        return None
    checks, before, after = checks[shared], before[shared], after[shared]
    # Passes that did not even overlap agreed no better than with a level seabed.
    level = checks[:, 2] - np.median(checks[:, 2] - after)
    gaps = np.abs([level if np.isnan(before).all() else before, after])
    noise = np.nanmedian(gaps, axis=1).min() + 1e-6 * cell
    gains = np.nan_to_num(np.subtract(*np.log1p((gaps / noise) ** 2)))

    pings = checks[:, 3].astype(int)
    poses = np.concatenate([piece.poses for piece in own])[np.searchsorted(_pings(own), pings)]
    east, north = (checks[:, :2] - poses[:, :2]).T
    starboard, below = (
        east * poses[:, Pose.NORTH] - north * poses[:, Pose.EAST],
        poses[:, Pose.SENSOR_Z] - checks[:, 2],
    )
    ahead = [Pose.EAST, Pose.NORTH]
    is_crossing = np.abs(poses[:, ahead] @ other[0].poses[-1, ahead]) < np.cos(np.radians(30))
    others, is_bed = np.full(len(pings), other[0].first_ping), np.full(len(pings), layer == Layer.BED)
    floats = np.degrees(np.arctan2(starboard, np.abs(below))), checks[:, 2], before, after, gains
    return Gaps(pings, others, is_bed, is_crossing, *np.array(floats, np.float32))


def _pings(pieces: list[Piece]) -> np.ndarray:
    return np.concatenate([piece.first_ping + np.arange(len(piece.poses)) for piece in pieces])


def _distances(checks: np.ndarray, cloud: np.ndarray, cell: float) -> np.ndarray:
    """To the nearest point, since trees and walls are no surface. NaN beyond the cloud's edge."""
    scale = 1 / FLATTENING, 1 / FLATTENING, 1
    is_over = cKDTree(cloud[:, :2]).query(checks[:, :2], distance_upper_bound=cell)[0] < np.inf
    return np.where(is_over, cKDTree(cloud[:, :3] * scale).query(checks[:, :3] * scale)[0], np.nan)


def _gaps(checks: np.ndarray, cloud: np.ndarray, cell: float) -> np.ndarray:
    if not len(near := cropped(cloud, checks, 3 * cell)):
        return np.full(len(checks), np.nan)
    return rises_above(fit_surface(near, cell), checks)
