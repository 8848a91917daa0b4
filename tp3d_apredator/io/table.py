"""Text tables as people save them: the one reader, for soundings and for ties.

A line is a row, so a stray quote cannot swallow the rows below it, and each cell's place is known, so a copy
can differ in some numbers and nothing else. ``read_csv``, in pandas or Arrow, offers neither.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tp3d_apredator.errors import InputError

BLANKS = " "  # As a separator, any run of spaces and tabs.
_SEPARATORS = ";", "\t", "|", BLANKS, ","  # A comma comes last: it may be a decimal mark.
# A table has too few letters to choose among more. In any other, numbers still read and text is kept.
_ENCODINGS = "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "cp1251"
_HEAD_BYTES, _HEAD_LINES = 1 << 17, 300  # The first row must come within these.
_LETTERS_AT_ONCE = 1 << 22
_PADDING, _HIDDEN = ' \t\r\n"\0\x1a', "\x1f"
_PLAIN = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
_ANY_NUMBER = re.compile(r"(?i)[-+\u2212]?[.,]?\d+([.,'\xa0\u202f]\d+| \d{3})*\.?(e[-+]?\d+)?|nan")
_MISSING = re.compile(r"|[-+]?(nan|inf|infinity)|<?na>?|#?n/a|null|none|#[a-z/0]+[!?]", re.IGNORECASE)
COMMENT = re.compile(r"(#(?!N/A|[A-Z/0]+[!?])|//|%)")  # A spreadsheet's #DIV/0! is a cell.


class Block:
    """Whole lines of a table, split into cells."""

    def __init__(self, text: str, separator: str, first: int = 0) -> None:
        self.separator = separator
        self.bytes = text.encode(errors="surrogateescape")
        masked = self.bytes.replace(b"\t", b" ") if separator == BLANKS else self.bytes
        if b'"' in masked:
            edge = re.escape(separator.encode()) + rb"\r\n"
            masked = re.sub(rb'(?<![^%b]) *"(?:[^"]|"")*+"(?= *(?![^%b]))' % (edge, edge), self._mask, masked)
        rows = pc.split_pattern(pa.array(masked.splitlines(True), pa.binary()).view(pa.string()), separator)
        self.lines = first + np.arange(len(rows))
        line = pc.list_parent_indices(rows).to_numpy()
        cells = pc.ascii_ltrim(rows.values, _PADDING)
        self._starts = np.cumsum(lengths(rows.values) + 1) - line - 1 - lengths(cells)
        self._cells = pc.ascii_rtrim(cells, _PADDING)
        if separator == BLANKS and not lengths(self._cells).all():
            kept = lengths(pc.ascii_rtrim_whitespace(rows.values)) > 0
            self._cells, self._starts, line = self._cells.filter(kept), self._starts[kept], line[kept]
        if masked != self.bytes:
            self._cells = pc.replace_substring(self._cells, _HIDDEN, separator)
        self._widths = np.bincount(line, minlength=len(rows))
        self._firsts = np.cumsum(self._widths) - self._widths

    def _mask(self, quoted: re.Match[bytes]) -> bytes:
        """Hide a quoted cell's separators. One that would hold a row is really two stray quotes."""
        cell, separator = quoted[0].lstrip(), self.separator.encode()
        if len(lines := cell.splitlines()) > 1:
            pieces = separator.join(lines).decode(errors="replace").split(self.separator)
            if sum(is_number(piece.strip(_PADDING)) for piece in pieces) >= 3:
                return quoted[0]
        hidden = cell.replace(b"\r", b" ").replace(b"\n", b" ").replace(separator, _HIDDEN.encode())
        return hidden.rjust(len(quoted[0]))

    def keep(self, rows: np.ndarray) -> None:
        self.lines, self._firsts, self._widths = self.lines[rows], self._firsts[rows], self._widths[rows]

    def column(self, index: int) -> pa.Array:
        """Its cells without padding or quotes; empty where a row is too short."""
        return self._cells.take(pa.array(self._firsts + index, mask=self._widths <= index)).fill_null("")

    def starts(self, index: int) -> np.ndarray:
        """Where in ``bytes`` each of a column's cells begins."""
        return self._starts.take(self._firsts + index, mode="clip")

    def rows(self) -> list[list[str]]:
        cells = [cell.replace('""', '"') for cell in texts(self._cells)]
        return [cells[first : first + width] for first, width in zip(self._firsts, self._widths, strict=True)]


@dataclass(frozen=True)
class Table:
    path: Path
    encoding: str = "utf-8"
    separator: str = BLANKS
    mark: str = "."  # The decimal one.
    groups_thousands: bool = False
    first: int = 0  # Rows lie from this line up to ``stop``.
    stop: float = np.inf
    width: int | None = None  # How many columns a header names.

    def blocks(self) -> Iterator[Block]:
        """The whole file. Each block keeps only its rows: no title, header or comment."""
        line = 0
        with self.path.open(encoding=self.encoding, errors="surrogateescape", newline="") as file:
            while text := file.read(_LETTERS_AT_ONCE):
                if len(rest := file.readline(_HEAD_BYTES)) == _HEAD_BYTES:
                    raise InputError(f"{self.path} has a line of over {_HEAD_BYTES:,} characters")
                block = Block(text + rest, self.separator, line)
                line += len(block.lines)
                leading = block.column(0)
                suspects = np.flatnonzero(lengths(pc.ascii_ltrim(leading, "#/%")) < lengths(leading))
                rows = (block.lines >= self.first) & (block.lines < self.stop)
                rows[suspects[[bool(COMMENT.match(cell)) for cell in texts(leading.take(suspects))]]] = False
                block.keep(rows)
                if self.width and (spills := np.isfinite(self.numbers(block.column(self.width))[0])).any():
                    raise self.fault(
                        block.lines[spills][0], f"there are more cells than the header's {self.width} names"
                    )
                yield block

    def numbers(self, cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """The values, with NaN for no data, and which cells hold something else."""
        values, is_other = np.full(len(cells), np.nan), np.zeros(len(cells), bool)
        dotted = cells
        if self.mark == ",":
            dotted = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
        if not lengths(cells).any():
            return values, is_other
        with suppress(pa.ArrowInvalid):
            return np.array(dotted.cast(pa.float64())), is_other
        plain = np.asarray(pc.match_substring_regex(dotted.view(pa.binary()), f"^({_PLAIN})$"))
        values[plain] = dotted.filter(plain).cast(pa.float64())
        odd = cells.filter(~plain).dictionary_encode()
        read = np.array([self.number(text) for text in texts(odd.dictionary)], object)[odd.indices.to_numpy()]
        values[~plain], is_other[~plain] = read, np.equal(read, np.array(None))
        return values, is_other

    def number(self, text: str) -> float | None:
        """NaN for no data. None for words, and for 1,234 where it could mean either."""
        text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
        if _MISSING.fullmatch(text):
            return np.nan
        other = "." if self.mark == "," else ","
        if re.fullmatch(rf"[-+]?[1-9]\d?\d?([{other} ']\d\d\d)+([{self.mark}]\d*)?", text):
            if not self.groups_thousands and re.fullmatch(rf"[-+]?\d+[{other}]\d+", text):
                return None
            text = re.sub(f"[{other} ']", "", text)
        return float(text) if re.fullmatch(_PLAIN, text := text.replace(",", ".")) else None

    def fault(self, line: int, problem: object) -> InputError:
        return InputError(f"{self.path}, line {line + 1}: {problem}")


def open_table(path: Path, is_header: Callable[[list[str]], bool]) -> tuple[Table, list[list[str]]]:
    """How a file is written, and the cells of its first lines."""
    with path.open("rb") as file:
        start = file.read(_HEAD_BYTES)
    encoding = chardet.detect(start, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise InputError(f"{path} is not a text file; export it as CSV")
    text = "".join(start.decode(encoding, "replace").splitlines(True)[:_HEAD_LINES])
    heads = {separator: Block(text, separator).rows() for separator in _SEPARATORS}

    def fit(separator: str) -> int:
        is_named = any(
            is_header(row)
            for row in heads[separator]
            if re.search("[a-zA-Z]", "".join(row)) and not is_data(row)
        )
        return (sum(map(is_data, heads[separator])) + is_named) * (1 + is_named)

    table = Table(path, encoding, max(heads, key=fit))
    head = heads[table.separator]
    numbers = [cell for row in head if is_data(row) for cell in row if is_number(cell)]
    # 1,234 and 1.234 say nothing about the decimal mark, unless there is no other number.
    telling = [cell for cell in numbers if not re.fullmatch(r"\W?[1-9]\d?\d?([.,]\d\d\d)*", cell)] or numbers
    marks = [found[1] for cell in telling if (found := re.search(r"([.,])[^.,]*$", cell))]
    mark = max(".,", key=marks.count)
    return replace(table, mark=mark, groups_thousands=any("." in n and "," in n for n in numbers)), head


def is_number(text: str) -> bool:
    """In any locale's spelling."""
    return bool(_ANY_NUMBER.fullmatch(text))


def is_data(row: list[str]) -> bool:
    return len(row) >= 3 and sum(map(is_number, row)) >= 3 and not COMMENT.match(row[0])


def words(title: str) -> list[str]:
    """A column's name in lower case, without a unit in brackets. N° is not N."""
    return re.findall(r"(?:[^\W_]|°)+", re.sub(r"[(\[].*", "", title.lower()))


def lengths(cells: pa.Array) -> np.ndarray:
    return np.asarray(pc.binary_length(cells))


def texts(cells: pa.Array) -> list[str]:
    return [cell.decode(errors="replace") for cell in cells.view(pa.binary()).to_pylist()]
