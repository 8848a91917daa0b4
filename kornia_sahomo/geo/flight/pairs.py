"""Which frames are matched with which: a few for each, by time, position and retrieval."""

import numpy as np
from scipy.spatial import KDTree

from kornia_sahomo.geo.flight.frames import Frame
from kornia_sahomo.geo.flight.match_frames import features, root_sift

_IN_TIME, _BY_POSITION, _BY_LOOKS = 2, 8, 8  # neighbours of each kind
_PLANES = np.random.default_rng(0).normal(size=(128, 4)).astype(np.float32)
_ROWS = 1024  # of the table of likenesses that are held at once

type Pair = tuple[int, int]


def signature(frame: Frame) -> np.ndarray:
    """VLAD, over sixteen random cells of the descriptors' space. It ignores the frame's heading."""
    descriptors = root_sift(features(frame)["descriptors"])
    centred = descriptors - descriptors.mean(axis=1, keepdims=True)
    members = (centred @ _PLANES > 0) @ (1 << np.arange(4)) == np.arange(16)[:, None]
    return (members @ centred / members.sum(axis=1, keepdims=True).clip(1)).astype(np.float32).ravel()


def in_time(frames: list[Frame]) -> list[int]:
    """Each camera's frames by their clock, or else as they were given."""
    return sorted(
        range(len(frames)), key=lambda i: (frames[i].metadata.tags.camera, frames[i].metadata.tags.time)
    )


def choose_pairs(frames: list[Frame], signatures: np.ndarray) -> list[Pair]:
    order = in_time(frames)
    pairs = [(a, b) for gap in range(_IN_TIME) for a, b in zip(order, order[gap + 1 :], strict=False)]
    positions = np.radians([frame.metadata.tags.position for frame in frames])
    known = np.flatnonzero(np.isfinite(positions).all(axis=1))
    if len(known) > 1:
        east, north = positions[known].T
        points = np.column_stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)])
        nearest = KDTree(points).query(points, min(_BY_POSITION + 1, len(known)))[1]
        pairs += [(known[row], known[other]) for row, others in enumerate(nearest) for other in others]
    # A frame that has a position gets one by its looks too, since the position may be wrong.
    centred = signatures - signatures.mean(axis=0)
    centred /= np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-9)
    for start in range(0, len(frames), _ROWS):
        for row, alike in enumerate(
            np.argsort(-centred[start : start + _ROWS] @ centred.T, kind="stable"), start
        ):
            count = 1 if np.isfinite(positions[row]).all() else _BY_LOOKS
            pairs += [(row, other) for other in alike[: count + 1]]
    return sorted({(int(min(pair)), int(max(pair))) for pair in pairs if pair[0] != pair[1]})
