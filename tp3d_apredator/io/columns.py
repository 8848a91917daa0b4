"""Which columns of a table hold x, y and z."""

import re
import statistics
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tp3d_apredator.errors import InputError
from tp3d_apredator.io.table import BLANKS, COMMENT, Table, is_data, is_number, open_table, words

_AXIS_NAMES = (
    ("x", "easting", "eastings", "east", "e"),
    ("y", "northing", "northings", "north", "n"),
    ("z", "depth", "elevation", "elev", "height", "h"),
)
_METRES = dict.fromkeys(("m", "meter", "meters", "metre", "metres"), 1.0) | {"ft": 0.3048, "feet": 0.3048}
_FILLER = re.compile(rf"{'|'.join(_METRES)}|utm\w*|coord\w*|pos|position")
_STATISTIC = re.compile(
    r"s[dt]|std\w*|sig\w*|err\w*|unc\w*|acc\w*|var\w*|rms|t[hpv]u|qual\w*|flag|diff|offset"
)
_GEOGRAPHIC_NAMES = {"lon", "long", "longitude", "lat", "latitude"}
_MOST_METADATA = 3  # Rows of numbers above a header. More are soundings.


class Layout(NamedTuple):
    table: Table
    columns: list[int]  # Of x, y and z.
    titles: tuple[str, ...] = ()
    z_unit: float = 1.0  # In units of x.


def find_layout(path: Path) -> Layout:
    """The columns that the header names; without a header, the first three that hold numbers."""
    table, head = open_table(path, lambda row: all(_candidates(row)))
    data = {line: row for line, row in enumerate(head) if is_data(row)}
    if any(row[0].lower().startswith("ncols") for row in head[:6] if row):
        raise InputError(f"{path} is an Esri ASCII grid, not soundings; `gdal_translate -of XYZ` converts it")
    if not data:
        last = next(filter(any, head[::-1]), None)
        seen = f"one line reads {table.separator.join(last)[:60]!r}" if last else "it is empty"
        raise InputError(f"{path} has no rows of three plain numbers, such as 500123.4; {seen}")
    width = max(map(len, data.values()))
    above = [
        line for line in range(max(list(data)[: _MOST_METADATA + 1])) if line not in data and any(head[line])
    ]
    # A header outranks a comment, and the lower of two comments the upper.
    above.sort(key=lambda line: (True, -line) if COMMENT.match(head[line][0]) else (False, line))
    for line in above:
        titles, is_comment = _titles(head[line], table.separator), COMMENT.match(head[line][0])
        if not all(_candidates(titles)) or (is_comment and (len(titles) > width or line > min(data))):
            continue
        if table.separator == BLANKS and len(titles) > width:
            raise InputError(f"{path} names {len(titles)} columns, but its rows have {width}")
        named = replace(table, first=line + 1, width=None if is_comment else len(titles))
        columns = [_only(found, titles, path) for found in _candidates(titles)]
        return Layout(named, columns, tuple(titles), _z_unit([titles, *head[line + 1 :][:1]], columns))
    columns = _first_three(list(data.values()))
    first = next(line for line, row in data.items() if _count(row, columns) == 3)
    # A damaged sounding at the top must not pass for a title.
    while first and len(head[first - 1]) == len(head[first]) and _count(head[first - 1], columns) >= 2:
        first -= 1
    for line in (line for line in above if line < first):
        _check_unnamed(head[line], head[first], columns, table)
    return Layout(replace(table, first=first), columns)


def _titles(row: list[str], separator: str) -> list[str]:
    """Without a comment's mark and label, or a unit that blanks have parted from its name."""
    if COMMENT.match(row[0]):
        text = re.sub(r"^[#/%\s]+([\w ]+:\s*)?", "", separator.join(row))
        row = text.split(separator) if separator in text else text.split()
    return [title for title in row if separator != BLANKS or not re.fullmatch(r"|[(\[].*", title)]


def _candidates(titles: list[str]) -> list[list[int]]:
    """For each axis, the columns with its best name; or else with that name qualified, as in depth_raw."""
    names = [[word for word in words(title) if not _FILLER.fullmatch(word)] for title in titles]
    found = []
    for known in _AXIS_NAMES:
        exact = ([i for i, name in enumerate(names) if name == [word]] for word in known)
        qualified = [i for i, name in enumerate(names) if name and name[0] in known[:-1]]
        found.append(next(filter(None, exact), [i for i in qualified if not _is_statistic(titles[i])]))
    return found


def _is_statistic(title: str) -> bool:
    return any(map(_STATISTIC.fullmatch, words(title)))


def _only(found: list[int], titles: list[str], path: Path) -> int:
    if len(found) > 1:
        rivals = " and ".join(titles[i] for i in found)
        raise InputError(f"{path} has the columns {rivals[:80]}; name just one of them x, y or z")
    return found[0]


def _z_unit(rows: list[list[str]], columns: list[int]) -> float:
    """By the header or the row of units below it, where x and z both have one."""
    labels = (" ".join(row[c] for row in rows if c < len(row)).lower() for c in columns[::2])
    x, z = ([_METRES[word] for word in re.findall("[a-z]+", label) if word in _METRES] for label in labels)
    return z[0] / x[0] if x and z else 1.0


def _first_three(rows: list[list[str]]) -> list[int]:
    """The first columns of numbers, less one that only counts the rows. A grid's x counts while y stands."""
    numeric = statistics.mode(tuple(i for i, cell in enumerate(row) if is_number(cell))[:4] for row in rows)
    counts, seconds = ([row[c] for row in rows if len(row) > numeric[1]] for c in numeric[:2])
    is_count = any(counts == [str(start + i) for i in range(len(counts))] for start in (0, 1))
    return list(numeric[1:] if len(numeric) > 3 and is_count and len(set(seconds)) > 1 else numeric[:3])


def _count(row: list[str], columns: list[int]) -> int:
    return sum(c < len(row) and is_number(row[c]) for c in columns) * (not COMMENT.match(row[0]))


def _check_unnamed(row: list[str], sounding: list[str], columns: list[int], table: Table) -> None:
    """Columns are taken in order only if a header leaves no doubt, and says nothing against it."""
    titles = _titles(row, table.separator)
    if len(titles) != len(sounding) or not all(titles[c] for c in columns):
        return
    if len(_GEOGRAPHIC_NAMES.intersection(word for title in titles for word in words(title)[:1])) > 1:
        raise InputError(
            f"{table.path} is in longitude and latitude; project it to metres, for example to UTM"
        )
    named = [found == [column] for found, column in zip(_candidates(titles), columns, strict=True) if found]
    if COMMENT.match(row[0]) and len(named) < 2:
        return
    has_others = any(title and is_number(sounding[i]) for i, title in enumerate(titles) if i not in columns)
    if has_others or not all(named) or any(_is_statistic(titles[c]) for c in columns):
        raise InputError(f"{table.path} has columns {', '.join(titles)[:80]}; name three of them x, y and z")
