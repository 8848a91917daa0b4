"""A copy of a point file with its soundings moved, and everything else kept."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from tp3d_apredator.io.arrays import rewrite_npy, rewrite_npz
from tp3d_apredator.io.las import rewrite_las
from tp3d_apredator.io.pcd import rewrite_pcd
from tp3d_apredator.io.ply import rewrite_ply
from tp3d_apredator.io.points import TEXT_SUFFIXES
from tp3d_apredator.io.text import rewrite_text

_REWRITERS: dict[str, Callable[[Path, Path, np.ndarray, np.ndarray], None]] = {
    **dict.fromkeys(TEXT_SUFFIXES, rewrite_text),
    ".npy": rewrite_npy,
    ".npz": rewrite_npz,
    ".ply": rewrite_ply,
    ".las": rewrite_las,
    ".laz": rewrite_las,
    ".pcd": rewrite_pcd,
}


def rewrite(path: Path, out: Path, old: np.ndarray, new: np.ndarray) -> None:
    """``old`` is what ``read_soundings`` gave for ``path``, and ``new`` the same rows moved."""
    _REWRITERS[path.suffix.lower()](path, out, old, new)
