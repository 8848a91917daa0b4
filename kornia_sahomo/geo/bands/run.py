"""Stacking a capture or a flight, and writing the results."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from kornia_sahomo.errors import InputError
from kornia_sahomo.geo.bands.captures import Capture, captures_of
from kornia_sahomo.geo.bands.result import Band, Stack
from kornia_sahomo.geo.bands.rig import Moment, Placement, Rig
from kornia_sahomo.geo.bands.tiff import Layer, band_name, encode_stack
from kornia_sahomo.geo.dense.resample import read_values, resampled
from kornia_sahomo.geo.dense.warp import Octaves
from kornia_sahomo.io.outputs import Outputs
from kornia_sahomo.io.raster import Raster, unwarned

if TYPE_CHECKING:
    from kornia_sahomo.sahomo import SAHomo

type PathLike = str | os.PathLike[str]

MOST_PIXELS, MOST_VALUES = 1 << 27, 1 << 28  # of a file, and of a stack, which is held in memory
_MOST_THREADS = 4


def stack(
    bands: PathLike | Iterable[PathLike],
    out: PathLike | None = None,
    *,
    model: SAHomo | None = None,
    report: Callable[[Stack], object] | None = None,
) -> list[Stack]:
    """Put each capture's bands on the pixels of its first, in one TIFF in the folder `out`.

    `bands` are one capture's files, in the order wanted, or folders that hold a flight. `report` is called
    with each result as soon as it is known. Raises `InputError` for bad input, but in a flight a bad file is
    a band whose status is `unreadable`.
    """
    captures = captures_of([Path(x) for x in ([bands] if isinstance(bands, str | os.PathLike) else bands)])
    inputs = [path for x in captures for path in x.files.values() if path]
    folder = None if out is None else Outputs(Path(out), [f"{x.name}.tif" for x in captures], inputs)
    results, rig, alone = dict[int, Stack](), Rig(model), len(captures) == 1
    with (
        unwarned(),
        threadpool_limits(1, "blas"),  # its products are small, and its threads wait by spinning
        # `threads.in_parallel` would import torch, which takes longer than a capture does.
        ThreadPoolExecutor(min(cv2.getNumThreads(), _MOST_THREADS)) as pool,
    ):
        for last_pass in (alone, True):  # weak captures wait, so that later ones can lend to them too
            for number, capture in enumerate(captures):
                if number in results:
                    continue
                images = list(pool.map(partial(_opened, alone), capture.files, capture.files.values()))
                layers = _layers(images, number, capture, rig, pool)
                if not last_pass and any(x.band.status in ("refused", "borrowed") for x in layers):
                    continue
                written, name = None, f"{capture.name}.tif"
                if folder and any(x.band for x in layers[1:] or layers):
                    folder.write(name, encode_stack(layers))
                    written = str(folder.folder / name)
                elif folder:
                    folder.remove(name)
                results[number] = Stack(capture.name, tuple(x.band for x in layers), written)
                if report:
                    report(results[number])
    return [results[number] for number in range(len(captures))]


def _opened(alone: bool, band: str, path: Path | None) -> Octaves | Band:
    if path is None:
        return Band(None, f"band {band}", "missing", f"band {band} has no file")
    try:
        return Octaves(Raster(path, None, MOST_PIXELS, collar=False))
    except InputError as error:
        if alone:
            raise
        return Band(str(path), f"band {band}", "unreadable", str(error))


def _layers(
    images: list[Octaves | Band], number: int, capture: Capture, rig: Rig, pool: Executor
) -> list[Layer]:
    first, count = images[0], sum(x.raster.dataset.count for x in images if isinstance(x, Octaves))
    if isinstance(first, Octaves) and count * np.prod(first.size) > MOST_VALUES:
        raise InputError(f"a stack of {capture.name} would hold more than {MOST_VALUES:,} values")

    def layer(key: str, image: Octaves | Band) -> Layer:
        if isinstance(image, Band):
            return Layer(image)
        raster, values = image.raster, None
        if isinstance(first, Band):
            placed = Placement("refused", reason="cannot be aligned without the first band")
        elif image is first:
            placed, values = Placement("first"), read_values(raster, raster.whole)
        else:
            moment = Moment(number, capture.name, first.raster.exif.number("GPSAltitude"))
            placed = rig.place(first, image, key, moment)
            values = None if placed.warp is None else resampled(raster, placed.warp, first.raster.whole)
        name, path = band_name(raster), Path(str(raster.path))
        about = path.name if name == path.stem else f"{path.name} ({name})"
        band = Band(
            str(path), name, placed.status, placed.reason and f"{about} {placed.reason}", placed.error
        )
        return Layer(band, raster, values)

    return list(pool.map(layer, capture.files, images))
