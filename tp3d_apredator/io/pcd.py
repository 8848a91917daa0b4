"""The Point Cloud Library's .pcd files, as text or plain binary."""

from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from tp3d_apredator.errors import InputError
from tp3d_apredator.io.arrays import from_records, store
from tp3d_apredator.io.soundings import Soundings
from tp3d_apredator.io.text import Layout


class _Header(NamedTuple):
    lines: list[bytes]
    record: np.dtype
    points: int
    is_text: bool


def read_pcd(path: Path) -> Soundings:
    with path.open("rb") as file:
        header = _read_header(file, path)
        if header.is_text:
            records = np.loadtxt(file, header.record, ndmin=1)
        else:
            records = np.frombuffer(file.read(), header.record, header.points)
    if len(records) != header.points:
        raise InputError(f"{path} has {len(records)} points, but its header says {header.points}")
    return from_records(records)


def rewrite_pcd(path: Path, out: Path, old: np.ndarray, new: np.ndarray) -> None:
    from tp3d_apredator.io.retype import retype

    with path.open("rb") as file:
        header = _read_header(file, path)
        body = bytearray(b"" if header.is_text else file.read())
    if header.is_text:
        columns = [(header.record.names or ()).index(axis) for axis in "xyz"]
        retype(path, out, old, new, Layout(len(header.lines), None, columns))
    else:
        records = np.frombuffer(body, header.record, header.points)
        store((records[axis] for axis in "xyz"), old, new)
        out.write_bytes(b"".join([*header.lines, body]))


def _read_header(file: BinaryIO, path: Path) -> _Header:
    lines, header = [], {}
    for line in file:
        lines.append(line)
        if words := line.decode("utf-8-sig").lower().split():
            header[words[0]] = words[1:]
        if "data" in header:
            break
    if missing := {"fields", "size", "type", "points", "data"} - header.keys():
        raise InputError(f"{path} has no {', '.join(sorted(missing)).upper()} line in its header")
    if not {"x", "y", "z"} <= set(header["fields"]):
        raise InputError(f"{path} has no x, y and z fields")
    if header["data"] not in (["ascii"], ["binary"]):
        raise InputError(f"{path} is compressed; save it as ascii or binary")
    is_text = header["data"] == ["ascii"]
    counts = header.get("count", ["1"] * len(header["fields"]))
    columns: dict[str, str] = {}
    for name, kind, size, count in zip(header["fields"], header["type"], header["size"], counts, strict=True):
        for _ in range(int(count)):
            columns[f"{name}{len(columns)}" if name in columns else name] = (
                "f8" if is_text else f"<{kind}{size}"
            )
    return _Header(lines, np.dtype(list(columns.items())), int(header["points"][0]), is_text)
