"""From what the user names to frames' files: a folder's images, and a video's stills."""

import os
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from kornia_sahomo.errors import InputError
from kornia_sahomo.io import video
from kornia_sahomo.io.outputs import Outputs

_IMAGES = ".bmp", ".jp2", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"


class Input(NamedTuple):
    name: str  # as results call it
    path: Path
    video: str = ""  # that it is a still of
    error: str = ""


def _in_natural_order(path: Path) -> list[str | int]:
    return [int(x) if x.isdecimal() else x for x in re.split(r"(\d+)", path.name.casefold())]


def listed(frames: Iterable[Path], others: list[Path], out: Outputs | None) -> Iterator[Path]:
    """A folder gives its images and videos, but not `others`, such as the reference, nor earlier results."""
    for path in frames:
        if not path.is_dir():
            yield path
            continue
        here = out is not None and path.samefile(out.folder)
        files = [
            file
            for file in sorted(path.iterdir(), key=_in_natural_order)
            if file.suffix.lower() in _IMAGES + video.SUFFIXES and file.is_file() and file.name[0] != "."
            if not any(map(file.samefile, others)) and not (out and here and out.is_own(file.name))
        ]
        if not files:
            raise InputError(f"the folder {path} holds no images or videos")
        yield from files


def expanded(paths: list[Path], every: int | None, out: Outputs) -> Iterator[Input]:
    """Stills go in `out`, and one that is there already stays untouched, so that it counts as done."""
    stems: dict[str, Path] = {}
    for path in paths:
        if path.suffix.lower() not in video.SUFFIXES:
            yield Input(str(path), path)
            continue
        alone = stems.setdefault(path.stem.casefold(), path.resolve()) == path.resolve()
        stem = path.stem if alone else f"{path.stem}-{zlib.crc32(os.fsencode(path.resolve())):08x}"
        stills = video.stills(path, every)
        while True:
            try:
                number, content = next(stills)
            except StopIteration:
                break
            except InputError as error:
                yield Input(str(path), path, error=str(error))
                break
            still = out.folder / f"{stem}-{number:06}.jpg"
            if not (out.is_own(still.name) and still.read_bytes() == content):
                out.write(still.name, content)
            yield Input(f"{path}#{number}", still, str(path))
