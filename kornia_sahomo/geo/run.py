"""Placing many frames, and writing the results."""

import os
import sys
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from kornia_sahomo.errors import InputError
from kornia_sahomo.geo import RADIUS
from kornia_sahomo.geo.folder import Folder
from kornia_sahomo.geo.footprints import draw_footprints, write_geojson
from kornia_sahomo.geo.location import Location
from kornia_sahomo.geo.products import write_control_points, write_warped
from kornia_sahomo.geo.reference import Reference
from kornia_sahomo.geo.shot import open_frame, read_shot

if TYPE_CHECKING:
    from kornia_sahomo.geo.locator import Locator
    from kornia_sahomo.sahomo import SAHomo

PathLike = str | os.PathLike[str]


def locate(
    frames: PathLike | Iterable[PathLike],
    reference: PathLike,
    out: PathLike | None = None,
    *,
    near: tuple[float, float] | None = None,
    radius: float = RADIUS,
    reference_bands: Sequence[int] | None = None,
    frame_bands: Sequence[int] | None = None,
    model: SAHomo | None = None,
    progress: bool = False,
    report: Callable[[Location], object] | None = None,
) -> list[Location]:
    """Find each frame on a georeferenced raster, at any heading and zoom, or say why not.

    With `out`, each frame's warped GeoTIFF and control points go there, with the footprints of all,
    and frames already done are skipped. `near` (longitude, latitude) confines the search to `radius`
    metres. Bands count from 1. `report` is called with each result as soon as it is known.

    Raises `InputError` for a bad reference. A bad frame is a result, whose status is `unreadable`.
    """
    paths = [Path(frame) for frame in ([frames] if isinstance(frames, str | os.PathLike) else frames)]
    base = Reference(Path(reference), reference_bands)
    base.check_position(near, radius)
    settings = {"near": near, "radius": radius, "bands": [base.bands, frame_bands], "model": _digest(model)}
    folder = None if out is None else Folder(Path(out), base.path, paths, settings)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    bars = Progress(
        *columns, console=Console(stderr=True), disable=not progress, redirect_stdout=sys.stdout.isatty()
    )

    @cache
    def locator() -> Locator:  # torch takes seconds to import, which a finished run is spared
        from kornia_sahomo.geo.locator import Locator

        return Locator(base, model=model, progress=encoding)

    def encoding(blocks: list) -> Iterable:
        task = bars.add_task("encoding the reference")
        yield from bars.track(blocks, task_id=task)
        bars.remove_task(task)

    def place(path: Path) -> Location:
        try:
            if folder and path.is_file() and (known := folder.done(path)) is not None:
                return replace(known, frame=str(path))
            files = folder.clear(path) if folder and path.is_file() else None
            frame = open_frame(path, frame_bands)
            shot, values = read_shot(frame), frame.read_bands() if files else None
        except InputError as error:
            return Location("unreadable", str(error), str(path))
        location = replace(locator()(shot, near=near, radius=radius), frame=str(path))
        if folder and files:
            if location.homography is not None and values is not None:
                reference_from_stored = location.homography @ np.linalg.inv(shot.stored_from_frame)
                write_warped(frame, values, base, reference_from_stored, files.warped)
                write_control_points(frame, base, reference_from_stored, files.control_points)
            folder.record(path, files, location)
        return location

    locations = []
    with bars, base.dataset:
        for path in bars.track(paths, description="placing frames"):
            locations.append(place(path))
            if report:
                report(locations[-1])
        if folder:
            searched, stored = locator.cache_info().currsize, folder.locations()
            write_geojson(stored, base, folder.geojson)
            draw_footprints(stored, base, locator().index.read if searched else base.read, folder.picture)
    return locations


def _digest(model: SAHomo | None) -> int | None:
    if model is None:
        return None
    return zlib.crc32(b"".join(x.cpu().float().numpy().tobytes() for x in model.state_dict().values()))
