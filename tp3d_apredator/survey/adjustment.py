"""``adjust``: a survey's lines in, the same lines with their navigation corrected out."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from pathlib import Path

from tp3d_apredator.errors import InputError, import_extra
from tp3d_apredator.io.crs import Crs, check_same_crs, parse_crs
from tp3d_apredator.io.raw import RAW_SUFFIXES
from tp3d_apredator.survey.backend.acceptance import Solved, solve_harmlessly
from tp3d_apredator.survey.backend.biases import TERMS
from tp3d_apredator.survey.findings import Adjustment, summarise
from tp3d_apredator.survey.frontend.crossings import compare_passes
from tp3d_apredator.survey.frontend.lines import load_line
from tp3d_apredator.survey.frontend.reference import load_reference
from tp3d_apredator.survey.frontend.ties import TieFinder
from tp3d_apredator.survey.line import Layer, Line
from tp3d_apredator.survey.mosaic import choose_grid, make_mosaic, write_geotiff
from tp3d_apredator.survey.output import folder as names
from tp3d_apredator.survey.output.folder import Folder
from tp3d_apredator.survey.output.lines import write_line
from tp3d_apredator.survey.output.navigation import write_navigation
from tp3d_apredator.survey.output.tables import write_corrections, write_residuals, write_swath
from tp3d_apredator.survey.tiefile import TIES_VERSION, read_ties, tie_table
from tp3d_apredator.survey.track import Track, name_key
from tp3d_apredator.survey.workers import Progress, Workers

type PathLike = str | os.PathLike[str]
MAX_LINES = 5000
_BYTES_AT_ONCE = 300 * 2**20  # Of the files that are open together, unless one alone is larger.
_PACKED, _PACKING = (".laz", ".npz", ".gsf"), 6  # These unpack to about this many times their size.


def adjust(
    lines: Iterable[PathLike],
    out: PathLike,
    reference: PathLike | None = None,
    *,
    fixed: Iterable[PathLike] = (),
    max_shift: float | None = None,
    ties: PathLike | None = None,
    crs: int | str | None = None,
    raw_as: str = "laz",
    weights: PathLike | None = None,
    without: Iterable[str] = (),
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Adjustment:
    """Tie the lines where they overlap, solve for their errors, and write them corrected, with a report.

    Args:
        lines: Point files or raw sonar files, in the order in which they were run unless all have times.
        out: The folder for the results. A killed run there is resumed, and a ``ties.csv`` there is used.
        reference: A GeoTIFF or BAG of an earlier survey, to which this one is tied.
        fixed: Lines, by name or path, that must not move.
        max_shift: How far two passes may be misplaced against each other. None goes by the swath's width.
        ties: A tie file to solve from, in place of finding ties.
        crs: The coordinates' projected system. Raw files are projected to it, by default to their UTM zone.
        raw_as: ``laz`` or ``csv``, the form in which raw files come out.
        weights: A folder written by ``apredator train``.
        without: What not to correct, of roll, pitch, heading, latency, refraction, tide and jumps.
        workers: How many cores to use. None is all.
        scheduler: The address of a Dask scheduler, whose workers can read ``out`` and ``weights``.
        progress: Called with a stage's name, its jobs done and its jobs in all.

    Raises:
        InputError: If a file or option is unusable. A survey with no answer is not an error.
    """
    paths, held = _paths(lines, "lines"), {name_key(path.name) for path in _paths(fixed, "fixed")}
    off = [without] if isinstance(without, str) else list(map(str, without))
    _check_options(paths, held, max_shift, raw_as, off, workers)
    tie_file, model, grid = (None if path is None else Path(path) for path in (ties, weights, reference))
    if grid and name_key(grid.name) in {name_key(path.name) for path in paths}:
        raise InputError(f"the reference and a line are both named {grid.name}")
    settings = {
        "reference": grid and str(grid),
        "fixed": [path.name for path in paths if name_key(path.name) in held],
        "without": off,
        "max_shift": max_shift and float(max_shift),
        "ties": tie_file and str(tie_file),
        "weights": str(model or "shipped"),
    }
    system, at_once = None if crs is None else parse_crs(crs), _files_at_once(paths)
    folder = Folder(Path(out), paths, raw_as, [path for path in (tie_file, grid) if path])
    with folder, closing(Workers(workers, progress, scheduler)) as pool:
        track = Track(_load(paths, folder, system, pool, at_once))
        system = system or next((line.crs for line in track.lines if line.crs), None)
        if grid:
            track = Track(track.lines, load_reference(grid, track, system, max_shift))
            system = system or track.lines[-1].crs
        # Reading even fresh ties from their file makes a second run give the very same answer.
        table = read_ties(tie_file or _own_ties(track, folder, pool, max_shift, model), track)
        still = [track.line_named[name] for name in held]
        pool.progress("solving", 0, 1)
        solved = solve_harmlessly(track, table, partial(compare_passes, track, pool), still, off)
        pool.progress("solving", 1, 1)
        pool.close()
        result = summarise(solved, still, system, settings)
        _write(solved, result, folder, system, pool, at_once)
    return result


def _paths(given: Iterable[PathLike], name: str) -> list[Path]:
    try:
        return [Path(given)] if isinstance(given, str | os.PathLike) else list(map(Path, given))
    except TypeError as error:
        raise InputError(f"{name} must be paths of files") from error


def _check_options(
    paths: list[Path],
    held: set[str],
    max_shift: float | None,
    raw_as: str,
    without: list[str],
    workers: int | None,
) -> None:
    if unknown := set(without) - set(TERMS):
        raise InputError(f"without takes {', '.join(TERMS)}; not {min(unknown)}")
    if not 0 < len(paths) <= MAX_LINES:
        raise InputError(f"give from 1 to {MAX_LINES:,} lines, not {len(paths):,}")
    if missing := next((path for path in paths if not path.is_file()), None):
        raise InputError(f"{missing} is not a file")
    if unknown := held - {name_key(path.name) for path in paths}:
        raise InputError(f"{min(unknown)} is to be held fixed, but is not among the lines")
    if len(held) == len(paths):
        raise InputError("every line is held fixed, which leaves nothing to adjust")
    if max_shift is not None and not 0 < max_shift < float("inf"):
        raise InputError(f"max_shift must be a length above zero, not {max_shift}")
    if raw_as not in names.RAW_FORMS:
        raise InputError(f"raw_as must be laz or csv, not {raw_as}")
    if workers is not None and workers < 1:
        raise InputError(f"workers must be 1 or more, not {workers}")
    if raw_as == "laz" and any(path.suffix.lower() in RAW_SUFFIXES for path in paths):
        import_extra("laspy", "raw")


def _files_at_once(paths: list[Path]) -> int:
    largest = max(path.stat().st_size * (_PACKING if path.suffix.lower() in _PACKED else 1) for path in paths)
    return max(_BYTES_AT_ONCE // max(largest, 1), 1)


def _load(paths: list[Path], folder: Folder, system: Crs | None, pool: Workers, at_once: int) -> list[Line]:
    """Raw files come last, and go to the system of the first line that names one."""
    lines: dict[Path, Line] = {}
    raw = [path for path in paths if path.suffix.lower() in RAW_SUFFIXES]
    stages = {
        "reading": [path for path in paths if path not in raw],
        "reading the first raw file": raw[:1],
        "reading raw files": raw[1:],
    }
    for stage, some in stages.items():
        jobs = [partial(load_line, path, folder.scratch / str(paths.index(path)), system) for path in some]
        for line in pool.in_threads(stage, jobs, at_once) if jobs else ():
            lines[line.path], system = line, system or line.crs
            check_same_crs(line.path, line.crs, "the survey", system)
    return [lines[path] for path in paths]


def _own_ties(
    track: Track, folder: Folder, pool: Workers, max_shift: float | None, model: Path | None
) -> Path:
    """The folder's tie file, made now unless it is already there."""
    lines = [(line.name, line.digest, line.crs) for line in track.lines]
    survey = hashlib.sha256(
        json.dumps([lines, max_shift and float(max_shift), str(model)]).encode()
    ).hexdigest()
    if folder.has_ties_for(survey):
        pool.progress(f"using {folder.ties}", 1, 1)
        return folder.ties
    pool.keep_journal(folder.journal, f"{survey} {TIES_VERSION}")
    table = tie_table(track, TieFinder(track, pool, model and model.absolute()).find(max_shift))
    table.to_csv(folder.scratch / names.TIES, index=False, errors="replace")
    folder.keep_ties(folder.scratch / names.TIES, survey)
    return folder.ties


def _write(
    solved: Solved, result: Adjustment, folder: Folder, system: Crs | None, pool: Workers, at_once: int
) -> None:
    from tp3d_apredator.survey.output.report import write_report  # Matplotlib waits for the workers' memory.

    track, corrections, into = solved.track, solved.solution.corrections, folder.staging
    jobs = []
    for index, line in enumerate(track.surveyed):
        own = corrections[track.pings_of(index)]
        jobs.append(partial(write_line, into / folder.names[line.path], line, own))
        if line.vessel:
            write_navigation(into / names.navigation_name(line.path), line, line.vessel, own)
    pool.in_threads("writing", jobs, at_once)
    grid = choose_grid(track, corrections, Layer.FULL)
    drawings: list[Callable[[], None]] = [
        lambda: write_geotiff(
            into / names.GEOTIFF, make_mosaic(track, corrections, grid, Layer.FULL), system
        ),
        partial(write_report, into / names.REPORT, solved, result, grid.cell),
    ]
    pool.in_threads("gridding", drawings, 2)
    write_corrections(into / names.CORRECTIONS, track, corrections)
    write_swath(into / names.SWATH, track, corrections)
    write_residuals(into / names.RESIDUALS, solved)
    (into / names.SUMMARY).write_text(json.dumps(result.to_dict(), indent=2) + "\n")
    folder.publish()
