"""Which files are one capture, by the names that MicaSense, Parrot and DJI give them."""

import os
import re
from collections import Counter
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from kornia_sahomo.errors import InputError

# A Sequoia's and a Mavic's names hold the time, which may tick between two bands, so they go by their number.
_SCHEMES = [
    re.compile(rf"(?P<name>{name}){band}\.tiff?", re.IGNORECASE)
    for name, band in (
        (r".*IMG_(?P<number>\d{4,})", r"_(?P<band>\d\d?)"),  # RedEdge, Altum
        (r".*IMG_\d{6}_\d{6}_(?P<number>\d{4,})", r"_(?P<band>GRE|RED|REG|NIR)"),  # Sequoia
        (r".*DJI_\d{14}_(?P<number>\d{4,}).*", r"_MS_(?P<band>G|R|RE|NIR)"),  # Mavic 3 Multispectral
        (r".*DJI_(?P<number>\d{3,})", r"(?P<band>[1-5])"),  # P4 Multispectral
    )
]
_BY_WAVELENGTH = [*map(str, range(100)), "G", "GRE", "R", "RED", "RE", "REG", "NIR"]


class Capture(NamedTuple):
    name: str
    files: dict[str, Path | None]  # by band, in order. None is one that the folder's other captures have.


class _Named(NamedTuple):
    series: tuple[Path, int]  # its folder and scheme
    number: str
    name: str
    band: str
    path: Path


def _named(path: Path) -> _Named | None:
    for index, scheme in enumerate(_SCHEMES):
        if not path.name.startswith(".") and (match := scheme.fullmatch(path.name)):
            name = match["name"] + "0" * (index == 3)  # that of the P4's colour frame
            band = match["band"].upper().removeprefix("0") or "0"
            return _Named((path.parent, index), match["number"], name, band, path)
    return None


def _grouped(files: list[_Named]) -> list[Capture]:
    root, captures = os.path.commonpath([x.path.parent.absolute() for x in files]), []
    for (folder, _), series in groupby(sorted(files, key=lambda x: (x.series, x.name)), lambda x: x.series):
        members = list(series)
        bands = sorted({x.band for x in members}, key=_BY_WAVELENGTH.index)
        prefix = "".join(f"{part}_" for part in folder.absolute().relative_to(root).parts)
        previous = None
        for file in members:
            if file.number != previous or captures[-1].files[file.band]:
                captures.append(Capture(prefix + file.name, dict.fromkeys(bands)))
            captures[-1].files[file.band], previous = file.path, file.number
    if repeated := [
        name for name, count in Counter(x.name.casefold() for x in captures).items() if count > 1
    ]:
        raise InputError(f"two captures are both named {repeated[0]}; stack them into different folders")
    return captures


def _listed(folder: Path) -> list[_Named]:
    visible = (
        x for x in folder.rglob("*") if not any(p.startswith(".") for p in x.relative_to(folder).parts)
    )
    if not (files := list(filter(None, map(_named, visible)))):
        raise InputError(
            f"{folder} holds no bands named as MicaSense, Parrot or DJI do; list one capture's files"
        )
    return files


def captures_of(paths: list[Path]) -> list[Capture]:
    """Folders, or files that repeat a band, are a flight. Other files are one capture, in their order."""
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} is not a file or a folder")
    if paths and all(map(Path.is_dir, paths)):
        return _grouped(list({x.path.resolve(): x for folder in paths for x in _listed(folder)}.values()))
    if any(map(Path.is_dir, paths)):
        raise InputError("give folders, or one capture's files, but not both")
    if len(paths) < 2:
        raise InputError("stacking takes at least two bands, or a folder")
    named = list(filter(None, map(_named, dict.fromkeys(paths))))
    if len({x.band for x in named}) < len(named) > len({(x.series, x.number) for x in named}) > 1:
        return _grouped(named)
    common = os.path.commonprefix([x.stem for x in paths]).strip("_-. ")  # noqa: RUF071
    name = named[0].name if named else common or "stack"
    return [Capture(name, {str(number): path for number, path in enumerate(paths, 1)})]
