"""Tables of soundings, as survey software and spreadsheets save them."""

import csv
import re
import statistics
from collections import defaultdict
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tp3d_apredator.errors import InputError
from tp3d_apredator.io.soundings import Soundings, clock_names

if TYPE_CHECKING:
    import pandas as pd

_HEAD_LINES = 200  # The first sounding must come within these.
_ROWS_AT_ONCE = 250_000
_MISSING = ["nan", "NaN", "NAN", "-nan", "NA", "N/A", "n/a", "null", "NULL", "None", "<NA>"]
_MISSING += ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?"]
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?|nan", re.IGNORECASE | re.ASCII)
_AXIS_NAMES = (
    ("x", "easting", "eastings", "east", "e"),
    ("y", "northing", "northings", "north", "n"),
    ("z", "depth", "elevation", "elev", "height", "h"),
)
_GEOGRAPHIC_NAMES = {"lon", "long", "longitude", "lat", "latitude"}


class Layout(NamedTuple):
    first: int  # The line of the first sounding.
    separator: str | None  # None is any run of blanks.
    columns: list[int]  # Of x, y and z.
    decimal_comma: bool = False
    names: tuple[str, ...] = ()  # Of all the columns, if a header gives them.


def find_layout(path: Path) -> Layout:
    """The columns that the header names as x, y and z; without a header, the first three."""
    # Only digits and column names matter, so other bytes in a title may decode as anything.
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        head = [line.strip("\n") for line in islice(file, _HEAD_LINES)]
    first, separator = _first_sounding(head, path)
    rows = [_split(line, separator) for line in head]
    columns, names = _columns(rows[:first], next(filter(_is_sounding, rows[first:])), path)
    decimal_comma = separator != "," and any(
        "," in "".join(row[c] for c in columns if c < len(row))
        for row in rows[first : first + 20]
        if _is_sounding(row)
    )
    return Layout(first, separator, columns, decimal_comma, names)


def read_text(path: Path) -> Soundings:
    import pandas as pd

    first, separator, columns, decimal_comma, names = find_layout(path)
    clocks = {role: names.index(name) for role, name in clock_names(names).items()}
    tables = pd.read_csv(
        path,
        sep=separator or r"\s+",
        header=None,
        skiprows=first,
        usecols=sorted({0, *columns, *clocks.values()}),
        comment=None if separator else "#",  # In a spreadsheet, "#N/A" and "Line #3" are cells.
        decimal="," if decimal_comma else ".",
        skipinitialspace=True,
        encoding="utf-8-sig",
        encoding_errors="replace",
        low_memory=False,
        chunksize=_ROWS_AT_ONCE,
        keep_default_na=False,  # An empty row is not a lost sounding, so the two must stay apart.
        na_values=_MISSING,
    )
    parts: dict[str, list[np.ndarray]] = defaultdict(list)
    with tables:
        for table in map(_uncommented, tables):
            xyz, rows = _numbers(table[columns], decimal_comma, path)
            parts["xyz"].append(xyz)
            for role in clocks.keys() - {"date"}:
                dates = table[clocks["date"]][rows] if role == "time" and "date" in clocks else None
                parts[role].append(_ticks(table[clocks[role]][rows], dates))
    arrays: dict[str, Any] = {role: np.concatenate(parts.pop(role)) for role in list(parts)}
    return Soundings(**arrays)


def _ticks(column: pd.Series, dates: pd.Series | None) -> np.ndarray:
    """Numbers as they are, times in seconds, and anything else as NaN."""
    import pandas as pd

    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(np.float64)
    # A ping's soundings share their text, which is slow to parse.
    codes, texts = pd.factorize(column, use_na_sentinel=False)
    texts = pd.Series(texts).astype("string").str.strip().str.replace(",", ".")
    ticks = pd.to_numeric(texts, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    if np.isnan(ticks).all() and texts.str.match(r"\d\d?:").any():
        ticks = pd.to_timedelta(texts, errors="coerce").dt.total_seconds().to_numpy()
        days = 0 if dates is None else _ticks(dates.astype("string") + " 00:00", None)
        return ticks[codes] + np.nan_to_num(days)
    if np.isnan(ticks).all():
        moments = pd.to_datetime(texts, errors="coerce", utc=True, format="ISO8601")
        ticks = (moments - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
    return ticks[codes]


def _uncommented(table: pd.DataFrame) -> pd.DataFrame:
    if table[0].dtype.kind in "if":
        return table
    return table[~table[0].astype("string").str.startswith("#", na=False)]


def _numbers(table: pd.DataFrame, decimal_comma: bool, path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The soundings, and which rows of the table they are."""
    import pandas as pd

    if all(map(pd.api.types.is_numeric_dtype, table.dtypes)):
        return table.to_numpy(np.float64), np.ones(len(table), bool)
    text = table.astype("string").replace("#.*", "", regex=True)
    text = text.apply(lambda column: column.str.strip().replace("", None))
    numbers = text.apply(
        lambda c: pd.to_numeric(c.str.replace(",", ".") if decimal_comma else c, errors="coerce")
    )
    # Rows with no number at all are notes or repeated headers. Any other stray word may hide a wrong value.
    damaged = (numbers.isna() & text.notna()).any(axis=1) & numbers.notna().any(axis=1)
    if damaged.any():
        row = ", ".join(text[damaged].iloc[0].fillna(""))
        raise InputError(f"{path} has a sounding that is not three plain numbers: {row[:80]}")
    soundings = (numbers.notna() | table.isna()).any(axis=1)
    return numbers[soundings].to_numpy(np.float64, na_value=np.nan), soundings.to_numpy(bool)


def _split(line: str, separator: str | None) -> list[str]:
    if separator is None:
        return [field.strip('"') for field in line.split()]
    return [
        field.strip() for field in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    ]


def _is_sounding(fields: list[str]) -> bool:
    numbers = _count_numbers(fields)
    return numbers >= 3 and 2 * numbers >= sum(map(bool, fields)) and not fields[0].startswith("#")


def _first_sounding(head: list[str], path: Path) -> tuple[int, str | None]:
    """The separator that finds the most soundings, and the first line shaped like most of them."""
    found = {
        separator: [
            (i, len(row)) for i, line in enumerate(head) if _is_sounding(row := _split(line, separator))
        ]
        for separator in (";", "\t", "|", None, ",")  # A comma comes last: it may be a decimal mark.
    }
    separator = max(found, key=lambda separator: len(found[separator]))
    if not found[separator]:
        seen = next((f"one line reads {line[:60]!r}" for line in head[::-1] if line.strip()), "it is empty")
        raise InputError(f"{path} has no rows of three plain numbers, such as 500123.4, as UTF-8; {seen}")
    usual = statistics.mode(width for _, width in found[separator])
    first = next(line for line, width in found[separator] if width == usual)
    # A damaged sounding at the top must not pass for a title.
    while (
        first
        and len(row := _split(head[first - 1], separator)) == usual
        and _count_numbers(row) >= max(usual - 1, 2)
    ):
        first -= 1
    return first, separator


def _count_numbers(fields: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(field)) for field in fields)


def _columns(above: list[list[str]], first_row: list[str], path: Path) -> tuple[list[int], tuple[str, ...]]:
    for row in reversed(above):
        # Drop comment marks, and units as in "Depth (m)" or "x_m".
        titles = tuple(name for name in row if not re.fullmatch(r"[#/%]+|[(\[].*", name))
        names = [re.sub(r"^\W+|[\W_].*", "", title.lower()) for title in titles]
        matches = [[names.index(name) for name in known if name in names] for known in _AXIS_NAMES]
        if all(matches):
            if any(first_row[len(names) :]) or len(first_row) <= max(found[0] for found in matches):
                raise InputError(f"{path} names {len(names)} columns, but its rows have {len(first_row)}")
            return [found[0] for found in matches], titles[: len(first_row)]
        if len(_GEOGRAPHIC_NAMES.intersection(names)) > 1:
            raise InputError(f"{path} is in longitude and latitude; project it to metres, for example to UTM")
        # Of three columns, one may go by any name, if the other two are named and in their places.
        misplaced = [found[0] != axis for axis, found in enumerate(matches) if found]
        is_unclear = len(names) > 3 or (len(misplaced) == 2 and any(misplaced))
        if len(names) == len(first_row) and all(names) and is_unclear:
            raise InputError(f"{path} has columns {', '.join(row)[:80]}; name three of them x, y and z")
    return [i for i, field in enumerate(first_row) if _NUMBER.fullmatch(field)][:3], ()
