"""PLY files. Only the vertices are parsed; every other element is copied as it is."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tp3d_apredator.errors import InputError
from tp3d_apredator.io.arrays import from_records, with_coordinates
from tp3d_apredator.io.columns import Layout
from tp3d_apredator.io.soundings import Soundings, check_complete, check_count
from tp3d_apredator.io.table import Table
from tp3d_apredator.io.text import read_text, rewrite_text

_HEADER_BYTES = 1 << 20
_TYPES = {
    "char": "i1",
    "uchar": "u1",
    "short": "i2",
    "ushort": "u2",
    "int": "i4",
    "uint": "u4",
    "float": "f4",
}


class _Vertices(NamedTuple):
    header: str
    rows: int
    record: np.dtype
    offset: int  # Of the first, in a binary file.
    layout: Layout | None  # Of a text file, whose digits may be finer than the type that it declares.


def read_ply(path: Path) -> Soundings:
    vertices = _find_vertices(path)
    if vertices.layout:
        soundings = read_text(path, vertices.layout)
    else:
        soundings = from_records(np.fromfile(path, vertices.record, vertices.rows, offset=vertices.offset))
    check_complete(len(soundings.xyz), vertices.rows, path)
    return soundings


def rewrite_ply(path: Path, out: Path, old: np.ndarray, new: np.ndarray) -> None:
    header, rows, record, offset, layout = _find_vertices(path)
    if layout:
        rewrite_text(path, out, old, new, layout)
        return
    content = memoryview(path.read_bytes())
    records = with_coordinates(np.frombuffer(content, record, rows, offset), old, new)
    between, after = content[len(header) : offset], content[offset + rows * record.itemsize :]
    for axis in (axis for axis in "xyz" if records.dtype[axis] != record[axis]):
        header = re.sub(rf"(?s)(\nelement\s+vertex\s.*?\nproperty\s+)\w+(?=\s+{axis}\s)", r"\1double", header)
    with out.open("wb") as file:
        file.writelines([header.encode("latin-1"), between, records.tobytes(), after])


def _find_vertices(path: Path) -> _Vertices:
    with path.open("rb") as file:
        found = re.match(r"(?s)ply\s.*?\nend_header *\r?\n", file.read(_HEADER_BYTES).decode("latin-1"))
    if not found:
        raise InputError(f"{path} cannot be read: it has no PLY header")
    header = found[0]
    is_text, order = bool(re.search(r"\nformat\s+ascii", header)), "<>"["binary_big_endian" in header]
    line, offset = header.count("\n"), len(header)
    for element in re.split(r"\nelement\s+", header)[1:]:
        name, rows = element.split()[0], int(element.split()[1])
        properties = re.findall(r"\nproperty\s+(\S+)\s+(\S+)", element)
        if any(kind == "list" for kind, _ in properties) and rows and (name == "vertex" or not is_text):
            raise InputError(f"{path} has lists in or before its vertices; save it as a plain point cloud")
        fields = [(field, _TYPES.get(kind, kind)) for kind, field in properties if kind != "list"]
        record = np.dtype(fields).newbyteorder(order)  # type: ignore[arg-type]
        names = record.names or ()
        if name == "vertex" and {"x", "y", "z"} <= set(names):
            check_count(rows, path)
            layout = Layout(Table(path, first=line, stop=line + rows), list(map(names.index, "xyz")), names)
            return _Vertices(header, rows, record, offset, layout if is_text else None)
        line, offset = line + rows, offset + rows * record.itemsize
    raise InputError(f"{path} has no vertices with x, y and z")
