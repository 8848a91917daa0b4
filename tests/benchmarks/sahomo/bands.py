"""`stack` beside pyramid ECC: python -m tests.benchmarks.sahomo.bands DATA FOLDER."""

import shutil
import sys
import time
import warnings
from contextlib import suppress
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import tifffile

from tests.benchmarks.sahomo.residuals import SAHOMO, residuals, run, save, summary


def edges(image):
    smooth = cv2.GaussianBlur(image.astype(np.float32), (0, 0), 1)
    return cv2.magnitude(cv2.Sobel(smooth, -1, 1, 0), cv2.Sobel(smooth, -1, 0, 1))


def pyramid_ecc(files, out):
    """A homography a band, on gradient magnitudes in five octaves."""
    # Pillow and OpenCV would turn a Sequoia's bands upright.
    first, *others = (tifffile.imread(file) for file in files)
    pyramids = [[image.astype(np.float32)] for image in (first, *others)]
    for pyramid in pyramids:
        pyramid.extend(cv2.pyrDown(pyramid[-1]) for _ in range(4))
        pyramid[:] = map(edges, pyramid[::-1])
    stacked, criteria = [first], (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-6)
    for image, pyramid in zip(others, pyramids[1:], strict=True):
        warp = np.eye(3, dtype=np.float32)
        for fixed, moving in zip(pyramids[0], pyramid, strict=True):
            warp = warp * np.float32([[1, 1, 2], [1, 1, 2], [0.5, 0.5, 1]])
            with suppress(cv2.error):  # an octave may not converge
                warp = cv2.findTransformECC(
                    fixed, moving, warp.copy(), cv2.MOTION_HOMOGRAPHY, criteria, None, 1
                )[1]
        stacked.append(
            cv2.warpPerspective(image, warp, first.shape[::-1], flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP)
        )
    tifffile.imwrite(out, np.array(stacked), photometric="minisblack", planarconfig="separate")


def main(data, folder):
    import rasterio

    from kornia_sahomo import stack

    warnings.simplefilter("ignore")
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for camera in "rededge", "sequoia":
        files, peer = (
            sorted((data / "bands" / camera).glob("*.tif", case_sensitive=False)),
            folder / f"{camera}.tif",
        )
        start = time.process_time()
        (ours,) = stack(files, folder)
        middle = time.process_time()
        pyramid_ecc(files, peer)
        calls = middle - start, time.process_time() - middle
        commands = (
            (SAHOMO, "stack", *files, "--out", folder),
            (sys.executable, "-m", __spec__.name, "ecc", peer, *files),
        )
        for method, path, call, command in zip(
            ("ours", "ECC"), (ours.out, peer), calls, commands, strict=True
        ):
            seconds, memory, _ = run(*command)
            with rasterio.open(path) as stacked:
                first, *others = (edges(np.where(band > 0, band, np.nan)) for band in stacked.read())
            tiles = [residuals(first, band, 80, 12) for band in others]
            rows += [
                {"camera": camera, "method": method, "band": n, "tiles": x.tolist()}
                for n, x in enumerate(tiles, 2)
            ]
            lengths, peaks = np.concatenate(tiles).T
            print(f"{camera}, {method}: call {call:.2f} s, command {seconds:.2f} s, {memory:.2f} GB")
            print("  all tiles:", summary(lengths), [round(float(np.median(x[:, 0])), 2) for x in tiles])
            medians = [round(float(np.median(x[x[:, 1] > 0.5, 0])), 2) for x in tiles]
            print("  NCC over 0.5:", summary(lengths[peaks > 0.5]), medians)
    save("bands", rows)
    (flight := folder / "flight").mkdir(exist_ok=True)
    for capture, file in product(range(30), (data / "bands/rededge").glob("*.tif")):
        shutil.copyfile(file, flight / f"IMG_{capture:04}{file.name[-6:]}")
    seconds, memory, _ = run(SAHOMO, "stack", flight, "--out", folder / "stacks")
    print(f"thirty copies of the RedEdge capture: command {seconds:.1f} s, {memory:.2f} GB")


if __name__ == "__main__":
    if sys.argv[1] == "ecc":
        pyramid_ecc(sys.argv[3:], sys.argv[2])
    else:
        main(*map(Path, sys.argv[1:]))
