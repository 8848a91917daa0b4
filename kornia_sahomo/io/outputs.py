"""A command's output folder, in which it replaces and deletes only what it wrote itself."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

from kornia_sahomo.errors import InputError
from kornia_sahomo.io.files import whole_file

LEDGER = ".sahomo-outputs"  # a line of JSON for each file written, with its name and SHA-256
FORMAT_VERSION = 1
_LONGEST_RECORD = 1 << 26  # bytes

# In a folder without a ledger: a kind of record, a key that it has, and the files that went with it.
_RECORDS = (
    ("result.json", "corner_error", ("alignment.png", "warped.png", "warped.tif")),
    ("calibration.json", "log_odds", ()),
    ("evaluation.jsonl", "predicted_error", ("curves.png",)),
    ("footprints.geojson", "features", ("footprints.png",)),
    (
        "*.location.json",
        "made_from",
        ("{}.warped.tif", "{}.gcps.vrt", "footprints.geojson", "footprints.png"),
    ),
)


def _entry(name: str, sha256: str) -> bytes:
    return json.dumps({"format_version": FORMAT_VERSION, "name": name, "sha256": sha256}).encode()


def _entry_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return _entry(path.name, hashlib.file_digest(file, "sha256").hexdigest())


def _vouched_for(folder: Path) -> Iterator[Path]:
    for pattern, key, outputs in _RECORDS:
        for path in filter(Path.is_file, folder.glob(pattern)):
            with path.open("rb") as file, suppress(ValueError, TypeError, KeyError):
                record = json.loads(
                    (file.readline if path.suffix == ".jsonl" else file.read)(_LONGEST_RECORD)
                )
                if record["format_version"] == 1 and key in record:
                    stem = path.name.removesuffix(pattern[1:])
                    # A frame that was not placed had no files of its own.
                    names = [name.format(stem) for name in outputs if "{}" not in name or record["success"]]
                    yield from filter(Path.is_file, [path, *(folder / name for name in names)])


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


class Outputs:
    """Checks `names` at once, so that a command stops before its work and not after."""

    def __init__(self, folder: Path, names: Iterable[str] = (), inputs: Iterable[Path] = ()) -> None:
        self.folder, self._ledger = folder, folder / LEDGER
        self._inputs = {_identity(path) for path in inputs if path.is_file()}
        if self._ledger.exists():
            self._written = set(self._ledger.read_bytes().splitlines())
        else:
            self._written = set(map(_entry_of, set(_vouched_for(folder))))
        self.check(*names)
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()  # a folder that cannot be written fails now

    def is_input(self, name: str) -> bool:
        path = self.folder / name
        return path.exists() and _identity(path) in self._inputs

    def is_own(self, name: str) -> bool:
        path = self.folder / name
        return path.is_file() and not self.is_input(name) and _entry_of(path) in self._written

    def check(self, *names: str) -> None:
        for name in names:
            if os.path.lexists(path := self.folder / name) and not self.is_own(name):
                why = (
                    "is an input"
                    if self.is_input(name)
                    else "was not written by sahomo, or has been changed,"
                )
                raise InputError(f"{path} {why} and would be overwritten; move it, or choose another folder")

    def remove(self, *names: str) -> None:
        """Those that are ours. An earlier result would pass for a later one's."""
        for name in filter(self.is_own, names):
            (self.folder / name).unlink()

    def write(self, name: str, content: bytes) -> None:
        self._claim(name, _entry(name, hashlib.sha256(content).hexdigest()))
        with whole_file(self.folder / name) as draft:
            draft.write_bytes(content)

    def claim(self, draft: Path) -> None:
        """For a finished draft that was too large for `write`, before it takes its place."""
        self._claim(draft.name, _entry_of(draft))

    def _claim(self, name: str, entry: bytes) -> None:
        """The entry goes before its file, so that a killed run leaves no file without one."""
        self.check(name)
        if not self._ledger.exists():
            with whole_file(self._ledger) as draft:
                draft.write_bytes(b"\n".join(sorted(self._written | {entry})))
        elif entry not in self._written:
            with self._ledger.open("ab") as ledger:
                ledger.write(b"\n" + entry)
        self._written.add(entry)
