"""Height grids (GeoTIFF, BAG and Esri ASCII) as soundings: one at the centre of each cell that has data."""

import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from tp3d_apredator.errors import InputError
from tp3d_apredator.io.crs import Crs
from tp3d_apredator.io.soundings import Soundings, check_count

# Naming the driver keeps GDAL from following a virtual raster that has one of these suffixes.
_DRIVERS = {".tif": "GTiff", ".tiff": "GTiff", ".bag": "BAG", ".asc": "AAIGrid"}
GRID_SUFFIXES = tuple(_DRIVERS)
_METRES = {
    **dict.fromkeys(("m", "metre", "metres", "meter", "meters"), 1.0),
    **dict.fromkeys(("ft", "foot", "feet"), 0.3048),
    **dict.fromkeys(("us survey foot", "ftus", "us-ft"), 1200 / 3937),
}


def is_esri_ascii(path: Path) -> bool:
    """Tables of soundings are also named ``.asc``."""
    with path.open("rb") as file:
        return file.read(5).lower() == b"ncols"


def read_grid(path: Path) -> Soundings:
    """The first band, in the unit of x. ``read_soundings(path, GRID_READERS)`` also checks the file."""
    import rasterio

    with (
        warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning),
        rasterio.Env(AAIGRID_DATATYPE="Float64", GTIFF_REPORT_COMPD_CS=True),
        rasterio.open(path.resolve(), driver=_DRIVERS[path.suffix.lower()]) as grid,
    ):
        if grid.transform.is_identity:
            raise InputError(f"{path} is not georeferenced, so its cells have no size")
        if rasterio.enums.ColorInterp.red in grid.colorinterp:
            raise InputError(f"{path} holds colours, not heights")
        if grid.crs and grid.crs.is_geographic:
            raise InputError(f"{path} is in longitude and latitude; project it to metres, as `gdalwarp` does")
        check_count(grid.width * grid.height, path)
        band = grid.read(1, masked=True)
        rows, columns = np.nonzero(~np.ma.getmaskarray(band) & np.isfinite(band.data))
        z = band.data[rows, columns].astype(np.float64) * grid.scales[0] + grid.offsets[0]
        x, y = grid.transform @ (columns + 0.5, rows + 0.5)
        crs, z_unit = _system(grid) if grid.crs and grid.crs.is_projected else (None, 1.0)
    return Soundings(np.column_stack([x, y, z * z_unit]), crs=crs)


def _system(grid: Any) -> tuple[Crs, float]:
    """The horizontal system, and the unit of z in units of x."""
    described = grid.crs.to_dict(projjson=True)
    horizontal = described.get("components", [described])[0]
    system = grid.crs.from_user_input(json.dumps(horizontal.get("source_crs", horizontal)))
    x_metres = system.linear_units_factor[1]
    return system.to_epsg() or system.to_wkt(), _METRES.get(str(grid.units[0]).lower(), x_metres) / x_metres


GRID_READERS = dict.fromkeys(GRID_SUFFIXES, read_grid)
