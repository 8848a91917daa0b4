"""Stills from a video: one each time that the view has moved on."""

import os
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import cv2
import numpy as np

from kornia_sahomo.errors import InputError

SUFFIXES = ".avi", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".ts", ".webm", ".wmv"
_SIDE = 200  # px of the copies in which motion is measured
_STEP = 0.22  # of the short side, so that three or four stills in a row overlap


def _quiet_capture(path: Path) -> cv2.VideoCapture:
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    try:
        return cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
    finally:
        cv2.utils.logging.setLogLevel(level)


def _motion(before: np.ndarray, after: np.ndarray) -> np.ndarray | None:
    """The (3, 3) similarity between two small frames, or None at a cut."""
    start = cv2.goodFeaturesToTrack(before, 120, 0.001, 8)
    if start is None or len(start) < 10:  # nothing to follow, as with the lens cap on
        return np.eye(3) if cv2.norm(before, after, cv2.NORM_L1) < 3 * before.size else None
    end, status, _ = cv2.calcOpticalFlowPyrLK(before, after, start, start.copy(), winSize=(13, 13))
    if (found := status.ravel() > 0).sum() < 10:
        return None
    matrix, inliers = cv2.estimateAffinePartial2D(start[found], end[found], ransacReprojThreshold=1.5)
    return np.vstack([matrix, [0, 0, 1]]) if matrix is not None and inliers.sum() > len(start) / 4 else None


def stills(path: Path, every: int | None = None) -> Iterator[tuple[int, bytes]]:
    """Frames' numbers, from 0, and JPEGs. With `every`, they are evenly spaced instead."""
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    capture, before, moved = _quiet_capture(path), None, np.eye(3)
    try:
        for number in count():
            if not capture.grab():
                break
            if every and number % every:
                continue
            frame = capture.retrieve()[1]
            if not every:
                scale = _SIDE / min(frame.shape[:2])
                small = cv2.resize(
                    cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY), None, None, scale, scale, cv2.INTER_AREA
                )
                step = _motion(before, small) if before is not None and before.shape == small.shape else None
                before, corners = (
                    small,
                    np.array([[0, 0, 1, 1], [0, 1, 0, 1], [1] * 4]) * [[small.shape[1]], [len(small)], [1]],
                )
                moved = moved if step is None else step @ moved
                if (
                    step is not None
                    and np.linalg.norm(moved @ corners - corners, axis=0).mean() < _STEP * _SIDE
                ):
                    continue
                moved = np.eye(3)
            yield number, cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, 97])[1].tobytes()
    finally:
        capture.release()
    if number == 0:
        raise InputError(f"{path} is damaged, or is not a video")
