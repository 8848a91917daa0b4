"""Correct a scene whose georeferencing is a few pixels out, against a reference in another band."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import rasterio
from skimage import data

from kornia_sahomo import coregister

red, _, blue = data.immunohistochemistry().transpose(2, 0, 1)  # standing in for scenes with 10 m pixels
true = rasterio.Affine(10, 0, 500_000, 0, -10, 5_200_000)
stated = rasterio.Affine.translation(43, -26) @ true

with TemporaryDirectory() as name:
    folder = Path(name)
    for file, band, grid in ("reference.tif", red, true), ("scene.tif", 255 - blue, stated):
        with rasterio.open(folder / file, "w", "GTiff", 512, 512, 1, "EPSG:32614", grid, "uint8") as out:
            out.write(band, 1)

    result = coregister(folder / "scene.tif", folder / "reference.tif", folder / "corrected.tif")
    right, down = np.median(result.shifts, axis=0) * result.pixel_m
    print(f"A {result.model}: the scene lay {right:.0f} m east and {down:.0f} m south of its place")
    print(f"{result.error_before:.2f} px before, {result.error_after:.2f} px after")
