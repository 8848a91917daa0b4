"""A run's folder: each frame's files, and the records that let a rerun skip it."""

import json
import os
import zlib
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from kornia_sahomo.errors import InputError
from kornia_sahomo.geo.location import FORMAT_VERSION, Location
from kornia_sahomo.io.outputs import Outputs
from kornia_sahomo.io.raster import files_of

GEOJSON, PICTURE = "footprints.geojson", "footprints.png"
_SUFFIXES = ".location.json", ".warped.tif", ".gcps.vrt", ".warped.tif.aux.xml"


class Names(NamedTuple):
    record: str
    warped: str
    control_points: str
    sidecar: str


def _fingerprint(files: list[Path]) -> list[Any]:
    return [x for path in files for x in (str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns)]


def _read(record: Path) -> tuple[Location, dict[str, Any]] | None:
    """A location and what it was made from, if the file is a whole record."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads(record.read_bytes())
        if stored["format_version"] == FORMAT_VERSION:
            made_from = {name: stored["made_from"][name] for name in ("frame", "reference", "settings")}
            return Location.from_dict(stored), made_from
    return None


class Folder(Outputs):
    """`done` holds the frames that need no work, and `names` the files of each frame."""

    def __init__(self, path: Path, reference: Path, frames: list[Path], settings: dict[str, Any]) -> None:
        files = {image: files_of(image) for image in (reference, *frames) if image.is_file()}
        super().__init__(path, (GEOJSON, PICTURE), chain(*files.values()))
        self._shared = {
            "reference": _fingerprint(files[reference]),
            "settings": json.loads(json.dumps(settings, default=lambda array: array.tolist())),
        }
        self._owners: dict[str, Path] = {}
        self.names = {frame: self._names(frame) for frame in frames if frame in files}
        self._made_from = {
            frame: {"frame": _fingerprint(files[frame]), **self._shared} for frame in self.names
        }
        self.done: dict[Path, Location] = {}
        for frame, names in self.names.items():
            stored = _read(path / names.record)
            whole = (path / names.warped).exists() and (path / names.control_points).exists()
            if stored and stored[1] == self._made_from[frame] and (whole or not stored[0]):
                self.done[frame] = stored[0]
            else:
                self.check(names.record, names.warped, names.control_points)

    def _names(self, frame: Path) -> Names:
        """After the frame; with a mark of its path too, if that name is another frame's or an input's."""
        path = frame.resolve()
        for stem in (frame.stem, f"{frame.stem}-{zlib.crc32(os.fsencode(path)):08x}"):
            names = Names(*(stem + suffix for suffix in _SUFFIXES))
            stored = _read(self.folder / names.record)
            # Some file systems ignore case.
            owner = Path(stored[1]["frame"][0]) if stored else self._owners.setdefault(stem.casefold(), path)
            if owner == path and not any(map(self.is_input, names)):
                return names
        raise InputError(f"the outputs of {frame} would overwrite an input; choose another folder")

    def record(self, frame: Path, location: Location) -> None:
        """Written last, as the sign that the frame is done."""
        record = location.to_dict() | {"made_from": self._made_from[frame]}
        self.write(self.names[frame].record, json.dumps(record).encode() + b"\n")

    def locations(self) -> list[Location]:
        """Of every frame here that was searched for on this reference."""
        records = filter(None, map(_read, sorted(self.folder.glob(f"*{_SUFFIXES[0]}"))))
        return [
            location for location, made_from in records if made_from["reference"] == self._shared["reference"]
        ]
