"""A survey's output folder: its files' names, its ties, and the journal that a killed run leaves there."""

import json
from collections.abc import Iterator
from pathlib import Path

from tp3d_apredator.errors import InputError
from tp3d_apredator.io.files import digest, whole_file
from tp3d_apredator.io.folder import OutputFolder, read_json
from tp3d_apredator.io.raw import RAW_SUFFIXES
from tp3d_apredator.survey.track import name_key

TIES, RESIDUALS, CORRECTIONS = "ties.csv", "residuals.csv", "corrections.csv"
SWATH = "swath.csv"
GEOTIFF, REPORT, SUMMARY = "bathymetry.tif", "report.html", "summary.json"
RAW_FORMS = "laz", "csv"
_FIRST_RESULTS = RESIDUALS, CORRECTIONS, GEOTIFF, REPORT, SUMMARY  # Those of a version 1 summary.
_RESULTS = SWATH, *_FIRST_RESULTS
_STAMP_VERSION = 1


class Folder(OutputFolder):
    def __init__(self, path: Path, lines: list[Path], raw_as: str, others: list[Path]) -> None:
        """Fails before the work, not after it. ``others`` are the inputs that are no lines."""
        self.ties, self.journal, self._stamp = path / TIES, path / ".journal.jsonl", path / ".ties.json"
        self.names = {line: _output_name(line, raw_as) for line in lines}
        taken = dict.fromkeys((TIES, *_RESULTS), "a result")
        for line in lines:
            if (name := name_key(self.names[line])) in taken:
                raise InputError(
                    f"{line} and {taken[name]} would both be written as {name}; rename or drop it"
                )
            taken[name] = str(line)
        outputs = [
            *self.names.values(),
            *(navigation_name(line) for line in lines if _is_raw(line)),
            *_RESULTS,
        ]
        super().__init__(path, "adjust", outputs, lines + others, _vouched_by_summary)
        if self._stamp.exists() and "survey" not in read_json(self._stamp):
            raise self.foreign(self._stamp)
        if self.journal.exists() and not b'\n["'.startswith(self.journal.read_bytes().lstrip(b"\r")[:3]):
            raise self.foreign(self.journal)

    def has_ties_for(self, survey: str) -> bool:
        """Whether to solve from the tie file here. It may be replaced only if it is exactly as written."""
        if not self.ties.exists(follow_symlinks=False):
            return False
        stamp = read_json(self._stamp)
        if stamp.get("survey", survey) == survey:  # A file of unknown origin is somebody's work.
            return True
        if stamp.get("ties") == digest(self.ties):
            return False
        raise InputError(
            f"{self.ties} has edits, and was made for other lines or options; "
            "name it with --ties to use it, or move it away"
        )

    def keep_ties(self, written: Path, survey: str) -> None:
        if self.has_ties_for(survey):  # It appeared during the run.
            raise self.foreign(self.ties)
        self.ties.unlink(missing_ok=True)  # Else a kill just below would stamp the old ties as these.
        with whole_file(self._stamp) as stamp:
            stamp.write_text(
                json.dumps({"version": _STAMP_VERSION, "survey": survey, "ties": digest(written)})
            )
        written.replace(self.ties)
        self.journal.unlink(missing_ok=True)


def navigation_name(line: Path) -> str:
    return f"{line.name}.nav"


def _is_raw(line: Path) -> bool:
    return line.suffix.lower() in RAW_SUFFIXES


def _output_name(line: Path, raw_as: str) -> str:
    return f"{line.stem}.{raw_as}" if _is_raw(line) else line.name


def _vouched_by_summary(path: Path) -> Iterator[str]:
    summary = read_json(path / SUMMARY)
    if {"version", "success", "lines", "crossover", "ties_kept"} <= summary.keys():
        is_first = summary["version"] == 1
        yield from _FIRST_RESULTS if is_first else _RESULTS
        for line in summary["lines"]:
            if _is_raw(Path(line["name"])) and not is_first:
                yield navigation_name(Path(line["name"]))
            # The summary does not say in which form a raw file came out.
            forms = {_output_name(Path(line["name"]), form) for form in RAW_FORMS}
            if len(present := [name for name in forms if (path / name).exists()]) == 1:
                yield from present
