"""Stack three bands that a camera took through a lens each."""

from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from skimage import data

from kornia_sahomo import stack

ground = data.immunohistochemistry().astype(np.uint16) * 256

with TemporaryDirectory() as name:
    folder = Path(name)
    for lens, (degrees, zoom) in enumerate([(0, 1), (0.8, 1.01), (-0.5, 0.98)]):
        view = cv2.warpAffine(ground[..., lens], cv2.getRotationMatrix2D((0, 0), degrees, zoom), (480, 480))
        cv2.imwrite(folder / f"IMG_0001_{lens + 1}.tif", view)

    (capture,) = stack(folder, folder / "stacks")
    print(Path(capture.out).name, *(band.status for band in capture.bands))
