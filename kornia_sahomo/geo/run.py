"""Placing many frames, and writing the results."""

import math
import os
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from kornia_sahomo.errors import InputError
from kornia_sahomo.geo import RADIUS
from kornia_sahomo.geo.flight.frames import Frame, read_frame
from kornia_sahomo.geo.flight.site import Site
from kornia_sahomo.geo.flight.store import Store
from kornia_sahomo.geo.flight.workers import Workers
from kornia_sahomo.geo.folder import GEOJSON, MOSAIC, PICTURE, POSES, WORK, Folder
from kornia_sahomo.geo.footprints import draw_footprints, encode_geojson
from kornia_sahomo.geo.inputs import Input, expanded, listed
from kornia_sahomo.geo.location import Location
from kornia_sahomo.geo.mosaic import check_layouts, layout_of, write_mosaic
from kornia_sahomo.geo.poses import encode_poses
from kornia_sahomo.geo.products import encode_products
from kornia_sahomo.geo.query import open_frame
from kornia_sahomo.geo.reference import Reference
from kornia_sahomo.geo.terrain import open_dem
from kornia_sahomo.io.outputs import Outputs
from kornia_sahomo.io.remote import path_or_url

if TYPE_CHECKING:
    from kornia_sahomo.sahomo import SAHomo

PathLike = str | os.PathLike[str]
_METHOD = 2  # a frame that an earlier one placed is placed again


def locate(
    frames: PathLike | Iterable[PathLike],
    reference: PathLike,
    out: PathLike | None = None,
    dem: PathLike | None = None,
    *,
    mosaic: bool = False,
    near: tuple[float, float] | None = None,
    radius: float = RADIUS,
    reference_bands: Sequence[int] | None = None,
    frame_bands: Sequence[int] | None = None,
    every: int | None = None,
    model: SAHomo | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
    report: Callable[[Location], object] | None = None,
) -> list[Location]:
    """Find each frame on a georeferenced raster, at any heading and zoom, or say why not.

    Frames are images, videos or folders of them, and those that overlap help each other. The reference
    is a file, or the URL of a cloud-optimised GeoTIFF. With a `dem`, frames are placed on its terrain.
    With `out`, each frame's warped GeoTIFF and control points go there, with the footprints and poses of
    all and, if asked, their `mosaic`; frames already done are skipped. `near` (longitude, latitude)
    confines the search to `radius` metres. Bands count from 1. `every` takes a video's frames at that
    spacing, and not as the view moves. `workers` jobs run at once, and `scheduler` is the address of
    a Dask cluster that sees the same files. `report` is called with each result once it is final.

    Raises `InputError` for a bad reference or DEM. A bad frame is a result, whose status is `unreadable`.
    """
    if out is None and (mosaic or scheduler):
        raise InputError(f"a {'mosaic' if mosaic else 'cluster'} needs a folder for the results")
    if every is not None and every < 1:
        raise InputError(f"a video's frames must be one or more apart, not {every}")
    base = Reference(path_or_url(reference), reference_bands)
    base.check_position(near, radius)
    site = Site(base, open_dem(dem, base), model, near, radius)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    bars = Progress(
        *columns, console=Console(stderr=True), disable=not progress, redirect_stdout=sys.stdout.isatty()
    )
    site.progress = partial(_encoding, bars)
    with ExitStack() as stack:
        place = Path(stack.enter_context(TemporaryDirectory(prefix="sahomo-")) if out is None else out)
        run = stack.enter_context(Workers(workers, scheduler, bars))
        given = [Path(frame) for frame in ([frames] if isinstance(frames, str | os.PathLike) else frames)]
        maps = [x.path for x in (base, site.dem) if x and isinstance(x.path, Path)]
        outputs = Outputs(place, [MOSAIC] * mosaic, [*given, *maps])
        inputs = list(expanded(list(listed(given, maps, outputs)), every, outputs))
        settings = {
            "near": near,
            "radius": radius,
            "bands": [base.bands, frame_bands],
            "model": _digest(model),
        }
        paths = [x.path for x in inputs if not x.error]
        folder = Folder(place, base, site.dem, paths, settings | {"method": _METHOD})
        stack.enter_context(bars)
        locations = []
        for location in _place(inputs, site, folder, frame_bands, run, out is not None, mosaic):
            locations.append(location)
            if report:
                report(location)
        if out is not None:
            _summarise(site, folder, run, mosaic)
    return locations


def _encoding(bars: Progress, blocks: list) -> Iterable:
    task = bars.add_task("encoding the reference")
    yield from bars.track(blocks, task_id=task)
    bars.remove_task(task)


def _place(
    inputs: list[Input],
    site: Site,
    folder: Folder,
    bands: Sequence[int] | None,
    run: Workers,
    write: bool,
    mosaic: bool,
) -> Iterator[Location]:
    """In the order given. Frames that are done still help the others, and one that was refused may gain."""
    found = {x.path: Location("unreadable", x.error) for x in inputs if x.error} | folder.done
    waiting: Iterator[tuple[Path, Location]] = iter(())
    if any(x.path not in found for x in inputs):
        frames = _read({x.path: x for x in inputs if not x.error}, folder, bands, run, found)
        if mosaic:
            check_layouts(layout_of(open_frame(path, collar=False).dataset) for path in frames)
        found = {path: x for path, x in found.items() if x or path not in frames}
        folder.remove(GEOJSON, PICTURE, POSES, MOSAIC)
        if any(path not in found for path in frames):
            from kornia_sahomo.geo.flight.pipeline import Flight  # torch takes seconds to import

            _share_out(site, list(frames.values()), folder, run)
            placed = zip(frames, Flight(site, list(frames.values()), run).place(), strict=True)
            new = {path: location for path, location in placed if path not in found}
            waiting = _written(new, site, folder, bands, run) if write else iter(new.items())
    for name, path, *_ in inputs:
        while path not in found:
            found.update([next(waiting)])
        yield replace(found[path], frame=name)
    found.update(waiting)


def _read(
    inputs: dict[Path, Input],
    folder: Folder,
    bands: Sequence[int] | None,
    run: Workers,
    found: dict[Path, Location],
) -> dict[Path, Frame]:
    """Those that cannot be read go into `found`."""
    store, frames = Store(folder.folder.absolute() / WORK), {}
    store.keep_only(set(folder.keys.values()))
    jobs = [
        partial(
            read_frame,
            x.name,
            path.absolute() if run.apart else path,
            bands,
            folder.keys.get(path, ""),
            store,
            x.video,
        )
        for path, x in inputs.items()
    ]
    for path, frame in zip(inputs, run("reading frames", jobs), strict=True):
        if isinstance(frame, Frame):
            frames[path] = frame
        else:
            found[path] = Location("unreadable", str(frame))
            folder.remove(*folder.names.get(path, ()))
    return frames


def _share_out(site: Site, frames: list[Frame], folder: Folder, run: Workers) -> None:
    if site.model is None or next(site.search.model.parameters()).is_cpu:  # a GPU is for one process
        lost = site.near is None and 2 * sum(x.metadata.hint is None for x in frames) > len(frames)
        run.expect(len(frames), lost * math.prod(site.reference.size))
    if run.apart and site.model is not None:
        site.search.model.save_pretrained(weights := folder.folder.absolute() / WORK / "weights")
        site.model = weights


def _written(
    locations: dict[Path, Location], site: Site, folder: Folder, bands: Sequence[int] | None, run: Workers
) -> Iterator[tuple[Path, Location]]:
    jobs = [
        partial(encode_products, site, path.absolute(), bands, x.projection) for path, x in locations.items()
    ]
    for (path, location), products in zip(locations.items(), run("warping frames", jobs), strict=True):
        names = folder.names[path]
        folder.remove(*names)
        if isinstance(products, InputError):
            location = Location("unreadable", str(products))
        for name, content in zip(names[1:], products if location else (), strict=False):
            if content:
                folder.write(name, content)
        if location.status != "unreadable":
            folder.record(path, location)
        yield path, location


def _summarise(site: Site, folder: Folder, run: Workers, mosaic: bool) -> None:
    """Of every frame that the folder holds for this reference."""
    records, reference = folder.records(), site.reference
    locations = [x.location for x in records]
    folder.write(GEOJSON, encode_geojson(locations, reference))
    read = site.search.index.read if "search" in vars(site) else reference.window
    folder.write(PICTURE, draw_footprints(locations, reference, read))
    if poses := [(x.frame.name, x.location.pose) for x in records if x.location.pose]:
        folder.write(POSES, encode_poses(poses, reference.crs))
    warped = {x.warped: x.location for x in records if x.location and x.warped.is_file()}
    if mosaic and warped and not folder.is_own(MOSAIC):
        folder.write_through(MOSAIC, partial(write_mosaic, warped=warped, reference=reference, run=run))


def _digest(model: SAHomo | None) -> int | None:
    if model is None:
        return None
    values = b"".join(x.cpu().float().numpy().tobytes() for x in model.state_dict().values())
    return zlib.crc32(values + repr(model.calibration).encode())
