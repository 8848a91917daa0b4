"""Soundings in arrays and records: .npy, .npz and .ply."""

import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from tp3d_apredator.errors import InputError, import_extra
from tp3d_apredator.io.soundings import Soundings, clock_names

_NPZ_KEYS = ("submap", "xyz", "points", "pos")  # The first is Dotson-east's.


def read_npy(path: Path) -> Soundings:
    array = np.load(path)
    return from_records(array) if array.dtype.names else _with_clocks(array, {}, ())


def rewrite_npy(path: Path, out: Path, old: np.ndarray, new: np.ndarray) -> None:
    array = np.load(path)
    store(_axes(array), old, new)
    with out.open("wb") as file:  # Given a name, NumPy would add a suffix to one in capitals.
        np.save(file, array)


def read_npz(path: Path) -> Soundings:
    with np.load(path) as stored:
        key = _npz_key(stored, path)
        return _with_clocks(stored[key] if key else _stack_xyz(stored), stored, stored)


def rewrite_npz(path: Path, out: Path, old: np.ndarray, new: np.ndarray) -> None:
    with np.load(path) as stored:
        key = _npz_key(stored, path)
        changed = {name: stored[name] for name in ([key] if key else "xyz")}
    store(_axes(changed[key]) if key else list(changed.values()), old, new)
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(out, "w") as target:
        for member in source.infolist():
            array = changed.get(member.filename.removesuffix(".npy"))
            kept = source.read(member) if array is None else b""
            with target.open(member, "w", force_zip64=True) as file:
                if array is None:
                    file.write(kept)
                else:
                    np.save(file, array)


def read_ply(path: Path) -> Soundings:
    return from_records(import_extra("plyfile", "points").PlyData.read(path)["vertex"].data)


def rewrite_ply(path: Path, out: Path, old: np.ndarray, new: np.ndarray) -> None:
    ply = import_extra("plyfile", "points").PlyData.read(path)
    ply["vertex"].data = np.array(ply["vertex"].data)
    store(_axes(ply["vertex"].data), old, new)
    ply.write(out)


def from_records(records: np.ndarray) -> Soundings:
    return _with_clocks(_stack_xyz(records), records, records.dtype.names or ())


def store(axes: Iterable[np.ndarray], old: np.ndarray, new: np.ndarray) -> None:
    """Put the coordinates that changed into a file's own three arrays, whatever their shape and type."""
    for values, before, after in zip(axes, old.T, new.T, strict=True):
        changed = (np.abs(after - before) > 0).reshape(values.shape)
        after = after if values.dtype.kind == "f" else np.rint(after)
        np.copyto(values, after.reshape(values.shape), "unsafe", changed)


def _axes(array: np.ndarray) -> list[np.ndarray]:
    return [array[axis] for axis in "xyz"] if array.dtype.names else [array[..., axis] for axis in range(3)]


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
