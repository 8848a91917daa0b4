"""Soundings in a text table: reading them, and a copy in which only they have changed."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tp3d_apredator.errors import InputError
from tp3d_apredator.io.columns import Layout, find_layout
from tp3d_apredator.io.soundings import Soundings, check_count, clock_names
from tp3d_apredator.io.table import Block, lengths, texts
from tp3d_apredator.io.times import seconds

_FEWEST_DECIMALS, _MOST_DECIMALS = 3, 6  # Within these, a column keeps as many as it had.


def read_text(path: Path, layout: Layout | None = None) -> Soundings:
    layout = layout or find_layout(path)
    clocks = {role: layout.titles.index(title) for role, title in clock_names(layout.titles).items()}
    parts, count = [], 0
    cells: dict[str, list[pa.Array]] = {role: [] for role in clocks}
    for block, _, xyz in _soundings(layout):
        parts.append(xyz)
        check_count(count := count + len(xyz), path)
        for role, column in clocks.items():
            # A ping's soundings share their text, which is slow to parse.
            cells[role].append(block.column(column).dictionary_encode())
    ticks: dict[str, Any] = {}
    for role, chunks in cells.items():
        column = pa.chunked_array(chunks).combine_chunks()
        values = layout.table.numbers(column.dictionary)[0]
        if role != "ping":
            values = seconds(texts(column.dictionary), values, is_date=role == "date")
        ticks[role] = values[column.indices.to_numpy()]
    days = ticks.pop("date", None)
    if days is not None and "time" in ticks and np.nanmax(ticks["time"], initial=0) < 1e6:
        # Past a day's seconds it is some other clock, such as hhmmss, which would misorder the lines.
        ticks["time"] += days if np.nanmax(ticks["time"], initial=0) <= 86_400 else np.nan
    return Soundings(np.concatenate(parts), **ticks)


def rewrite_text(
    path: Path, out: Path, old: np.ndarray, new: np.ndarray, layout: Layout | None = None
) -> None:
    layout = layout or find_layout(path)
    done = 0
    with out.open("w", encoding=layout.table.encoding, errors="surrogateescape", newline="") as file:
        for block, cells, xyz in _soundings(layout):
            rows = slice(done, done := done + len(xyz))
            if len(new[rows]) != len(xyz):
                raise InputError(f"{path} changed while it was being rewritten")
            changed = (new[rows] != old[rows]) & np.isfinite(new[rows] @ np.ones((3, 1)))
            starts, ends, numbers = [], [], []
            for axis, (column, moved) in enumerate(zip(layout.columns, changed.T, strict=True)):
                values = new[rows, axis][moved] / (layout.z_unit if axis == 2 else 1)
                starts.append(block.starts(column)[moved])
                ends.append(starts[-1] + lengths(cells[axis])[moved])
                numbers.append(_printed(values, cells[axis], layout.table.mark))
            text = _spliced(
                block.bytes, np.concatenate(starts), np.concatenate(ends), pa.concat_arrays(numbers)
            )
            file.write(text.decode(errors="surrogateescape"))


def _soundings(layout: Layout) -> Iterator[tuple[Block, list[pa.Array], np.ndarray]]:
    """Each block with only its soundings kept, their three columns of cells, and their values."""
    table = layout.table
    for block in table.blocks():
        cells = [block.column(column) for column in layout.columns]
        if b"#" in block.bytes:
            cells = [pc.replace_substring_regex(column, r"(\d)\s*#.*", r"\1") for column in cells]
        xyz, is_word = (np.column_stack(part) for part in zip(*map(table.numbers, cells), strict=True))
        has_word = is_word[:, 0] | is_word[:, 1] | is_word[:, 2]
        # Rows with no number at all are notes, units or headers. Any other word may hide a wrong value.
        for row in np.flatnonzero(has_word):
            three = [texts(column[row : row + 1])[0] for column in cells]
            if np.isfinite(xyz[row]).any() or all(cell.lstrip("+-(")[:1].isdigit() for cell in three):
                problem = (
                    f"{three[is_word[row].argmax()][:40]!r} is not a plain number, such as 1234{table.mark}5"
                )
                raise table.fault(block.lines[row], problem)
        kept = ~has_word & (sum(map(lengths, cells)) > 0)
        if not kept.all():
            block.keep(kept)
            cells, xyz = [column.filter(kept) for column in cells], xyz[kept]
        xyz[:, 2] *= layout.z_unit
        yield block, cells, xyz


def _printed(values: np.ndarray, like: pa.Array, mark: str) -> pa.Array:
    points = np.asarray(pc.find_substring(like, mark))
    had = (lengths(like) - points - 1)[points >= 0].max(initial=0)
    places = int(np.clip(had, _FEWEST_DECIMALS, _MOST_DECIMALS))
    units = np.rint(values * 10**places).astype(np.int64)
    digits = pa.array(units).cast(pa.string())
    if (abs(units) < 10**places).any():
        padded = pc.ascii_lpad(pc.ascii_ltrim(digits, "-"), places + 1, "0")
        digits = pc.binary_join_element_wise(pc.if_else(units < 0, "-", ""), padded, "")
    return pc.binary_replace_slice(digits, -places, -places, mark)


def _spliced(text: bytes, starts: np.ndarray, ends: np.ndarray, inserts: pa.Array) -> bytes:
    """``text`` with each span replaced."""
    order = np.argsort(starts, kind="stable")
    cuts = np.concatenate([[0], np.column_stack([starts, ends])[order].ravel(), [len(text)]]).astype(np.int32)
    pieces = pa.StringArray.from_buffers(len(cuts) - 1, pa.py_buffer(cuts), pa.py_buffer(text))
    picks = np.arange(len(pieces))
    picks[1::2] = len(pieces) + order
    joined = pa.concat_arrays([pieces, inserts]).take(picks)
    return bytes(joined.buffers()[2][: int(lengths(joined).sum())])
