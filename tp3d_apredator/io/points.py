"""Soundings from arrays and from point files, as (N, 3) float64."""

import os
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tp3d_apredator.errors import InputError
from tp3d_apredator.io.arrays import read_npy, read_npz
from tp3d_apredator.io.crs import Crs, check_same_crs
from tp3d_apredator.io.grids import GRID_READERS, is_esri_ascii, read_grid
from tp3d_apredator.io.las import LAS_SUFFIXES, read_las
from tp3d_apredator.io.pcd import read_pcd
from tp3d_apredator.io.ply import read_ply
from tp3d_apredator.io.raw import RAW_SUFFIXES, raw_readers
from tp3d_apredator.io.soundings import MOST_COLUMNS, Soundings, check_count
from tp3d_apredator.io.text import read_text

type Cloud = str | os.PathLike[str] | ArrayLike
MAX_FILE_BYTES = 4 * 2**30
_MAX_COORDINATE = 1e12  # Larger values are no-data markers, such as 3.4e38.
TEXT_SUFFIXES = (".xyz", ".csv", ".tsv", ".txt", ".asc", ".dat", ".pts")
READERS: dict[str, Callable[[Path], Soundings]] = {
    **dict.fromkeys(TEXT_SUFFIXES, read_text),
    ".npy": read_npy,
    ".npz": read_npz,
    ".ply": read_ply,
    **dict.fromkeys(LAS_SUFFIXES, read_las),
    ".pcd": read_pcd,
}


def as_points(cloud: Cloud, name: str = "cloud") -> np.ndarray:
    """The rows of a file, array or tensor, with NaN for no data. Columns past the third are ignored."""
    if isinstance(cloud, str | os.PathLike):
        return read_points(Path(cloud))
    values: Any = cloud.detach().cpu() if hasattr(cloud, "detach") else cloud
    try:
        points = np.ma.filled(np.ma.asarray(values, np.float64), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a path or an (N, 3) array of numbers") from error
    if points.ndim not in (2, 3) or not 3 <= points.shape[-1] <= MOST_COLUMNS:
        raise InputError(f"{name} must be (N, 3) or (pings, beams, 3), not {points.shape}")
    points = np.ascontiguousarray(points.reshape(-1, points.shape[-1])[:, :3])
    check_count(len(points), name)
    usable = (points > -_MAX_COORDINATE) & (points < _MAX_COORDINATE)
    if len(points) and usable.all():
        return points
    if not usable.all(axis=1).any():
        raise InputError(f"{name} holds no finite soundings")
    return np.where(usable, points, np.nan)


def as_pair(
    source: Cloud, target: Cloud, classes: Collection[int] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of two clouds, which must not name different systems. ``classes`` selects from LAS files."""
    given = {"source": source, "target": target}
    paths = {name: Path(cloud) for name, cloud in given.items() if isinstance(cloud, str | os.PathLike)}
    if classes is not None and not any(path.suffix.lower() in LAS_SUFFIXES for path in paths.values()):
        raise InputError("classes select from LAS and LAZ files, and neither cloud is one")
    read = {name: Soundings(as_points(cloud, name)) for name, cloud in given.items() if name not in paths}
    # A raw file comes last, to be projected into the other's system.
    for name in sorted(paths, key=lambda name: paths[name].suffix.lower() in RAW_SUFFIXES):
        crs = next((other.crs for other in read.values()), None)
        read[name] = read_soundings(paths[name], _every_reader(crs, classes))
    check_same_crs(source, read["source"].crs, target, read["target"].crs)
    return _accepted(read["source"]), _accepted(read["target"])


def _every_reader(crs: Crs | None, classes: Collection[int] | None) -> dict[str, Callable[[Path], Soundings]]:
    return {
        **READERS,
        **GRID_READERS,
        **raw_readers(crs),
        **dict.fromkeys(LAS_SUFFIXES, partial(read_las, classes=classes)),
        ".asc": lambda path: read_grid(path) if is_esri_ascii(path) else read_text(path),
    }


def read_points(path: Path) -> np.ndarray:
    """Read a point file by its suffix, without the soundings that it marks as rejected."""
    return _accepted(read_soundings(path))


def _accepted(soundings: Soundings) -> np.ndarray:
    return soundings.xyz if soundings.rejected is None else soundings.xyz[~soundings.rejected]


def read_soundings(path: Path, readers: Mapping[str, Callable[[Path], Soundings]] = READERS) -> Soundings:
    """Every row of a point file, as (N, 3)."""
    reader = readers.get(path.suffix.lower())
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    if reader is None:
        raise InputError(f"{path} is not a known kind of point file: {' '.join(readers)}")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is over {MAX_FILE_BYTES >> 30} GiB; split it")
    try:
        soundings = reader(path)
    except InputError, MemoryError:
        raise
    except Exception as error:  # Each format's library has its own errors for a damaged file.
        raise InputError(f"{path} cannot be read: {' '.join(str(error).split())[:200]}") from error
    if soundings.rejected is not None and soundings.rejected.all():
        raise InputError(f"{path} holds no soundings that are not rejected")
    return soundings._replace(xyz=as_points(soundings.xyz, str(path)))
