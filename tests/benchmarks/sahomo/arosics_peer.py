"""AROSICS, run by a Python that has it: PYTHON arosics_peer.py WINDOW SPACING (IMAGE REFERENCE OUT)...

It prints the seconds that each scene took.
"""

import sys
import time
import warnings

from arosics import COREG_LOCAL

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    window, spacing, *paths = sys.argv[1:]
    for image, reference, out in zip(paths[::3], paths[1::3], paths[2::3], strict=True):
        start = time.perf_counter()
        options = {
            "window_size": (int(window),) * 2,
            "max_shift": 20,
            "nodata": (0, 0),
            "min_reliability": 30,
        }
        try:
            COREG_LOCAL(
                reference, image, int(spacing), path_out=out, fmt_out="GTiff", q=True, **options
            ).correct_shifts()
        except (RuntimeError, ValueError) as error:
            print(image, error, file=sys.stderr)
        print(time.perf_counter() - start)
