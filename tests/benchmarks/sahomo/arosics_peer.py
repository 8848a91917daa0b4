"""AROSICS, run by a Python that has it: PYTHON arosics_peer.py WINDOW SPACING (IMAGE REFERENCE OUT)...

It prints the processor seconds that each scene took.
"""

import sys
import time
import warnings
from contextlib import suppress

from arosics import COREG, COREG_LOCAL
from geoarray import GeoArray

COMMON = {"nodata": (0, 0), "q": True, "progress": False}


def correct(image, reference, out, window, spacing):
    """A global shift goes first, so that the local windows need not search far."""
    reach = 20
    with suppress(RuntimeError, ValueError):
        overall = COREG(reference, image, max_shift=reach, align_grids=True, **COMMON)
        if overall.calculate_spatial_shifts() == "success":
            source, shift = GeoArray(image), (overall.x_shift_px, overall.y_shift_px)
            west, width, _, north, _, height = source.gt
            grid = west + round(shift[0]) * width, width, 0, north + round(shift[1]) * height, 0, height
            image, reach = GeoArray(source[:], grid, source.prj, nodata=0), 5
    options = {"window_size": (window, window), "max_shift": reach, "min_reliability": 30, "CPUs": 1}
    COREG_LOCAL(
        reference, image, spacing, path_out=out, fmt_out="GTiff", **options, **COMMON
    ).correct_shifts()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    window, spacing, *paths = sys.argv[1:]
    for job in zip(paths[::3], paths[1::3], paths[2::3], strict=True):
        start = time.process_time()
        try:
            correct(*job, int(window), int(spacing))
        except (RuntimeError, ValueError) as error:
            print(job[0], error, file=sys.stderr)
        print(f"\nseconds {time.process_time() - start}")
