"""Soundings from arrays and from point files, as (N, 3) float64."""

import os
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tp3d_apredator.errors import InputError, import_extra
from tp3d_apredator.io.pcd import read_pcd
from tp3d_apredator.io.text import read_text

Cloud: TypeAlias = str | os.PathLike[str] | ArrayLike
MAX_SOUNDINGS = 100_000_000
MAX_FILE_BYTES = 4 * 2**30
_MAX_COORDINATE = 1e12  # Larger values are no-data markers, such as 3.4e38.
_NPZ_KEYS = ("submap", "xyz", "points", "pos")  # The first is Dotson-east's.


def as_points(cloud: Cloud, name: str = "cloud") -> np.ndarray:
    """The rows of a file, array or tensor, with NaN for no data. Columns past the third are ignored."""
    if isinstance(cloud, str | os.PathLike):
        return read_points(Path(cloud))
    values: Any = cloud.detach().cpu() if hasattr(cloud, "detach") else cloud
    try:
        points = np.ma.filled(np.ma.asarray(values, np.float64), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a path or an (N, 3) array of numbers") from error
    if points.ndim not in (2, 3) or not 3 <= points.shape[-1] <= 32:
        raise InputError(f"{name} must be (N, 3) or (pings, beams, 3), not {points.shape}")
    points = np.ascontiguousarray(points.reshape(-1, points.shape[-1])[:, :3])
    _check_count(len(points), name)
    usable = (points > -_MAX_COORDINATE) & (points < _MAX_COORDINATE)
    if len(points) and usable.all():
        return points
    if not usable.all(axis=1).any():
        raise InputError(f"{name} holds no finite soundings")
    return np.where(usable, points, np.nan)


def read_points(path: Path) -> np.ndarray:
    """Read a point file by its suffix."""
    reader = READERS.get(path.suffix.lower())
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    if reader is None:
        raise InputError(f"{path} is not a known kind of point file: {' '.join(READERS)}")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is over {MAX_FILE_BYTES >> 30} GiB; split it into submaps")
    try:
        points = reader(path)
    except InputError:
        raise
    except Exception as error:  # Each format's library has its own errors for a damaged file.
        raise InputError(f"{path} cannot be read: {' '.join(str(error).split())[:200]}") from error
    return as_points(points, str(path))


def _check_count(count: int, name: object) -> None:
    if count > MAX_SOUNDINGS:
        raise InputError(f"{name} has over {MAX_SOUNDINGS:,} soundings; split it into submaps")


def _read_npy(path: Path) -> np.ndarray:
    array = np.load(path)
    return _stack_xyz(array) if array.dtype.names else array


def _read_npz(path: Path) -> np.ndarray:
    with np.load(path) as stored:
        if {"x", "y", "z"} <= set(stored):
            return _stack_xyz(stored)
        keys = [key for key in _NPZ_KEYS if key in stored][:1] or list(stored)
        if len(keys) != 1:
            raise InputError(f"{path} must hold one array, x, y and z, or one of: {', '.join(_NPZ_KEYS)}")
        return stored[keys[0]]


def _read_las(path: Path) -> np.ndarray:
    with import_extra("laspy", "points").open(path) as reader:
        _check_count(reader.header.point_count, path)
        records = reader.read()
    # Rejected soundings are delivered as withheld, or in the noise classes 7 and 18.
    rejected = np.asarray(records.withheld, bool) | np.isin(records.classification, (7, 18))
    return records.xyz[~rejected]


def _read_ply(path: Path) -> np.ndarray:
    return _stack_xyz(import_extra("plyfile", "points").PlyData.read(path)["vertex"])


def _stack_xyz(table: Any) -> np.ndarray:
    return np.stack([table[axis] for axis in "xyz"], axis=-1)


READERS = {
    **dict.fromkeys((".xyz", ".csv", ".tsv", ".txt", ".asc", ".dat", ".pts"), read_text),
    ".npy": _read_npy,
    ".npz": _read_npz,
    ".ply": _read_ply,
    ".las": _read_las,
    ".laz": _read_las,
    ".pcd": read_pcd,
}
