"""Links between neighbouring frames, from SIFT and the epipolar constraint.

One camera, seconds apart, is where SIFT is at its best, and over trees no homography joins two frames.
"""

from contextlib import suppress

import cv2
import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.geo.flight.frames import Frame, resized
from kornia_sahomo.geo.flight.store import Arrays

_SIDE, _FEATURES = 380, 1000  # px, which OpenCV doubles; the strongest that are kept
_CONTRAST = 0.01  # a quarter of OpenCV's, since fields are faint
_RATIO = 0.87
_NEAREST, _SUPPORTERS = 10, 2  # a match needs this many of those nearest to it to move as it does
_LEAST_MATCHES = 10
_CELLS = 8  # along each side; a link keeps one match in each
NOISE = 0.25 / _SIDE  # of a match, as a share of the frame's side


def features(frame: Frame) -> Arrays:
    return frame.store.remembered(f"{frame.key}-features", None, lambda: _extract(frame))


def _extract(frame: Frame) -> Arrays:
    grey, thumbnail_from_frame = frame.thumbnail()
    small = resized(grey, _SIDE)
    shown = np.isfinite(small)
    # Even contrast spreads the features over bright roofs and dull fields alike.
    pixels = cv2.createCLAHE(3.0, (4, 4)).apply(
        (255 * np.where(shown, small, 0.5).clip(0, 1)).astype(np.uint8)
    )
    sift = cv2.SIFT.create(_FEATURES, 3, _CONTRAST, 10, 1.6, cv2.CV_8U, True)
    mask = None if shown.all() else cv2.erode(shown.astype(np.uint8), np.ones((9, 9)))
    found, descriptors = sift.detectAndCompute(pixels, mask)
    small_from_frame = (
        geometry.resizing(geometry.size_of(grey), geometry.size_of(small)) @ thumbnail_from_frame
    )
    return {
        "points": np.array([complex(*x.pt) for x in found], np.complex64),
        "axes": np.array([x.size * np.exp(1j * np.radians(x.angle)) for x in found], np.complex64),
        "descriptors": descriptors if found else np.zeros((0, 128), np.uint8),
        "to_frame": np.linalg.inv(small_from_frame),
    }


def root_sift(descriptors: np.ndarray) -> np.ndarray:
    return np.sqrt(descriptors / descriptors.sum(axis=1, keepdims=True, dtype=np.float32).clip(1))


def link(frame: Frame, others: list[Frame]) -> list[np.ndarray]:
    """For each of the others, (N, 4) pixels of the frame and of it. N is zero if they do not overlap."""

    def compute() -> Arrays:
        own = features(frame)
        return {str(index): _match(own, features(other)) for index, other in enumerate(others)}

    return list(frame.store.remembered(f"{frame.key}-links", [x.key for x in others], compute).values())


def _match(first: Arrays, second: Arrays) -> np.ndarray:
    nothing = np.zeros((0, 4))
    if min(len(first["points"]), len(second["points"])) < _LEAST_MATCHES:
        return nothing
    ours, theirs = _mutual_nearest(first["descriptors"], second["descriptors"])
    # SIFT gives a point once for each of its orientations.
    once = np.sort(np.unique(first["points"][ours], return_index=True)[1])
    ours, theirs = ours[once], theirs[once]
    a, b, turns = (
        first["points"][ours],
        second["points"][theirs],
        second["axes"][theirs] / first["axes"][ours],
    )
    # What is fixed in the frame, such as a clock or a skid, stands still. So does all of a hovering view.
    still, cells = np.abs(a - b) < 1, _cells(a)
    moving = ~still | (len(set(cells[still])) > _CELLS**2 / 2)
    a, b, turns = a[moving], b[moving], turns[moving]
    if len(a) < _LEAST_MATCHES or (kept := _supported(a, b, turns)).sum() < _LEAST_MATCHES:
        return nothing
    points = np.column_stack([a.real, a.imag, b.real, b.imag])[kept].astype(float)
    inliers = _inliers(points[:, :2], points[:, 2:])
    if inliers.sum() < _LEAST_MATCHES:
        return nothing
    points = points[inliers]
    # The best of each cell, then the second best, while there is room.
    cells = _cells(a[kept][inliers])
    ranks = np.tril(cells[:, None] == cells).sum(axis=1)
    points = points[np.argsort(ranks, kind="stable")[: max(3 * _LEAST_MATCHES, (ranks == 1).sum())]]
    sides = zip((first, second), np.hsplit(points, 2), strict=True)
    return np.hstack([geometry.transform(x["to_frame"], pixels) for x, pixels in sides])


def _inliers(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Level ground leaves the epipolar geometry open, and then a homography finds more."""
    best = np.zeros(len(first), bool)
    for fit, threshold, tries in ((cv2.findFundamentalMat, 1.5, 300), (cv2.findHomography, 2.0, 100)):
        with suppress(cv2.error):  # MAGSAC raises on some degenerate points
            found, mask = fit(first, second, cv2.USAC_MAGSAC, threshold, confidence=0.999, maxIters=tries)
            best = best if found is None else max(best, mask.ravel() > 0, key=np.sum)
    return best


def _cells(points: np.ndarray) -> np.ndarray:
    return points.real // (_SIDE / _CELLS) * 1000 + points.imag // (_SIDE / _CELLS)


def _mutual_nearest(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Indices of those that pass the ratio test, the most distinct first."""
    likeness = root_sift(first) @ root_sift(second).T
    ours, theirs = np.arange(len(first)), likeness.argmax(axis=1)
    best = likeness[ours, theirs]
    mutual = best >= likeness.max(axis=0)[theirs]
    likeness[ours, theirs] = 0
    ratios = np.where(mutual, (1.0001 - best) / (1.0001 - likeness.max(axis=1)), 1)
    ours = np.argsort(ratios, kind="stable")[: min(400, (ratios < _RATIO**2).sum())]
    return ours, theirs[ours]


def _supported(first: np.ndarray, second: np.ndarray, turns: np.ndarray) -> np.ndarray:
    """Which matches have neighbours that lie where their own turn and zoom would put them."""
    nearest = np.argsort(np.abs(first[:, None] - first), axis=1, kind="stable")[:, 1 : _NEAREST + 1]
    expected = (first[nearest] - first[:, None]) * turns[:, None]
    agree = np.abs(second[nearest] - second[:, None] - expected) < 0.45 * np.abs(expected)
    agree &= np.abs(np.log(turns[nearest] / turns[:, None])) < 0.6
    return agree.sum(axis=1) >= _SUPPORTERS
