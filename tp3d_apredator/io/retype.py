"""Putting new coordinates into a table of soundings, and leaving every other byte as it is."""

from pathlib import Path

import numpy as np
from numba import njit

from tp3d_apredator.errors import InputError
from tp3d_apredator.io.text import Layout, find_layout

_BYTES_AT_ONCE = 1 << 23
_NUMBER_BYTES = 24  # The longest that is written.
_FEWEST_DECIMALS, _MOST_DECIMALS = 3, 6  # Within these, a number keeps as many as it had.
_TAB, _LF, _CR, _SPACE, _QUOTE, _HASH, _PLUS, _COMMA, _MINUS, _DOT, _ZERO, _E = b'\t\n\r "#+,-.0e'
_BLANKS = -1  # As a separator.


def retype(path: Path, out: Path, old: np.ndarray, new: np.ndarray, layout: Layout | None = None) -> None:
    """Rows are found by their old values, so one that was not read as a sounding is never touched."""
    layout = layout or find_layout(path)
    style = ord(layout.separator) if layout.separator else _BLANKS, _COMMA if layout.decimal_comma else _DOT
    row = 0
    # Latin-1 passes every byte through, and leaves it to Python to know the line endings.
    with path.open(encoding="latin-1", newline="") as source, out.open("wb") as target:
        if source.read(3) != "\xef\xbb\xbf":
            source.seek(0)
        else:
            target.write(b"\xef\xbb\xbf")
        target.write("".join(source.readline() for _ in range(layout.first)).encode("latin-1"))
        while block := source.read(_BYTES_AT_ONCE) + source.readline():
            text = np.frombuffer(block.encode("latin-1"), np.uint8)
            typed, row = _retype(text, old, new, row, np.array(layout.columns), *style)
            target.write(typed.data)
    if not np.isnan(old[row:]).any(axis=1).all():
        raise InputError(f"{path} cannot be rewritten: the row of sounding {row + 1} is not plain text")


@njit(cache=True, nogil=True)
def _retype(
    text: np.ndarray,
    old: np.ndarray,
    new: np.ndarray,
    row: int,
    columns: np.ndarray,
    separator: int,
    mark: int,
) -> tuple[np.ndarray, int]:
    """The new text of some whole lines, and the next sounding to look for."""
    out = np.empty(len(text) + 3 * _NUMBER_BYTES * (((text == _LF) | (text == _CR)).sum() + 1), np.uint8)
    numbers = np.zeros((3, 3), np.int64)  # The start, end and decimals of x, y and z.
    leftmost = np.argsort(columns)
    at = copied = size = 0
    while at < len(text):
        while row < len(old) and np.isnan(old[row, 0] + old[row, 1] + old[row, 2]):
            row += 1
        found = column = 0
        while at < len(text) and text[at] != _LF and text[at] != _CR:
            start, at = _field(text, at, separator)
            if column == 0 and start < len(text) and text[start] == _HASH:
                column = -len(text)
            for axis in range(3):
                if column == columns[axis] and row < len(old):
                    value, end, places = _parse(text, start, mark)
                    numbers[axis, 0], numbers[axis, 1], numbers[axis, 2] = start, end, places
                    found += abs(value - old[row, axis]) <= 1e-12 * (1 + abs(value))
            column += 1
        at += 1
        if found < 3:
            continue
        for axis in leftmost:
            if new[row, axis] != old[row, axis]:
                for byte in range(copied, numbers[axis, 0]):
                    out[size] = text[byte]
                    size += 1
                places = min(max(numbers[axis, 2], _FEWEST_DECIMALS), _MOST_DECIMALS)
                size, copied = _print(out, size, new[row, axis], places, mark), numbers[axis, 1]
        row += 1
    out[size : size + len(text) - copied] = text[copied:]
    return out[: size + len(text) - copied], row


@njit(cache=True, inline="always")
def _field(text: np.ndarray, at: int, separator: int) -> tuple[int, int]:
    """Where this field's content starts, and where the next field or the line's ending does."""
    while at < len(text) and text[at] != separator and (text[at] == _SPACE or text[at] == _TAB):
        at += 1
    is_quoted = in_quotes = at < len(text) and text[at] == _QUOTE
    at += is_quoted
    start = at
    while at < len(text):
        byte = text[at]
        if byte in (_LF, _CR):
            break
        at += 1
        if is_quoted and byte == _QUOTE:
            in_quotes = not in_quotes
        elif not in_quotes and (byte == separator or (separator == _BLANKS and byte in (_SPACE, _TAB))):
            break
    return start, at


@njit(cache=True, inline="always")
def _parse(text: np.ndarray, at: int, mark: int) -> tuple[float, int, int]:
    """The number here or NaN, its end, and its decimals."""
    while at < len(text) and text[at] == _SPACE:
        at += 1
    value, at, digits, places = _digits(text, at, mark)
    if at < len(text) and text[at] | _SPACE == _E:
        exponent, at, _, _ = _digits(text, at + 1, _DOT)
        places -= int(min(max(exponent, -300.0), 300.0))
    return value * 10.0**-places if digits else np.nan, at, places


@njit(cache=True, inline="always")
def _digits(text: np.ndarray, at: int, mark: int) -> tuple[float, int, int, int]:
    """A signed run of digits as if it had no decimal mark, its end, its length, and those past the mark."""
    sign = -1.0 if at < len(text) and text[at] == _MINUS else 1.0
    at += at < len(text) and text[at] in (_MINUS, _PLUS)
    value, digits, whole = 0.0, 0, -1
    while at < len(text):
        if _ZERO <= text[at] < _ZERO + 10:
            value, digits = 10 * value + (text[at] - _ZERO), digits + 1
        elif whole < 0 and text[at] in (mark, _DOT):
            whole = digits
        else:
            break
        at += 1
    return sign * value, at, digits, 0 if whole < 0 else digits - whole


@njit(cache=True, inline="always")
def _print(out: np.ndarray, at: int, value: float, places: int, mark: int) -> int:
    units = round(abs(value) * 10.0**places)
    if value < 0 and units:
        out[at] = _MINUS
        at += 1
    length, rest = places + 2, units // 10 ** (places + 1)
    while rest:
        length, rest = length + 1, rest // 10
    for place in range(length):
        if place == places:
            out[at + length - 1 - place] = mark
        else:
            out[at + length - 1 - place] = _ZERO + units % 10
            units //= 10
    return at + length
