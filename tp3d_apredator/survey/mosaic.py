"""The survey on one grid, and that grid as a GeoTIFF."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from tp3d_apredator.geometry.cleaning import drop_spikes
from tp3d_apredator.geometry.surface import HEIGHT, Surface, fit_surface, planes_at
from tp3d_apredator.io.crs import Crs
from tp3d_apredator.survey.line import Layer
from tp3d_apredator.survey.track import Piece, Track

MAX_CELLS = 16_000_000
_THINNED_ACROSS = 200  # Cells across a swath that thinned soundings fill.
_MAX_OFFSET = 2.0  # Lets a surface reach the seam with the next submap, which would else show pinholes.
_ROUND_SIZES = (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10)


class Grid(NamedTuple):
    """Cell (i, j) spans ``cell * (first + (i, j))`` to one cell further east and north."""

    first: np.ndarray
    shape: tuple[int, int]
    cell: float


class Mosaic(NamedTuple):
    """NaN where there are no soundings."""

    grid: Grid
    heights: np.ndarray
    disagreement: np.ndarray  # The largest difference of a pass from the mean of those before it.


def choose_grid(track: Track, corrections: np.ndarray, layer: Layer, most: int = MAX_CELLS) -> Grid:
    """One that holds the survey both before and after, in the smallest round cells that the layer fills."""
    outlines = [submap.outline[:, :2] for line in track.surveyed for submap in line.submaps]
    points = np.concatenate(outlines or [track.centres])
    margin = np.abs(corrections[:, :2]).max() + track.width / 8
    low, high = points.min(axis=0) - margin, points.max(axis=0) + margin
    spacing = np.median([line.spacing for line in track.surveyed])
    thinning = track.width / _THINNED_ACROSS if layer == Layer.BED else 0
    least = max(thinning, spacing, np.sqrt(np.prod(high - low) / most))
    least = max(least, max(high - low) / most * 100)
    power = 10.0 ** np.floor(np.log10(least))
    cell = float(power * _ROUND_SIZES[np.searchsorted(_ROUND_SIZES[:-1], least / power)])
    first = np.floor(low / cell).astype(int)
    columns, rows = np.ceil(high / cell).astype(int) - first
    return Grid(first, (int(columns), int(rows)), cell)


def make_mosaic(track: Track, corrections: np.ndarray, grid: Grid, layer: Layer) -> Mosaic:
    heights, disagreement = np.full((2, *grid.shape), np.nan, np.float32)
    counts, latest = np.zeros(grid.shape, np.uint16), np.zeros(grid.shape, np.int32)
    legs = track.submap_legs
    for index in (i for i, submap in enumerate(track.submaps) if Layer.FULL in submap.layers):
        surface = _surface(track.piece(index, corrections), grid.cell, layer)
        cells = np.argwhere(surface.covered) + np.floor(surface.corner / grid.cell).astype(int) - grid.first
        inside = ((cells >= 0) & (cells < grid.shape)).all(axis=1)
        at, new = tuple(cells[inside].T), surface.planes[surface.covered, HEIGHT][inside]
        # The seam with the submap just before is no second pass, and nor is a scanner's second look.
        is_near = (latest[at] == index - 1) | ~track.is_swath[track.submap_starts[index]]
        is_seam = is_near & (legs[latest[at]] == legs[index])
        disagreement[at] = np.fmax(disagreement[at], np.where(is_seam, np.nan, np.abs(new - heights[at])))
        counts[at] += 1
        latest[at] = index
        mean = np.nan_to_num(heights[at])
        heights[at] = mean + (new - mean) / counts[at]
    return Mosaic(grid, heights, disagreement)


def _surface(piece: Piece, cell: float, layer: Layer) -> Surface:
    """The outer beams lie further apart than a fine grid's cells, so a coarser fit fills the holes."""
    thinned = piece.load(Layer.BED)
    points = thinned if layer == Layer.BED else drop_spikes(piece.load(layer), 2 * cell, np.inf)
    surface = fit_surface(points, cell, _MAX_OFFSET)
    holes = np.argwhere(~surface.covered) * cell + surface.corner
    coarse = fit_surface(thinned, max(2 * cell, piece.width / _THINNED_ACROSS))
    surface.planes[~surface.covered] = planes_at(coarse, holes)
    return surface


def write_geotiff(path: Path, mosaic: Mosaic, crs: Crs | None) -> None:
    import rasterio

    (west, south), (columns, rows), cell = mosaic.grid
    transform = rasterio.Affine(cell, 0, west * cell, 0, -cell, (south + rows) * cell)
    system = f"EPSG:{crs}" if isinstance(crs, int) else crs
    # GDAL only logs a failed write, so the file is made in memory.
    with rasterio.MemoryFile() as memory:
        with memory.open(
            "GTiff", columns, rows, 1, system, transform, "float32", np.nan, compress="deflate", tiled=True
        ) as image:
            image.write(mosaic.heights.T[::-1], 1)
        path.write_bytes(memory.getbuffer())
