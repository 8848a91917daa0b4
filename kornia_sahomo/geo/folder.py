"""A run's folder: each frame's files, and the records that let a rerun skip it."""

import json
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from mmap import ACCESS_READ, mmap
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, cast

import joblib

from kornia_sahomo.errors import InputError
from kornia_sahomo.geo.location import FORMAT_VERSION, Location
from kornia_sahomo.geo.reference import Reference
from kornia_sahomo.io.outputs import Outputs
from kornia_sahomo.io.raster import Raster, files_of

GEOJSON, PICTURE, POSES, MOSAIC = "footprints.geojson", "footprints.png", "poses.geo.txt", "mosaic.tif"
WORK = ".sahomo-work"  # what each job found
_SUFFIXES = ".location.json", ".warped.tif", ".gcps.vrt", ".warped.tif.aux.xml"


class Names(NamedTuple):
    record: str
    warped: str
    control_points: str
    sidecar: str


class Record(NamedTuple):
    location: Location
    frame: Path
    warped: Path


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
    """`done` holds the frames that need no work, `names` their files, and `keys` marks of their inputs."""

    def __init__(
        self,
        path: Path,
        reference: Reference,
        dem: Raster | None,
        frames: list[Path],
        settings: dict[str, Any],
    ) -> None:
        maps = [x.path for x in (reference, dem) if x]
        files = {x: files_of(x) for x in (*maps, *frames) if isinstance(x, Path) and x.is_file()}
        super().__init__(path, (GEOJSON, PICTURE, POSES), chain(*files.values()))
        own, *terrain = (_fingerprint(files[x]) if isinstance(x, Path) else reference.version for x in maps)
        self._shared = {
            "reference": own,
            "settings": json.loads(
                json.dumps(settings | {"dem": terrain}, default=lambda array: array.tolist())
            ),
        }
        self._owners: dict[str, Path] = {}
        self.names = {frame: self._names(frame) for frame in frames if frame in files}
        self._made_from = {
            frame: {"frame": _fingerprint(files[frame]), **self._shared} for frame in self.names
        }
        self.keys = {frame: joblib.hash(json.dumps(x)) for frame, x in self._made_from.items()}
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

    def records(self) -> list[Record]:
        """Of every frame here that was searched for on this reference."""
        found = []
        for path in sorted(self.folder.glob(f"*{_SUFFIXES[0]}")):
            if (stored := _read(path)) and stored[1]["reference"] == self._shared["reference"]:
                warped = path.with_name(path.name.removesuffix(_SUFFIXES[0]) + _SUFFIXES[1])
                found.append(Record(stored[0], Path(stored[1]["frame"][0]), warped))
        return found

    def write_through(self, name: str, write: Callable[[Path], None]) -> None:
        """For a file that is too large for memory, and that a library writes by its path."""
        with TemporaryDirectory(prefix=".partial-", dir=self.folder) as drafts:
            write(draft := Path(drafts) / name)
            with draft.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as content:
                self.write(name, cast(bytes, content))
