"""`locate` against SIFT with a FLANN index, in a mosaic that holds the evaluation rasters.

python -m tests.benchmarks.sahomo.locate make DATA FOLDER    the reference and the frames
python -m tests.benchmarks.sahomo.locate accuracy FOLDER [N]  a row for N frames a set, and the table
python -m tests.benchmarks.sahomo.locate speed FOLDER        twenty frames, each method in a fresh process
python -m tests.benchmarks.sahomo.locate large FOLDER        the same frames in a 30,000 px reference
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import rasterio
import rasterio.warp
from rasterio.windows import Window

from kornia_sahomo import geometry
from kornia_sahomo.data.sources import find_sources
from tests.benchmarks.sahomo.maps import GEOTRANSFORM, Tile, create_reference, make_cases, mosaic

SIDE, LARGE_SIDE, FRAME, COUNT = 6000, 30_000, 512, 100
ROWS = Path("runs/benchmarks/sahomo/locate.csv")
TOLERANCES = {"same sensor": 0.3, "near infrared": 3, "2019 in 2014": 3, "near infrared, from the ground": 3}


def eight_bit(path, bands, like=None):
    """Three bands as RGB, on the grid of `like` if given."""
    with rasterio.open(path) as source, rasterio.open(like or path) as grid:
        values = np.zeros((3, *grid.shape), np.float32)
        target = {
            "dst_transform": grid.transform,
            "dst_crs": grid.crs,
            "resampling": rasterio.enums.Resampling.cubic,
        }
        for band, plane in zip(bands, values, strict=True):
            rasterio.warp.reproject(rasterio.band(source, band), plane, **target)
        if source.dtypes[0] != "uint8":
            values *= 255 / np.percentile(values, 99.5)
    return values.clip(0, 255).round().astype(np.uint8).transpose(1, 2, 0).copy()


def make(data, folder):
    def raster(name, rgb=(1, 2, 3), others=()):
        path = data / "geotiff" / f"{name}.tif"
        views = {
            kind: eight_bit(data / "geotiff" / f"{other}.tif", bands, path) for kind, other, bands in others
        }
        return Tile(name, eight_bit(path, rgb), views)

    dakota, mattole, infrared = "naip_dakota_2014", "sentinel2_mattole_uint16_bgrn", (4, 4, 4)
    rasters = [
        raster(
            dakota,
            others=[("near infrared", dakota, infrared), ("2019 in 2014", "naip_dakota_2019", (1, 2, 3))],
        ),
        raster(mattole, (3, 2, 1), [("near infrared", mattole, infrared)]),
        raster("landsat_bahamas_rgb_collar"),
        raster("rocky_mountain_rgb_latlon"),
    ]
    scenes = [
        Tile(source.path.stem, visible, {"near infrared, from the ground": other})
        for source in find_sources(data / "images/evaluate/crossmodal/epfl_rgb_nir")[::4]
        for visible, other in [source.read()]
    ]
    aerial = [
        s
        for s in find_sources(data / "images/train")
        if s.path.parent.name in ("dubai_satellite", "drone") or s.other
    ]
    outside = [s for s in aerial if s.path.name.startswith(("tile6", "tile7", "santa_monica_2016", "le7"))]
    filler = [s.read()[0] for s in aerial if not s.path.name.startswith(("tile6", "tile7", "santa", "le7"))]
    filler.sort(key=len, reverse=True)
    canvas, corners = mosaic(rasters + scenes, filler, SIDE)
    folder.mkdir(parents=True, exist_ok=True)
    with create_reference(folder / "reference.tif", SIDE) as reference:
        reference.write(canvas.transpose(2, 0, 1))
    placed = list(zip(rasters + scenes, corners, strict=True))
    sets = {"same sensor": [(tile.name, tile.rgb, corner) for tile, corner in placed[: len(rasters)]]}
    for kind in list(TOLERANCES)[1:]:
        sets[kind] = [
            (tile.name, tile.others[kind], corner) for tile, corner in placed if kind in tile.others
        ]
    sets["elsewhere"] = [
        (s.path.stem, image, None) for s in outside for image in s.read() if image is not None
    ]
    cases = []
    for seed, (kind, sources) in enumerate(sets.items()):
        for case in make_cases(sources, COUNT, FRAME, seed):
            name, truth = f"{len(cases):03}.png", case.reference_from_frame
            cv2.imwrite(str(folder / name), case.frame[..., ::-1])
            cases.append({"set": kind, "frame": name, "source": case.name, "zoom": round(case.zoom, 2)})
            cases[-1]["truth"] = None if truth is None else truth.tolist()
    (folder / "cases.json").write_text(json.dumps(cases))


def ours(frames, reference):
    from kornia_sahomo import locate

    return [location.homography for location in locate(frames, reference)]


def one_by_one(frames, reference):
    """The frames are cut from the same few rasters, so `locate` would let them help each other."""
    from kornia_sahomo import Locator

    return [location.homography for location in map(Locator(reference), frames)]


def sift_in_tiles(sift, grey, side=1000, margin=48):
    """All at once it takes 8 GB, and longer."""
    points, descriptors = [], []
    for top, left in side * np.indices(np.array(grey.shape) // side).reshape(2, -1).T:
        corner = np.array([left - margin, top - margin]).clip(0)
        found, described = sift.detectAndCompute(
            grey[corner[1] : top + side + margin, corner[0] : left + side + margin], None
        )
        places = cv2.KeyPoint_convert(found) + corner
        own = (places // side * side == (left, top)).all(axis=1)
        points.append(places[own])
        descriptors.append(described[own])
    return np.concatenate(points), np.concatenate(descriptors)


def sift_flann(frames, reference):
    """A 0.8 ratio and MAGSAC as in the other benchmarks. Under 12 inliers is a refusal."""
    sift = cv2.SIFT_create(enable_precise_upscale=True)
    with rasterio.open(reference) as source:
        grey = cv2.cvtColor(np.ascontiguousarray(source.read().transpose(1, 2, 0)), cv2.COLOR_RGB2GRAY)
    points, descriptors = sift_in_tiles(sift, grey)
    index = cv2.flann_Index(descriptors, {"algorithm": 1, "trees": 4})

    def place(frame):
        own, queries = sift.detectAndCompute(cv2.imread(str(frame), cv2.IMREAD_GRAYSCALE), None)
        if len(own) < 4:
            return None
        nearest, squares = index.knnSearch(queries, 2, params={"checks": 64})
        good = squares[:, 0] < 0.8**2 * squares[:, 1]
        if good.sum() < 4:
            return None
        pairs = cv2.KeyPoint_convert(own)[good], points[nearest[good, 0]]
        homography, inliers = cv2.findHomography(*pairs, cv2.USAC_MAGSAC, 3.0)
        return homography if homography is not None and inliers.sum() >= 12 else None

    return [place(frame) for frame in frames]


METHODS = {"ours": ours, "SIFT+FLANN": sift_flann}


def cases_in(folder):
    return json.loads((folder / "cases.json").read_text())


def error_of(homography, case):
    """NaN for a refusal, and infinite for a frame from elsewhere that was accepted."""
    if homography is None or case["truth"] is None:
        return np.nan if homography is None else np.inf
    return geometry.corner_distance(np.array(homography), np.array(case["truth"]), (FRAME, FRAME))


def accuracy(folder, count=COUNT):
    import pandas as pd
    from scipy.stats import binomtest

    cases = [case for index, case in enumerate(cases_in(folder)) if index % COUNT < int(str(count))]
    rows = pd.DataFrame(cases).drop(columns="truth")
    for name, method in (METHODS | {"ours": one_by_one}).items():
        found = method([folder / case["frame"] for case in cases], folder / "reference.tif")
        rows[name] = list(map(error_of, found, cases, strict=True))
    ROWS.parent.mkdir(parents=True, exist_ok=True)
    rows.to_csv(ROWS, index=False, float_format="%.4g")
    for kind, part in rows.groupby("set", sort=False):
        for name in METHODS:
            errors = part[name]
            hits = int((errors <= TOLERANCES.get(kind, np.inf)).sum())
            low, high = binomtest(hits, len(part)).proportion_ci(method="wilson")
            print(f"{kind}, {name}: {hits} of {len(part)} ({low:.1%}-{high:.1%})", end="; ")
            print(f"accepted {errors.count()}, within 3 px {(errors <= 3).sum()}", end=", ")
            print(f"over 10 px off {(errors > 10).sum()}; median {errors.median():.3f} px")


def timed(*command):
    """The cost of a fresh process and its workers, in words, and its stdout."""
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    output, usage = process.stdout.read(), os.wait4(process.pid, 0)[2]
    seconds, busy = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return f"{seconds:.1f} s, {busy:.1f} s of CPU, {usage.ru_maxrss / 1024:.0f} MB", output


def twenty(folder, first=0):
    return [folder / case["frame"] for case in cases_in(folder)[int(first) :][:20]]


def call(folder, name, first):
    print(
        sum(h is not None for h in METHODS[str(name)](twenty(folder, str(first)), folder / "reference.tif"))
    )


def command(frames, reference):
    with tempfile.TemporaryDirectory() as out:
        for run in ("the command", "the command again"):
            cost, lines = timed("sahomo", "locate", *frames, reference, "--out", out, "--json")
            found = [json.loads(line)["homography"] for line in lines.splitlines()]
            print(f"{run}: {cost}, {sum(map(bool, found))} accepted", flush=True)
    return found


def speed(folder):
    for first in (0, COUNT):
        print(cases_in(folder)[first]["set"])
        for name in METHODS:
            cost, found = timed(sys.executable, "-m", __spec__.name, "call", folder, name, first)
            print(f"{name}: {cost}, {int(found)} accepted", flush=True)
        command(twenty(folder, first), folder / "reference.tif")


def enlarge(folder):
    """The reference at the top left, its mirror image in the 24 other squares, and a black corner."""
    with rasterio.open(folder / "reference.tif") as source:
        values = source.read()
    with create_reference(folder / "large.tif", LARGE_SIDE) as large:
        assert large.transform == GEOTRANSFORM
        for top in range(0, LARGE_SIDE, SIDE):
            row = np.tile(values[..., ::-1], LARGE_SIDE // SIDE)
            row[..., :SIDE] = values if top == 0 else values[..., ::-1]
            row[..., -500:] *= top > 0
            large.write(row, window=Window(0, top, LARGE_SIDE, SIDE))


def large(folder):
    if not (folder / "large.tif").exists():  # in another process, whose memory the command does not inherit
        timed(sys.executable, "-m", __spec__.name, "enlarge", folder)
    errors = np.array(
        list(map(error_of, command(twenty(folder), folder / "large.tif"), cases_in(folder), strict=False))
    )
    print(f"{(errors <= 0.3).sum()} of 20 within 0.3 px")


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(Path, sys.argv[2:]))
