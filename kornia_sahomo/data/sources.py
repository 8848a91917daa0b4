"""Finding source images on disk, and splitting them for validation."""

from __future__ import annotations

import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kornia_sahomo.errors import InputError
from kornia_sahomo.io.images import read_rgb

_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
_VALIDATION_ONE_IN = 8


class Source(NamedTuple):
    """A photo, or two pixel-aligned images from different sensors."""

    path: Path
    other: Path | None = None

    def read(self) -> tuple[np.ndarray, np.ndarray | None]:
        visible, other = read_rgb(self.path), read_rgb(self.other) if self.other else None
        if other is not None and other.shape != visible.shape:
            raise InputError(f"{self.path} and {self.other} differ in size, so they are not pixel-aligned")
        return visible, other

    @property
    def place(self) -> str:
        """`site_17.jpg` and `site_18.jpg` may overlap, so all that share a first word stay together."""
        return self.path.stem.split("_")[0]


def find_sources(folder: Path) -> list[Source]:
    """Every image below `folder`. Files of one name in sibling folders `a` and `b` are an aligned pair."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    paths = {path for path in folder.rglob("*") if path.suffix.lower() in _SUFFIXES and path.name[0] != "."}
    partners = {path: path.parent.with_name("b") / path.name for path in paths if path.parent.name == "a"}
    partners = {path: other for path, other in partners.items() if other in paths}
    if not paths:
        raise InputError(f"{folder} holds no images")
    return [Source(path, partners.get(path)) for path in sorted(paths - set(partners.values()))]


def split_sources(sources: list[Source]) -> tuple[list[Source], list[Source]]:
    """Training and validation sources. No place is in both."""
    places = sorted({source.place for source in sources}, key=lambda place: zlib.crc32(place.encode()))
    if len(places) < 2:
        raise InputError(
            "training needs images of two places or more; names that share a first word are one place"
        )
    held_out = set()
    for paired in (False, True):
        alike = {source.place for source in sources if (source.other is not None) == paired}
        held_out |= set([place for place in places if place in alike][1::_VALIDATION_ONE_IN])
    held_out = held_out or {places[1]}
    return [s for s in sources if s.place not in held_out], [s for s in sources if s.place in held_out]
