"""Place a simulated survey flight over hills, with and without its DEM, and compare with the truth."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from kornia_sahomo import locate
from kornia_sahomo.geo.flight.simulate import Plan, simulate

corners = np.array([[0, 0], [640, 0], [640, 480], [0, 480]]) - 0.5

with TemporaryDirectory() as scratch:
    folder = Path(scratch)  # or one of your own, to look at the mosaic and the footprints
    flight = simulate(folder / "flight", Plan(strips=2, each=2))
    for name, dem in (("without", None), ("with", flight.dem)):
        locations = locate(flight.frames, flight.reference, folder / f"{name}-dem", dem, mosaic=bool(dem))
        print(f"Placed {sum(map(bool, locations))} of {len(locations)} {name} the DEM")
        for location, truth in zip(locations, flight.truths, strict=True):
            gaps = location.to_map(corners)[:, :2] - truth.to_map(corners)[:, :2]
            print(f"  corners {np.hypot(*gaps.T).mean():.2f} m off, predicted {location.error_m:.2f} m")
