"""Ties: places on the seabed that two passes both saw, and how far apart the navigation put them."""

from typing import NamedTuple, Self

import numpy as np

CONTRADICTED = "the other ties contradict it"
UNCLOSED = "no loop closure confirms it"
_FIRM, _LOOSEST = 0.005, 0.25  # In swath widths.


class Ties(NamedTuple):
    """What ping ``source`` put at ``place``, ping ``target`` put at ``place + offset``, as recorded."""

    pair: np.ndarray  # Ties from one pair of submaps share a number.
    source: np.ndarray
    target: np.ndarray
    place: np.ndarray  # (ties, 3)
    offset: np.ndarray  # (ties, 3). NaN for a pair that gave no tie.
    covariance: np.ndarray  # (ties, 2, 2), of the horizontal offset.
    slope: np.ndarray  # (ties, 2), of the seabed. It turns the horizontal error into an error of dz,
    sigma_z: np.ndarray  # and this is the deviation of the rest.
    use: np.ndarray
    note: np.ndarray

    @classmethod
    def from_rows(cls, rows: list[tuple]) -> Self:
        columns = zip(*rows, strict=True) if rows else [()] * len(cls._fields)
        layout = (int, ()), (int, ()), (int, ()), (float, (3,)), (float, (3,)), (float, (2, 2))
        kinds = (*layout, (float, (2,)), (float, ()), (bool, ()), (object, ()))
        return cls(
            *(np.array(c, kind).reshape(-1, *shape) for c, (kind, shape) in zip(columns, kinds, strict=True))
        )

    @property
    def deviations(self) -> np.ndarray:
        """The expected length of each one's horizontal error."""
        return np.sqrt(np.trace(self.covariance, axis1=1, axis2=2))

    def placing(self, width: float) -> np.ndarray:
        """Those that fix the position in at least one direction. The rest give only a depth."""
        (xx, xy), (_, yy) = self.covariance.transpose(1, 2, 0)
        rows: np.ndarray = (xx + yy) / 2 - np.hypot((xx - yy) / 2, xy) < (_LOOSEST * width) ** 2
        return rows

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(*(column[rows] for column in self))

    def firm(self, among: np.ndarray, width: float) -> np.ndarray:
        """Those of ``among`` that fix the position well both ways, or else their best tenth."""
        best = np.quantile(self.deviations[among], 0.1) if among.any() else 0.0
        rows: np.ndarray = among & (self.deviations <= max(_FIRM * width, best))
        return rows


def densest_half(values: np.ndarray) -> tuple[float, float]:
    """The mean and the deviation of the commonest values, whatever nearly half of the rest do."""
    ordered, count = np.sort(values), len(values) // 2 + 1
    spans = ordered[count - 1 :] - ordered[: len(values) - count + 1]
    return float(ordered[spans.argmin() :][:count].mean()), 0.74 * float(spans.min())
