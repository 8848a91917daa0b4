"""What stacking a capture returns."""

from dataclasses import asdict, dataclass
from typing import Any

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Band:
    """One of a capture's files."""

    file: str | None  # None if the capture lacks it
    name: str
    status: str  # first, aligned, borrowed, refused, missing or unreadable
    reason: str = ""  # empty for the first two
    error: float | None = None  # the median residual of its tie points, in the first band's pixels

    def __bool__(self) -> bool:
        return self.status in ("first", "aligned", "borrowed")


@dataclass(frozen=True)
class Stack:
    """A capture. It is true when every band has its place."""

    name: str
    bands: tuple[Band, ...]
    out: str | None = None  # the TIFF that was written

    @property
    def success(self) -> bool:
        return all(self.bands)

    @property
    def reason(self) -> str:
        return "; ".join(band.reason for band in self.bands if not band)

    def __bool__(self) -> bool:
        return self.success

    def to_dict(self) -> dict[str, Any]:
        """The form that the command line prints."""
        return {
            "format_version": FORMAT_VERSION,
            "success": self.success,
            "reason": self.reason,
            **asdict(self),
        }
