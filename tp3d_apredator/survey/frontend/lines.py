"""Reading a file into a line."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from tp3d_apredator.errors import InputError
from tp3d_apredator.geometry.cleaning import are_placed, check_projected
from tp3d_apredator.io.crs import Crs
from tp3d_apredator.io.files import digest, save_array
from tp3d_apredator.io.las import LAS_SUFFIXES
from tp3d_apredator.io.points import READERS, read_soundings
from tp3d_apredator.io.raw import VesselTrack, raw_readers
from tp3d_apredator.io.soundings import Soundings
from tp3d_apredator.survey.frontend.course import find_course
from tp3d_apredator.survey.frontend.pings import BY_NUMBER, Pings, find_pings
from tp3d_apredator.survey.frontend.strips import Labels, read_labels, split_looks, split_strips
from tp3d_apredator.survey.frontend.submaps import Rows, cut_submaps
from tp3d_apredator.survey.line import Course, Layer, Line, Submap


def load_line(path: Path, folder: Path, crs: Crs | None) -> Line:
    """Read the whole file, and leave in ``folder`` what the later stages need of it."""
    vessels: list[VesselTrack] = []
    soundings = read_soundings(path, READERS | raw_readers(crs, vessels.append))
    xyz, vessel = soundings.xyz, next(iter(vessels), None)
    placed, trusted = _usable(soundings, path)
    is_las = path.suffix.lower() in LAS_SUFFIXES
    labels = read_labels(path) if is_las else Labels(trusted)
    layers = {Layer.BED: labels.is_bed} | ({} if labels.is_cover is None else {Layer.COVER: labels.is_cover})
    times = soundings.time if soundings.ping is None else None  # Counted pings need no pauses.
    folder.mkdir()

    of_row, first = np.full(len(xyz), -1, np.int32), 0
    strips: list[Pings] = []
    courses: list[Course] = []
    submaps: list[Submap] = []
    for rows in split_strips(placed, times, None if soundings.ping is not None else labels.sources):
        pings = find_pings(soundings, rows, trusted[rows])
        is_height = labels.is_lidar or (is_las and np.median(pings.centres[:, 2]) > 0)
        recorded = vessel.at(pings.numbers) if vessel and pings.found_by == BY_NUMBER else None
        course = find_course(pings, recorded, may_be_afloat=not is_height)
        of_row[rows] = first + pings.of_row
        rows, own = rows[trusted[rows]], pings.of_row[trusted[rows]]
        looks = np.zeros(len(rows), np.int8)
        if not pings.are_swaths:
            looks = split_looks(xyz[rows], course.advances.cumsum()[own])
        for look in np.unique(looks).tolist():
            seen = Rows(rows[looks == look], own[looks == look], look)
            for submap in cut_submaps(xyz, layers, seen, course, pings.width, folder / str(first)):
                submaps.append(
                    replace(submap, pings=slice(first + submap.pings.start, first + submap.pings.stop))
                )
        strips.append(pings)
        courses.append(course)
        first += len(pings.numbers)
    save_array(folder / "pings.npy", of_row)

    main, course = (
        max(strips, key=lambda s: len(s.of_row)),
        Course(*map(np.concatenate, zip(*courses, strict=True))),
    )
    area = sum(strip.width * own.advances.sum() for strip, own in zip(strips, courses, strict=True))
    count = max((trusted & labels.is_bed).sum(), 1)
    spacing = max(np.median(course.advances), main.width * first / count) if main.are_swaths else 0.0
    clocks = [strip.times for strip in strips if strip.times is not None]
    return Line(
        path,
        digest(path),
        len(xyz),
        soundings.crs,
        main.found_by,
        main.width,
        float(spacing if spacing and not labels.is_lidar else np.sqrt(area / count)),
        main.numbers if len(strips) == 1 else np.arange(first),
        np.concatenate(clocks) if len(clocks) == len(strips) else None,
        course,
        submaps,
        folder / "pings.npy",
        soundings.time is not None and bool(np.isnan(soundings.time).all()),
        labels.is_lidar,
        soundings.record_pings,
        vessel,
    )


def _usable(soundings: Soundings, path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The rows that are soundings, and those of them that are not rejected."""
    placed = are_placed(soundings.xyz)
    if (count := int(placed.sum())) < 3:
        raise InputError(f"{path} has {count} sounding{'s' * (count != 1)}, which is no line; leave it out")
    trusted = placed if soundings.rejected is None else placed & ~soundings.rejected
    trusted = trusted if trusted.any() else placed
    step = int(trusted.sum()) // 100_000 + 1
    check_projected(soundings.xyz[np.flatnonzero(trusted)[::step]], str(path))
    return placed, trusted
