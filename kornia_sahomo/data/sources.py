"""Finding source images on disk, and splitting them for validation."""

import re
import zlib
from pathlib import Path
from typing import Literal, NamedTuple

import cv2
import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.data import layouts
from kornia_sahomo.errors import InputError
from kornia_sahomo.io.images import read_rgb

_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_VALIDATION_ONE_IN, _MOST_HELD_OUT = 8, 1000  # places


class Source(NamedTuple):
    """A photo; with `other`, two pixel-aligned images; with `truth` too, a search image and its template."""

    path: Path
    other: Path | None = None
    truth: Path | None = None

    def read(self) -> tuple[np.ndarray, np.ndarray | None]:
        """The photo, and the other image on the same pixels."""
        if self.truth:
            template, search, truth = self.read_given(cut=False)
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            size = geometry.size_of(template)
            return cv2.warpPerspective(
                search, truth, size, flags=flags, borderMode=cv2.BORDER_REPLICATE
            ), template
        if self.other is None:
            return read_rgb(self.path), None
        visible, other = (layouts.unframed(read_rgb(path), path) for path in (self.path, self.other))
        if other.shape != visible.shape:
            raise InputError(f"{self.path} and {self.other} differ in size, so they are not pixel-aligned")
        return visible, other

    def read_given(self, cut: bool = True) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The template, the search image and `search_from_template`, as the data set's protocol has them."""
        assert self.other and self.truth
        template, search = read_rgb(self.other), read_rgb(self.path)
        truth = layouts.read_truth(self.truth, geometry.size_of(template))
        margin = max(0, (len(search) - len(template)) // 2) if cut and layouts.is_label(self.truth) else 0
        inner = slice(margin, -margin or None)
        return template, search[inner, inner], geometry.translation(-margin, -margin) @ truth

    @property
    def place(self) -> str:
        """`site_17.jpg` and `site_18.jpg` may overlap, so all that share a first word stay together."""
        if self.truth and not layouts.is_label(self.truth):
            return self.path.parent.name
        return re.sub(r"^COCO_\w+\d{4}_", "", self.path.stem).split("_")[0]


def find_sources(folder: Path, purpose: Literal["train", "evaluate"] | None = None) -> list[Source]:
    """Every image below `folder`, paired as `layouts` says. A purpose selects among a data set's splits."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    paths = sorted(
        path for path in folder.rglob("*") if path.suffix.lower() in _SUFFIXES and path.name[0] != "."
    )
    if not paths:
        raise InputError(f"{folder} holds no images")
    splits = {path: layouts.split_of(path.relative_to(folder)) for path in paths}
    present = set(splits.values())
    if purpose and "train" in present and present & {"val", "test"}:
        wanted = {"train", None} if purpose == "train" else {"val" if "val" in present else "test"}
        paths = [path for path in paths if splits[path] in wanted]
    partners = {path: layouts.partners(path.absolute()) for path in paths}
    templates = {found[0] for options in partners.values() for found in options}
    return [
        Source(path, *next(iter(partners[path]), ())) for path in paths if path.absolute() not in templates
    ]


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
        held_out |= set([place for place in places if place in alike][1::_VALIDATION_ONE_IN][:_MOST_HELD_OUT])
    held_out = held_out or {places[1]}
    return [s for s in sources if s.place not in held_out], [s for s in sources if s.place in held_out]
