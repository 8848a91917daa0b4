"""Place a turned, zoomed frame on a GeoTIFF."""

from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import rasterio
from skimage import data

from kornia_sahomo import locate

ground = data.immunohistochemistry()[..., 1]  # standing in for a map with 2 m pixels
grid = rasterio.Affine(2, 0, 500_000, 0, -2, 5_200_000)
frame = cv2.resize(cv2.rotate(ground[100:220, 80:200], cv2.ROTATE_90_COUNTERCLOCKWISE), None, fx=4, fy=4)

with TemporaryDirectory() as name:
    folder = Path(name)
    with rasterio.open(folder / "map.tif", "w", "GTiff", 512, 512, 1, "EPSG:32614", grid, "uint8") as out:
        out.write(ground, 1)
    cv2.imwrite(str(folder / "frame.png"), frame)

    (location,) = locate([folder / "frame.png"], folder / "map.tif", folder / "results")
    print("The top left corner is at {:.1f} E, {:.1f} N".format(*location.corners[0]))
    print(*sorted(path.name for path in (folder / "results").iterdir()), sep="\n")
