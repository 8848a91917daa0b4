"""Ties: places on the seabed that two passes both saw, and how far apart the navigation put them."""

from typing import NamedTuple, Self

import numpy as np

CONTRADICTED = "the other ties contradict it"


class Ties(NamedTuple):
    """What ping ``source`` put at ``place``, ping ``target`` put at ``place + offset``, as recorded."""

    pair: np.ndarray  # Ties from one pair of submaps share a number.
    source: np.ndarray
    target: np.ndarray
    place: np.ndarray  # (ties, 2)
    offset: np.ndarray  # (ties, 3). NaN for a pair that gave no tie.
    covariance: np.ndarray  # (ties, 2, 2), of the horizontal offset.
    sigma_z: np.ndarray
    use: np.ndarray
    note: np.ndarray

    @classmethod
    def from_rows(cls, rows: list[tuple]) -> Self:
        columns = zip(*rows, strict=True) if rows else [()] * len(cls._fields)
        layout = (int, ()), (int, ()), (int, ()), (float, (2,)), (float, (3,)), (float, (2, 2))
        kinds = (*layout, (float, ()), (bool, ()), (object, ()))
        return cls(
            *(np.array(c, kind).reshape(-1, *shape) for c, (kind, shape) in zip(columns, kinds, strict=True))
        )

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(*(column[rows] for column in self))
