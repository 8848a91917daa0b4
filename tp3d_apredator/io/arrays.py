"""Soundings in arrays and records: .npy and .npz."""

import math
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np

from tp3d_apredator.errors import InputError
from tp3d_apredator.io.files import save_array
from tp3d_apredator.io.soundings import MOST_COLUMNS, Soundings, check_count, clock_names

_NPZ_KEYS = ("submap", "xyz", "points", "pos")  # The first is Dotson-east's.
_MOST_ROUNDING = 1e-3


def read_npy(path: Path) -> Soundings:
    with path.open("rb") as file:
        _check_size(file, path)
    array = np.load(path)
    return from_records(array) if array.dtype.names else _with_clocks(array, {}, ())


def rewrite_npy(path: Path, out: Path, old: np.ndarray, new: np.ndarray) -> None:
    save_array(out, with_coordinates(np.load(path), old, new))


def read_npz(path: Path) -> Soundings:
    with np.load(path) as stored:
        key = _npz_key(stored, path)
        with stored.zip.open(f"{key or 'x'}.npy") as file:
            _check_size(file, path, is_one_axis=not key)
        return _with_clocks(stored[key] if key else _stack_xyz(stored), stored, stored)


def rewrite_npz(path: Path, out: Path, old: np.ndarray, new: np.ndarray) -> None:
    with np.load(path) as stored:
        if key := _npz_key(stored, path):
            changed = {key: with_coordinates(stored[key], old, new)}
        else:
            changed = {axis: _moved(stored[axis], old[:, i], new[:, i]) for i, axis in enumerate("xyz")}
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(out, "w") as target:
        for member in source.infolist():
            array = changed.get(member.filename.removesuffix(".npy"))
            kept = source.read(member) if array is None else b""
            with target.open(member, "w", force_zip64=True) as file:
                if array is None:
                    file.write(kept)
                else:
                    np.save(file, array)


def from_records(records: np.ndarray) -> Soundings:
    return _with_clocks(_stack_xyz(records), records, records.dtype.names or ())


def with_coordinates(array: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """A copy of records or of an (..., 3 or more) array, with the coordinates that changed."""
    keys: list[Any] = list("xyz") if array.dtype.names else [(..., axis) for axis in range(3)]
    axes = [_moved(array[key], old[:, i], new[:, i]) for i, key in enumerate(keys)]
    kind = max((axis.dtype for axis in axes), key=lambda kind: (kind != array.dtype, kind.itemsize))
    if names := array.dtype.names:
        kinds = {name: array.dtype[name] for name in names}
        widened = kinds | {key: axis.dtype for key, axis in zip(keys, axes, strict=True)}
        kind = array.dtype if widened == kinds else np.dtype(list(widened.items()))
    array = array.astype(kind)
    for key, axis in zip(keys, axes, strict=True):
        array[key] = axis
    return array


def _moved(values: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """In their own type if it can hold them. float32 steps by 0.5 m at a northing of 6,500 km."""
    exact = np.where((np.abs(new - old) > 0).reshape(values.shape), new.reshape(values.shape), values)
    with np.errstate(invalid="ignore", over="ignore"):
        rounded = exact.astype(values.dtype)
        is_coarse = (np.abs(rounded - exact) > _MOST_ROUNDING).any()
    return exact.astype(np.dtype("f8").newbyteorder(values.dtype.byteorder)) if is_coarse else rounded


def _check_size(file: IO[bytes], path: Path, is_one_axis: bool = False) -> None:
    """By the array's header, before any memory is taken."""
    npy = np.lib.format
    is_first_version = npy.read_magic(file) == (1, 0)
    shape, _, kind = (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(file)
    check_count(math.prod(shape if is_one_axis or kind.names else shape[:-1]), path)
    check_count(math.prod(shape) // MOST_COLUMNS, path)


def _npz_key(stored: Any, path: Path) -> str | None:
    """The array of soundings, or None if they are in x, y and z."""
    if {"x", "y", "z"} <= set(stored):
        return None
    keys = [key for key in _NPZ_KEYS if key in stored][:1]
    keys = keys or list(set(stored) - set(clock_names(stored).values()))
    if len(keys) != 1:
        raise InputError(f"{path} must hold one array, x, y and z, or one of: {', '.join(_NPZ_KEYS)}")
    return str(keys[0])


def _stack_xyz(table: Any) -> np.ndarray:
    return np.stack([table[axis] for axis in "xyz"], axis=-1)


def _with_clocks(xyz: np.ndarray, table: Any, names: Iterable[str]) -> Soundings:
    """A clock may have an entry a sounding or, beside (pings, beams, 3) soundings, an entry a ping."""
    clocks: dict[str, Any] = {"ping": np.arange(len(xyz))} if xyz.ndim == 3 else {}
    for role, name in clock_names(names).items():
        ticks = table[name]
        if ticks.dtype.kind == "M":
            ticks = (ticks - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        if role != "date" and ticks.dtype.kind in "iuf" and ticks.shape in (xyz.shape[:1], xyz.shape[:-1]):
            clocks[role] = ticks
    for role, ticks in clocks.items():
        clocks[role] = np.broadcast_to(ticks.T, xyz.shape[-2::-1]).T.astype(np.float64).ravel()
    return Soundings(xyz, **clocks)
