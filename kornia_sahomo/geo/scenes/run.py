"""Co-registering scenes with one reference, and writing the results."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args, overload

import numpy as np
from threadpoolctl import threadpool_limits

from kornia_sahomo import geometry
from kornia_sahomo.errors import InputError
from kornia_sahomo.geo.dense import Resampling
from kornia_sahomo.geo.reference import MOST_PIXELS, Reference
from kornia_sahomo.geo.scenes import outputs
from kornia_sahomo.geo.scenes.align import Alignment, align
from kornia_sahomo.geo.scenes.georeferencing import Georeferencing
from kornia_sahomo.geo.scenes.outputs import Names, SceneOutputs
from kornia_sahomo.geo.scenes.result import Coregistration
from kornia_sahomo.io.raster import Raster, files_of

if TYPE_CHECKING:
    from kornia_sahomo.sahomo import SAHomo

type PathLike = str | os.PathLike[str]

_REFUSAL = "too little of the image matches the reference, where its georeferencing says or anywhere else"


@overload
def coregister(
    image: PathLike, reference: PathLike, out: PathLike | None = None, **options: Any
) -> Coregistration: ...  # type: ignore[overload-overlap]
@overload
def coregister(
    image: Iterable[PathLike], reference: PathLike, out: PathLike | None = None, **options: Any
) -> list[Coregistration]: ...
def coregister(  # type: ignore[misc]
    image: PathLike | Iterable[PathLike],
    reference: PathLike,
    out: PathLike | None = None,
    *,
    dem: PathLike | None = None,
    keep_pixels: bool = False,
    resampling: Resampling = "cubic",
    image_bands: Sequence[int] | None = None,
    reference_bands: Sequence[int] | None = None,
    model: SAHomo | None = None,
    report: Callable[[Coregistration], object] | None = None,
) -> Coregistration | list[Coregistration]:
    """Measure how a scene lies on a georeferenced raster, and correct it by the simplest model that holds.

    `out` is a .tif file, or a folder for a file an image. It gets every band on the reference's grid or, with
    `keep_pixels`, the image's own pixels with corrected georeferencing. Bands to match count from 1.
    `dem` gives the heights of the ground to an image with RPCs.

    Several images give a list of results, and `report` is called with each as soon as it is known. Raises
    `InputError` for bad input, but one bad image of several is a result, whose status is `unreadable`.
    """
    paths = [Path(x) for x in ([image] if isinstance(image, str | os.PathLike) else image)]
    alone = isinstance(image, str | os.PathLike)
    if resampling not in get_args(Resampling):
        raise InputError(
            f"the resampling must be one of {', '.join(get_args(Resampling))}, not {resampling!r}"
        )
    base = Reference(Path(reference), reference_bands)
    terrain, shared = None, [Path(x) for x in (reference, dem) if x is not None]
    if dem is not None:
        from kornia_sahomo.geo.terrain import open_dem  # it takes SciPy, which is slow to import

        terrain = open_dem(dem, base)
    folder, names = (None, {}) if out is None else _destinations(Path(out), paths, shared)

    def correct(path: Path) -> Coregistration:
        stated = Georeferencing(Raster(path, image_bands, MOST_PIXELS), base, terrain)
        with threadpool_limits(1, "blas"):  # its products are small, and its threads wait by spinning
            found = align(stated, keep_pixels, model)
            result = _result(path, found, base) if found else Coregistration(str(path), "refused", _REFUSAL)
            if folder is None:
                return result
            folder.remove(*(own := names[path]))
            if found:
                result = replace(result, out=str(folder.folder / own.scene))
                folder.write(own.ties, outputs.encode_ties(found, result, base))
                folder.write(own.picture, outputs.draw_shifts(found))
                with folder.streamed(own) as draft:
                    if keep_pixels:
                        outputs.write_copy(draft, stated.image, stated.corrected(found.warp, found.kept))
                    else:
                        outputs.write_resampled(draft, stated.image, base, found.warp, resampling)
        folder.write(own.record, json.dumps(result.to_dict()).encode() + b"\n")
        return result

    results = []
    for path in paths:
        try:
            results.append(correct(path))
        except InputError as error:
            if alone:
                raise
            results.append(Coregistration(str(path), "unreadable", str(error)))
        if report:
            report(results[-1])
    return results[0] if alone else results


def _destinations(
    out: Path, images: list[Path], shared: list[Path]
) -> tuple[SceneOutputs, dict[Path, Names]]:
    if out.suffix.lower() in (".tif", ".tiff"):
        if len(images) != 1:
            raise InputError(f"{len(images)} images need a folder to go in, not the file {out}")
        out, scenes = out.parent, [out.name]
    elif out.suffix.lower() in (".jp2", ".png", ".jpg", ".jpeg", ".img", ".vrt", ".nc") or out.is_file():
        raise InputError(f"the output must be a .tif file or a folder, not {out}")
    else:  # products often differ only in their folders
        counts = Counter(x.stem.casefold() for x in images)
        scenes = [
            f"{x.stem}{f'-{n}' * (counts[x.stem.casefold()] > 1)}.coregistered.tif"
            for n, x in enumerate(images, 1)
        ]
    names = dict(zip(images, map(Names.of, scenes), strict=True))
    inputs = chain(*(files_of(x) for x in (*shared, *images) if x.is_file()))
    return SceneOutputs(out, chain(*names.values()), inputs), names


def _result(path: Path, found: Alignment, reference: Reference) -> Coregistration:
    before, after = (float(np.median(np.hypot(*x.T))) for x in (found.before, found.after))
    return Coregistration(
        str(path),
        "aligned",
        model=found.model if found.kept or found.model == "field" else "affine",
        error_before=before if found.useful else None,
        error_after=after,
        pixel_m=float(np.sqrt(abs(np.linalg.det(reference.metres_from_pixels(found.points.mean(axis=0)))))),
        coverage=found.share,
        points=geometry.transform(reference.map_from_pixels, found.points),
        shifts=found.before,
        residuals=found.after,
    )
