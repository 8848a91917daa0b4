"""One blended, cloud-optimised GeoTIFF of a run's warped frames."""

import zlib
from collections.abc import Callable, Iterable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import rasterio
import rasterio.shutil
from affine import Affine
from rasterio._err import CPLE_BaseError
from rasterio.enums import ColorInterp, Resampling
from rasterio.errors import RasterioError
from rasterio.windows import Window

from kornia_sahomo import geometry
from kornia_sahomo.errors import InputError
from kornia_sahomo.geo.earth import GDAL_FROM_PIXELS, homography_between, map_from_pixels
from kornia_sahomo.geo.location import Location
from kornia_sahomo.geo.products import describe_bands, photometric
from kornia_sahomo.geo.projection import remapping
from kornia_sahomo.geo.reference import MOST_PIXELS, Reference
from kornia_sahomo.io.raster import gdal_settings

_TILE = 1024
_SHARPNESS = 8  # the higher, the narrower the seams, and the fainter the ghosts of trees
_UNSEEN = 0.01  # a share of the blend that is not worth reading a frame for


class Piece(NamedTuple):
    path: Path
    piece_from_mosaic: np.ndarray
    square_from_mosaic: np.ndarray  # the frame, as the square from -1 to 1


def layout_of(dataset: rasterio.DatasetReader) -> tuple[int, str]:
    if dataset.colorinterp[0] == ColorInterp.palette:
        raise InputError(f"{dataset.name} has a palette, whose indices cannot be blended into a mosaic")
    return dataset.count, np.result_type(*dataset.dtypes).name


def check_layouts(layouts: Iterable[tuple[int, str]]) -> None:
    if len(kinds := sorted(set(layouts))) > 1:
        found = " and ".join(f"{count} of {dtype}" for count, dtype in kinds)
        raise InputError(f"a mosaic needs frames with the same bands, and these have {found}")


def write_mosaic(
    path: Path, warped: dict[Path, Location], reference: Reference, run: Callable[[str, list], Iterable]
) -> None:
    """Along the reference's axes, at the frames' usual resolution. A draft is left beside `path`."""
    reference_from_map, grids, layouts = np.linalg.inv(reference.map_from_pixels), {}, []
    for file in warped:
        with rasterio.open(file) as piece:
            grids[file] = (
                reference_from_map @ map_from_pixels(piece.transform),
                geometry.outer_corners(piece.shape[::-1]),
            )
            layouts.append(layout_of(piece))
    check_layouts(layouts)
    outlines = {file: geometry.transform(*grid) for file, grid in grids.items()}
    everything, pitch = np.vstack(list(outlines.values())), np.median([x[0, 0] for x, _ in grids.values()])
    width, height = np.ceil(np.ptp(everything, axis=0) / pitch - 1e-6).astype(int).tolist()
    if width * height > 16 * MOST_PIXELS:
        raise InputError(
            f"the frames lie too far apart for one mosaic, which would be {width:,} x {height:,} px"
        )
    reference_from_mosaic = geometry.translation(*everything.min(axis=0) + 0.5) @ geometry.scaling(pitch)
    mosaic_from_reference, tiles = np.linalg.inv(reference_from_mosaic), dict[tuple[int, int], list[Piece]]()
    for file, location in warped.items():
        corners = geometry.transform(mosaic_from_reference @ reference_from_map, np.asarray(location.corners))
        square = homography_between(corners, 2 * geometry.corners((2, 2)) - 1)
        ends = (
            geometry.transform(mosaic_from_reference, outlines[file])[::2].clip(0, (width - 1, height - 1))
            // _TILE
        )
        (left, top), (right, bottom) = ends.astype(int).tolist()
        for row, column in product(range(top, bottom + 1), range(left, right + 1)):
            piece = Piece(file.absolute(), np.linalg.solve(grids[file][0], reference_from_mosaic), square)
            tiles.setdefault((row, column), []).append(piece)
    windows = {
        Window(_TILE * column, _TILE * row, _TILE, _TILE).crop(height, width): tiles[row, column]
        for row, column in sorted(tiles)
    }
    geotransform = reference.map_from_pixels @ reference_from_mosaic @ np.linalg.inv(GDAL_FROM_PIXELS)
    grid = {
        "width": width,
        "height": height,
        "crs": reference.crs,
        "transform": Affine(*geotransform[:2].flat),
    }
    blended = run("blending the mosaic", [partial(_blend, *job) for job in windows.items()])
    try:
        _write(path, next(iter(warped)), grid, zip(windows, blended, strict=True))
    except (RasterioError, CPLE_BaseError) as error:
        raise OSError("the mosaic could not be written whole; the disk may be full") from error


def _write(
    path: Path, like: Path, grid: dict[str, Any], tiles: Iterable[tuple[Window, np.ma.MaskedArray]]
) -> None:
    draft, sums = path.with_suffix(".draft.tif"), {}
    packing = {"compress": "deflate", "bigtiff": "if_safer", "sparse_ok": True}
    with gdal_settings(), rasterio.open(like) as first:
        bands = {
            "count": first.count,
            "dtype": first.dtypes[0],
            "nodata": first.nodata,
            "photometric": photometric(first),
        }
        with rasterio.open(draft, "w", "GTiff", tiled=True, zlevel=1, **grid, **bands, **packing) as out:
            describe_bands(first, out)
            for window, values in tiles:
                out.write(filled := values.filled(first.nodata or 0), window=window)
                if first.nodata is None:
                    out.write_mask(~np.ma.getmaskarray(values)[0], window=window)
                sums[window] = zlib.crc32(filled.tobytes())
        options = {
            "level": 2,
            "predictor": "yes",
            "overview_resampling": "average",
            "num_threads": "all_cpus",
        }
        rasterio.shutil.copy(draft, path, driver="COG", **packing, **options)
        with rasterio.open(path) as written:  # GDAL does not report a full disk
            if any(zlib.crc32(written.read(window=x).tobytes()) != total for x, total in sums.items()):
                raise RasterioError


def _weights(piece: Piece, window: Window) -> np.ndarray:
    """Highest in the frame's middle, where it sees the ground from most nearly above."""

    def weight(pixels: np.ndarray) -> np.ndarray:
        square = geometry.transform(
            piece.square_from_mosaic, pixels + np.array([window.col_off, window.row_off])
        )
        return np.column_stack([np.prod((1 - square**2).clip(0.02), axis=1)] * 2)

    return remapping(weight, (window.width, window.height), 16)[..., 0].astype(float) ** _SHARPNESS


def _blend(window: Window, pieces: list[Piece]) -> np.ma.MaskedArray:
    size, corner = (window.width, window.height), geometry.translation(window.col_off, window.row_off)
    total, weight = np.zeros((1, 1, 1)), np.zeros(size[::-1])
    for piece in sorted(
        pieces,
        key=lambda x: np.abs(geometry.transform(x.square_from_mosaic @ corner, np.array([size]) / 2)).max(),
    ):
        if not ((own := _weights(piece, window)) > _UNSEEN * weight).any():
            continue
        values, shown, dtype = _resampled(piece.path, piece.piece_from_mosaic @ corner, size)
        total, weight = total + values * (own * shown), weight + own * shown
    mean = total / np.where(weight > 0, weight, 1)
    mean = mean if np.dtype(dtype).kind == "f" else mean.round()
    return np.ma.masked_array(mean.astype(dtype), np.broadcast_to(weight == 0, mean.shape))


def _resampled(
    path: Path, piece_from_tile: np.ndarray, size: geometry.Size
) -> tuple[np.ndarray, np.ndarray, str]:
    """Its bands, with zero in the gaps; where it has none; and its number type."""
    with gdal_settings(), rasterio.open(path) as piece:
        ends = geometry.transform(piece_from_tile, geometry.outer_corners(size)[::2]) + 0.5
        (left, top), (right, bottom) = (
            (ends + np.array([[-1], [2]])).clip(0, piece.shape[::-1]).astype(int).tolist()
        )
        if right <= left or bottom <= top:
            return np.zeros((piece.count, *size[::-1])), np.zeros(size[::-1], bool), piece.dtypes[0]
        shrink = max(1, int(piece_from_tile[0, 0]))
        shape = piece.count, -((top - bottom) // shrink), -((left - right) // shrink)
        read = piece.read(
            window=((top, bottom), (left, right)), out_shape=shape, masked=True, resampling=Resampling.average
        )
    read_from_piece = geometry.resizing((right - left, bottom - top), shape[:0:-1]) @ geometry.translation(
        -left, -top
    )
    flags, matrix = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, (read_from_piece @ piece_from_tile)[:2]
    known, exact = ~np.ma.getmaskarray(read).all(axis=0), np.promote_types(read.dtype, np.float32)
    share, *bands = (
        cv2.warpAffine(x.astype(exact), matrix, size, flags=flags)
        for x in (known, *np.where(known, np.nan_to_num(read.data), 0))
    )
    return np.array(bands) / share.clip(0.5), share >= 0.5, piece.dtypes[0]
