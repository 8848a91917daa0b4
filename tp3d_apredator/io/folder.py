"""A command's output folder, in which it replaces only the files that it wrote itself."""

import errno
import json
import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from filelock import FileLock

from tp3d_apredator.errors import InputError
from tp3d_apredator.io.files import digest, whole_file

_SCRATCH, _LOCK = ".apredator-scratch-", "lock"
_FULL = 1 << 16  # Free bytes.


class OutputFolder:
    """Write into ``staging``, then ``publish``. A hidden manifest keeps the digest of each file published.

    Args:
        names: All that the command may write. The last vouches for the rest, so it appears last.
        vouched: The files of an earlier run in a folder that has no manifest.
    """

    def __init__(
        self,
        path: Path,
        command: str,
        names: Sequence[str],
        inputs: Iterable[Path] = (),
        vouched: Callable[[Path], Iterable[str]] = lambda path: (),
    ) -> None:
        self.path, self._names, self._command = path, names, command
        self._manifest = path / f".apredator-{command}.json"
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file, not a folder; choose another --out")
        self._own: dict[str, list[str]] = read_json(self._manifest).get("files", {})
        if not self._manifest.exists():
            self._own = {name: [digest(path / name)] for name in vouched(path) if (path / name).is_file()}
        elif not self._own:
            raise self.foreign(self._manifest)
        taken = {_identity(file): file for file in inputs if file.exists()}
        for file in (path / name for name in names):
            if file.exists() and (same := taken.get(_identity(file))):
                raise InputError(f"{same} is an input and would be overwritten; choose another --out")
        self._check()

    def __enter__(self) -> Self:
        self._is_new = not self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        for lock in self.path.glob(f"{_SCRATCH}*/{_LOCK}"):
            with suppress(OSError), FileLock(lock, timeout=0):  # Only a killed run's is free.
                shutil.rmtree(lock.parent, ignore_errors=True)
        self.scratch = Path(tempfile.mkdtemp(prefix=_SCRATCH, dir=self.path))
        self._lock = FileLock(self.scratch / _LOCK)
        self._lock.acquire()
        self.staging = self.scratch / "outputs"
        self.staging.mkdir()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        # Some libraries report a full disk in words of their own.
        is_full = isinstance(error, Exception) and shutil.disk_usage(self.path).free < _FULL
        self._lock.release()
        shutil.rmtree(self.scratch, ignore_errors=True)
        if self._is_new and not any(self.path.iterdir()):
            self.path.rmdir()
        if is_full and not isinstance(error, InputError):
            raise OSError(errno.ENOSPC, "No space left on device", str(self.path)) from error

    def publish(self) -> None:
        """Move the staged files in, and delete an earlier run's that this one has no answer for."""
        self._check()
        new = {file.name: [digest(file)] for file in self.staging.iterdir()}
        # A kill halfway leaves files of both runs, so both count until the end.
        self._record(self._own | {name: self._own.get(name, []) + new[name] for name in new})
        (self.path / self._names[-1]).unlink(missing_ok=True)
        for name in self._names:
            if name in new:
                (self.staging / name).replace(self.path / name)
            else:
                (self.path / name).unlink(missing_ok=True)
        with suppress(OSError):  # The record above serves too.
            self._record({name: self._own[name] for name in self._own.keys() - self._names} | new)

    def foreign(self, file: Path) -> InputError:
        return InputError(
            f"{file} exists, and is no earlier result of `{self._command}`, or has been edited; "
            "move it away or choose another --out"
        )

    def _check(self) -> None:
        for name in self._names:
            if (file := self.path / name).exists(follow_symlinks=False) and not (
                name in self._own and file.is_file(follow_symlinks=False) and digest(file) in self._own[name]
            ):
                raise self.foreign(file)

    def _record(self, files: dict[str, list[str]]) -> None:
        with whole_file(self._manifest) as manifest:
            manifest.write_text(json.dumps({"version": 1, "files": files}, sort_keys=True))


def read_json(path: Path) -> dict[str, Any]:
    """Empty unless the file holds a JSON object."""
    with suppress(OSError, ValueError):
        if isinstance(content := json.loads(path.read_bytes()), dict):
            return content
    return {}


def _identity(path: Path) -> tuple[int, int]:
    return path.stat().st_dev, path.stat().st_ino
