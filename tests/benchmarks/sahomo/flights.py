"""Whole flights, against SIFT with PnP and neighbour links. Rows go to runs/benchmarks/sahomo/flights.csv.

python -m tests.benchmarks.sahomo.flights real DATA [SITE...]         the captures in DATA/flights
python -m tests.benchmarks.sahomo.flights simulated DATA FOLDER [KIND...]
python -m tests.benchmarks.sahomo.flights alone DATA FOLDER           frames without their neighbours
python -m tests.benchmarks.sahomo.flights scale FOLDER [COUNT...]     time and memory of the command
"""

import json
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import rasterio
from rasterio.windows import Window
from scipy.spatial.transform import Rotation

from kornia_sahomo import Locator, geometry, locate
from kornia_sahomo.geo.camera import Lens, Pinhole, pixel_grid
from kornia_sahomo.geo.earth import LONLAT, Ground, reprojected
from kornia_sahomo.geo.flight.simulate import Plan, simulate
from kornia_sahomo.geo.projection import OnTerrain
from kornia_sahomo.geo.query import open_frame, read_metadata
from kornia_sahomo.geo.reference import Reference
from kornia_sahomo.geo.terrain import Dem, Grid
from tests.benchmarks.sahomo.locate import timed
from tests.benchmarks.sahomo.sift_pnp import sift_pnp

ROWS = Path("runs/benchmarks/sahomo/flights.csv")
# A site's frames, its DEM, and how far its reference is from the truth, in metres.
SITES = {
    "brighton": ("*.JPG", None, 0),
    "tuniu": ("100_*.tif", "dsm.tif", 0),
    "mountains": ("*.jpg", "dem.tif", 5),
    "town": ("*.jpg", None, 0),
}
DRONE = Plan(2, 10, size=(1600, 1200), pitch=0.1, focal=1200, relief=6)
# Each kind's plan, where in NAIP's North Dakota of 2019 it flies, and the year of its map.
KINDS = {
    "same year": (replace(DRONE, each=5), (400, 20), 2019),
    "tagged": (DRONE, (20, 20), 2014),
    "GPS only": (replace(DRONE, tags=("lens", "gps"), wobble=6), (380, 400), 2014),
    "no tags": (replace(DRONE, tags=()), (20, 400), 2014),
    "tilted 45": (replace(DRONE, tilt=45, strips=1, pitch=0.08), (50, 100), 2014),
}
YEARS_APART = 1.0  # m: the median gap between the two years' images, in the benchmark of single frames


def truths_of(folder):
    crs = Reference(folder / "reference.tif").crs

    def truth(lens, centre, rotation, height, terrain, origin=(0, 0)):
        ground = Ground(crs.to_wkt(), (1, 0, origin[0], 0, 1, origin[1]))
        return OnTerrain(Pinhole.at(lens, centre, rotation, height), ground, terrain)

    if folder.name == "tuniu":
        (solved,) = json.loads((folder / "reconstruction.json").read_text())
        (camera,), origin = solved["cameras"].values(), solved["reference_lla"]
        origin = reprojected(np.array([[origin["longitude"], origin["latitude"]]]), LONLAT, crs)[0]
        focal, *centre = (1368 * camera[name] for name in ("focal_x", "c_x", "c_y"))
        lens = Lens.of((1368, 912), focal, centre, [camera[name] for name in ("k1", "k2", "p1", "p2", "k3")])
        for name, shot in solved["shots"].items():
            rotation = Rotation.from_rotvec(shot["rotation"]).as_matrix()
            yield (
                name,
                truth(
                    lens, -rotation.T @ shot["translation"], rotation, 110, Dem(folder / "dsm.tif"), origin
                ),
            )
    elif folder.name == "mountains":
        lens = Lens.of((640, 1152), 120 / 92.16 * 640)
        for name, *values in map(str.split, (folder / "poses.txt").read_text().splitlines()[1:]):
            centre, angles = np.array(values, float).reshape(2, 3)
            rotation = np.diag([1, -1, -1]) @ Rotation.from_euler("XYZ", angles, degrees=True).as_matrix().T
            yield name, truth(lens, centre, rotation, 4900, Dem(folder / "dem.tif"))
    elif folder.name == "town":
        pose = np.array(json.loads((folder / "extrinsics.json").read_text())["pose_w2c"])
        matrix = np.array(json.loads((folder / "intrinsics.json").read_text())["intrinsics"])
        lens, street = (
            Lens.of((1024, 768), matrix[0, 0], matrix[:2, 2] - [511.5, 383.5]),
            np.full((2, 2), -12.95),
        )
        centre = -pose[:, :3].T @ pose[:, 3]
        yield "frame", truth(lens, centre, pose[:, :3], 110, Grid(street, np.eye(3)), (690_000, 5_330_000))


def errors_of(found, truth, path, reference):
    """Metres. Without a true pose, there is only how far the frame's middle is from its GPS position."""
    frame = read_metadata(open_frame(path, collar=False))
    if truth is None:
        middle = found.to_map(np.array([frame.size]) / 2)[0, :2]
        return {"from_gps": np.hypot(*middle - reprojected(*frame.hint, Reference(reference).crs)[0, :2])}

    def gaps(pixels):
        return np.hypot(*(found.to_map(pixels)[:, :2] - truth.to_map(pixels)[:, :2]).T)

    grid = pixel_grid(frame.size, 11)
    mapped = truth.surface.doubt(truth.surface.hit(truth.camera.rays(grid)), np.inf) == 0  # by the DEM
    side = truth.camera.pitch * np.sqrt(np.prod(frame.size))
    ground = gaps(grid)[mapped]
    return {
        "ground": ground.mean(),
        "corners": gaps(geometry.outer_corners(frame.size)).mean(),
        "wrong": np.median(ground) > side / 10,
    }


def compare(name, frames, reference, dem, truths, allowance=0):
    rows = []
    for terrain in {dem: None, None: None}:
        for method, call in (("ours", lambda *x: locate(*x[:2], dem=x[2])), ("peer", sift_pnp)):
            start, busy = time.perf_counter(), time.process_time()
            results = call(frames, reference, terrain)
            run = {"flight": name, "dem": bool(terrain), "method": method}
            run |= {"seconds": time.perf_counter() - start, "cpu": time.process_time() - busy}
            for path, found, truth in zip(frames, results, truths, strict=True):
                rows.append(row := run | {"frame": path.name, "placed": bool(found)})
                row |= errors_of(found, truth, path, reference) if found else {}
                if found and method == "ours":
                    row |= {"error_m": found.error_m, "by_map": found.placed_by == "map"}
                    row["ratio"] = row.get("corners", np.nan) / found.error_m
                    row["beyond"] = (row.get("corners", np.nan) - allowance) / found.error_m
    return rows


def report(rows):
    columns = "ground", "corners", "wrong", "from_gps", "error_m", "by_map", "ratio", "beyond"
    table = pd.DataFrame(rows)
    table = table.reindex(columns=list(dict.fromkeys([*table, *columns])))
    if ROWS.exists():
        earlier = pd.read_csv(ROWS)
        table = pd.concat([earlier[~earlier.flight.isin(table.flight)], table])
    ROWS.parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(ROWS, index=False, float_format="%.4g")
    summary = table.groupby(["flight", "dem", "method"], sort=False).agg(
        frames=("placed", "size"),
        **{name: (name, "sum") for name in ("placed", "by_map", "wrong")},
        **{name: (name, "mean") for name in ("ground", "corners", "error_m", "seconds", "cpu")},
        from_gps=("from_gps", "max"),
        median_ratio=("ratio", "median"),
        worst_ratio=("beyond", "max"),
    )
    print(summary.round(2).to_string())


def real(data, *sites):
    Locator(Path(data, "flights/town/reference.tif"))  # imports are left out of both methods' times
    rows = []
    for site in sites or SITES:
        (pattern, dem, allowance), folder = SITES[site], Path(data, "flights", site)
        frames, truths = sorted(folder.glob(pattern)), dict(truths_of(folder))
        truths = [truths.get(path.stem) for path in frames]
        rows += compare(site, frames, folder / "reference.tif", dem and folder / dem, truths, allowance)
    report(rows)


def flown(data, folder, kind):
    (plan, corner, year), seed = KINDS[kind], list(KINDS).index(kind)
    with rasterio.open(Path(data, "geotiff/naip_dakota_2014.tif")) as first:
        origin = first.xy(*corner[::-1])

    def naip(year):
        with rasterio.open(Path(data, f"geotiff/naip_dakota_{year}.tif")) as source:
            top, left = source.index(*origin)  # the two grids begin a pixel apart
            window = Window(left, top, *plan.extent.astype(int))
            return source.read([1, 2, 3], window=window).transpose(1, 2, 0).copy()

    # Frames hold finer detail than a map with 1 m pixels, and the map shows none of it.
    ground = cv2.resize(naip(2019), None, fx=5, fy=5, interpolation=cv2.INTER_CUBIC)
    grain = cv2.GaussianBlur(np.random.default_rng(seed).normal(0, 14, ground.shape[:2]), None, 1.0)
    return simulate(folder, plan, seed, (ground + grain[..., None]).clip(0, 255).astype(np.uint8), naip(year))


def simulated(data, folder, *kinds):
    Locator(Path(data, "flights/town/reference.tif"))
    rows = []
    for kind in kinds or KINDS:
        rows += compare(kind, *flown(data, Path(folder, kind), kind), YEARS_APART * (KINDS[kind][2] != 2019))
    report(rows)


def alone(data, folder):
    """Every second frame of two flights over changed ground, each by itself."""
    ratios = []
    for kind in ("tagged", "no tags"):
        frames, reference, dem, truths = flown(data, Path(folder, kind), kind)
        for path, truth, terrain in ((*x, y) for x in zip(frames, truths, strict=True) for y in (dem, None)):
            if int(path.stem[-1]) % 2 == 0 and (found := locate(path, reference, dem=terrain)[0]):
                corners = errors_of(found, truth, path, reference)["corners"]
                ratios.append(np.array([corners, corners - YEARS_APART]) / found.error_m)
                if (beyond := ratios[-1][1]) > 2.5:
                    print(f"{kind}, {path.name}, DEM {bool(terrain)}: {corners:.1f} m, ratio {beyond:.1f}")
    print(f"{len(ratios)} placed, median ratio {np.median(ratios, axis=0)[0]:.2f}")


def make(folder, count):
    each = 10 * round(np.sqrt(2.5 * int(count)) / 10)
    flight = simulate(Path(folder), plan := Plan(int(count) // each, each))
    corners = [x.to_map(geometry.outer_corners(plan.size))[:, :2] for x in flight.truths]
    np.save(Path(folder, "corners.npy"), corners)


def scale(folder, *counts):
    for count in counts or ("100", "1000"):
        flight = Path(folder, count)
        if not flight.exists():  # in another process, whose memory the command does not inherit
            timed(sys.executable, "-m", __spec__.name, "make", flight, count)
        with tempfile.TemporaryDirectory() as out:
            arguments = flight, flight / "reference.tif", "--dem", flight / "dem.tif", "--out", out, "--json"
            cost, lines = timed("sahomo", "locate", *arguments)
        corners = [json.loads(line)["corners"] or np.full((4, 2), np.nan) for line in lines.splitlines()]
        errors = np.linalg.norm(corners - np.load(flight / "corners.npy"), axis=-1).mean(axis=1)
        print(
            f"{np.isfinite(errors).sum()} of {count}, at worst {np.nanmax(errors):.2f} m off: {cost}",
            flush=True,
        )


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
