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
from kornia_sahomo.geo.folder import GEOJSON, PICTURE, Folder
from kornia_sahomo.geo.footprints import draw_footprints, encode_geojson
from kornia_sahomo.geo.location import Location
from kornia_sahomo.geo.products import encode_control_points, encode_warped
from kornia_sahomo.geo.query import open_frame, read_query
from kornia_sahomo.geo.reference import Reference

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
        if folder and path in folder.done:
            return replace(folder.done[path], frame=str(path))
        names = folder.names.get(path) if folder else None
        if folder and names:
            folder.remove(*names)
        try:
            frame = open_frame(path, frame_bands)
            query, values = read_query(frame), frame.read_bands() if names else None
        except InputError as error:
            return Location("unreadable", str(error), str(path))
        location = replace(locator()(query, near=near, radius=radius), frame=str(path))
        if folder and names:
            if location.homography is not None and values is not None:
                reference_from_stored = location.homography @ np.linalg.inv(query.stored_from_frame)
                warped, sidecar = encode_warped(frame, values, base, reference_from_stored)
                if sidecar:
                    folder.write(names.sidecar, sidecar)
                folder.write(names.warped, warped)
                folder.write(names.control_points, encode_control_points(frame, base, reference_from_stored))
            folder.record(path, location)
        return location

    locations = []
    with bars:
        if folder:
            folder.remove(GEOJSON, PICTURE)
        for path in bars.track(paths, description="placing frames"):
            locations.append(place(path))
            if report:
                report(locations[-1])
        if folder:
            searched, stored = locator.cache_info().currsize, folder.locations()
            folder.write(GEOJSON, encode_geojson(stored, base))
            folder.write(
                PICTURE, draw_footprints(stored, base, locator().index.read if searched else base.read)
            )
    return locations


def _digest(model: SAHomo | None) -> int | None:
    if model is None:
        return None
    values = b"".join(x.cpu().float().numpy().tobytes() for x in model.state_dict().values())
    return zlib.crc32(values + repr(model.calibration).encode())
