"""The output folder: what goes in it, what it must not replace, and what a killed run leaves there."""

import hashlib
import json
import shutil
from contextlib import suppress
from pathlib import Path

from tp3d_apredator.errors import InputError
from tp3d_apredator.io.files import whole_file
from tp3d_apredator.io.raw import RAW_SUFFIXES
from tp3d_apredator.survey.track import name_key

TIES, RESIDUALS, CORRECTIONS = "ties.csv", "residuals.csv", "corrections.csv"
GEOTIFF, REPORT, SUMMARY = "bathymetry.tif", "report.html", "summary.json"
_STAMP_VERSION = 1


class Folder:
    def __init__(self, path: Path, lines: list[Path], raw_as: str, ties: Path | None) -> None:
        """Fails before the work, not after it."""
        self.path, self.ties = path, path / TIES
        self.journal, self._stamp = path / ".journal.jsonl", path / ".ties.json"
        self.scratch = path / ".scratch"
        self.staging = self.scratch / "outputs"
        self.names = {
            line: f"{line.stem}.{raw_as}" if line.suffix.lower() in RAW_SUFFIXES else line.name
            for line in lines
        }
        taken = dict.fromkeys((TIES, RESIDUALS, CORRECTIONS, GEOTIFF, REPORT, SUMMARY), "a result")
        for line in lines:
            if (name := name_key(self.names[line])) in taken:
                raise InputError(
                    f"{line} and {taken[name]} would both be written as {name}; rename or drop it"
                )
            taken[name] = str(line)
        is_ours = self._stamp.exists() or (path / RESIDUALS).exists()
        inputs = {_identity(file): file for file in (*lines, *filter(None, [ties])) if file.exists()}
        for name in (*self.names.values(), RESIDUALS, CORRECTIONS, GEOTIFF, REPORT, SUMMARY):
            if (path / name).is_dir():
                raise InputError(f"{path / name} is a folder; choose another --out")
            if (path / name).exists() and (same := inputs.get(_identity(path / name))):
                raise InputError(f"{same} is an input and would be overwritten; choose another --out")
            if (path / name).exists() and not is_ours:
                raise InputError(f"{path / name} exists, and is no earlier result; choose another --out")

    def __enter__(self) -> Folder:
        self._is_new = not self.path.exists()
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.staging.mkdir(parents=True)
        return self

    def __exit__(self, *error: object) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
        if self._is_new and not any(self.path.iterdir()):
            self.path.rmdir()

    def has_ties_for(self, survey: str) -> bool:
        """Whether to solve from the tie file here. It may be replaced only if it is exactly as written."""
        if not self.ties.exists():
            return False
        stamp = {"survey": survey}  # A file of unknown origin is somebody's work.
        with suppress(OSError, ValueError):
            stamp = json.loads(self._stamp.read_text())
        if stamp.get("survey") == survey:
            return True
        if stamp.get("ties") == _digest(self.ties):
            return False
        raise InputError(
            f"{self.ties} has edits, and was made for other lines or options; "
            "name it with --ties to use it, or move it away"
        )

    def keep_ties(self, written: Path, survey: str) -> None:
        self.ties.unlink(missing_ok=True)  # Else a kill just below would stamp the old ties as these.
        with whole_file(self._stamp) as stamp:
            stamp.write_text(
                json.dumps({"version": _STAMP_VERSION, "survey": survey, "ties": _digest(written)})
            )
        written.replace(self.ties)
        self.journal.unlink(missing_ok=True)

    def publish(self) -> None:
        """The residuals, first, mark the folder as ours. The summary, last, vouches for the rest."""
        (self.path / SUMMARY).unlink(missing_ok=True)
        for file in sorted(self.staging.iterdir(), key=lambda f: (f.name == SUMMARY, f.name != RESIDUALS)):
            file.replace(self.path / file.name)


def _identity(path: Path) -> tuple[int, int]:
    return path.stat().st_dev, path.stat().st_ino


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
