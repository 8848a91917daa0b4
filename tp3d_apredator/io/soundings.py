"""What every reader returns: the rows of a file, and what it says of their order."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tp3d_apredator.errors import InputError
from tp3d_apredator.io.crs import Crs

MAX_SOUNDINGS = 100_000_000
MOST_COLUMNS = 32  # Of an array.
# Matched against a name's letters, without its unit. A beam's travel time is no clock.
_CLOCKS = {
    "ping": r"(ping|profile|scan)s?(number|num|no|nr|id|index|idx|count|counter)?",
    "time": r"((ping|gps|utc|unix|posix|epoch|date)?time(stamp)?|t|utc|epoch|seconds)(s|sec|seconds|utc)?",
    "date": r"date",
}


class Soundings(NamedTuple):
    """The arrays have one entry a row."""

    xyz: np.ndarray
    ping: np.ndarray | None = None
    time: np.ndarray | None = None
    rejected: np.ndarray | None = None
    crs: Crs | None = None
    beam: np.ndarray | None = None  # Only raw sonar files give it, and the next.
    record_pings: np.ndarray | None = None  # An entry a datagram, not a row: its ping's number.


def clock_names(names: Iterable[str]) -> dict[str, str]:
    """Which of these columns hold the ``ping``, the ``time`` and the ``date``."""
    found: dict[str, str] = {}
    for name in names:
        letters = re.sub(r"[(\[].*|[^a-z]", "", name.lower())
        found |= {role: name for role in _CLOCKS.keys() - found if re.fullmatch(_CLOCKS[role], letters)}
    return found


def check_count(count: int, name: object) -> None:
    if count > MAX_SOUNDINGS:
        raise InputError(f"{name} has over {MAX_SOUNDINGS:,} soundings; split it")


def check_complete(count: int, promised: int, path: object) -> None:
    if count != promised:
        raise InputError(f"{path} has {count:,} points, but its header says {promised:,}")
