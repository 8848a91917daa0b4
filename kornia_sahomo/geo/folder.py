"""A run's folder: each frame's files, and the records that let a rerun skip it."""

import json
import os
import zlib
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

from kornia_sahomo.errors import InputError
from kornia_sahomo.geo.location import FORMAT_VERSION, Location
from kornia_sahomo.io.files import whole_file

_SUFFIXES = ".location.json", ".warped.tif", ".gcps.vrt"


class Files(NamedTuple):
    record: Path
    warped: Path
    control_points: Path


def fingerprint(path: Path) -> list[Any]:
    status = path.stat()
    return [str(path.resolve()), status.st_size, status.st_mtime_ns]


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _read(record: Path) -> tuple[Location, dict[str, Any]] | None:
    """A location and what it was made from, if the file is a whole record."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads(record.read_bytes())
        if stored["format_version"] == FORMAT_VERSION:
            made_from = {name: stored["made_from"][name] for name in ("frame", "reference", "settings")}
            return Location.from_dict(stored), made_from
    return None


class Folder:
    def __init__(self, path: Path, reference: Path, frames: list[Path], settings: dict[str, Any]) -> None:
        self.path, self.geojson, self.picture = path, path / "footprints.geojson", path / "footprints.png"
        self._inputs = {_identity(file) for file in (reference, *frames) if file.is_file()}
        self._shared = {
            "reference": fingerprint(reference),
            "settings": json.loads(json.dumps(settings, default=lambda array: array.tolist())),
        }
        if clash := next(filter(self._is_input, (self.geojson, self.picture)), None):
            raise InputError(f"{clash} is an input and would be overwritten; choose another folder")
        path.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=path).close()  # a folder that cannot be written fails now, and not after the search

    def _is_input(self, file: Path) -> bool:
        return file.exists() and _identity(file) in self._inputs

    def files(self, frame: Path) -> Files:
        """Named after the frame; with a mark of its path too, if that name is another's."""
        path = frame.resolve()
        for name in (frame.stem, f"{frame.stem}-{zlib.crc32(os.fsencode(path)):08x}"):
            files = Files(*(self.path / f"{name}{suffix}" for suffix in _SUFFIXES))
            stored = _read(files.record)
            owner = Path(stored[1]["frame"][0]) if stored else path
            if owner == path and not any(map(self._is_input, files)):
                return files
        raise InputError(f"the outputs of {frame} would overwrite an input; choose another folder")

    def done(self, frame: Path) -> Location | None:
        files = self.files(frame)
        if (stored := _read(files.record)) and stored[1] == self._made_from(frame):
            return stored[0] if not stored[0] or all(file.exists() for file in files) else None
        return None

    def _made_from(self, frame: Path) -> dict[str, Any]:
        return {"frame": fingerprint(frame), **self._shared}

    def clear(self, frame: Path) -> Files:
        """An earlier result would pass for this one's."""
        files = self.files(frame)
        for file in files:
            file.unlink(missing_ok=True)
        return files

    def record(self, frame: Path, files: Files, location: Location) -> None:
        """Written last, as the sign that the frame is done."""
        with whole_file(files.record) as draft:
            draft.write_text(json.dumps(location.to_dict() | {"made_from": self._made_from(frame)}) + "\n")

    def locations(self) -> list[Location]:
        """Of every frame here that was searched for on this reference."""
        records = filter(None, map(_read, sorted(self.path.glob(f"*{_SUFFIXES[0]}"))))
        return [
            location for location, made_from in records if made_from["reference"] == self._shared["reference"]
        ]
