"""`coregister` beside AROSICS: python -m tests.benchmarks.sahomo.coregister JOB DATA FOLDER [PYTHON].

JOB is bent, real or tile. PYTHON is an interpreter that has AROSICS.
"""

import re
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import rasterio
from rasterio.vrt import WarpedVRT
from scipy.ndimage import fourier_gaussian

from kornia_sahomo import coregister
from tests.benchmarks.sahomo.residuals import SAHOMO, residuals, run, save, summary
from tests.sahomo.geo.rasters import write_raster

PEER = Path(__file__).with_name("arosics_peer.py")
WINDOW, SPACING = 64, 30  # px; AROSICS does worse on `bent` with 128 and 50
LANDSAT = "lc8_fmask", "lc8_image", "le7_fmask", "lt5_fmask", "lt5_image"


def smooth_noise(rng, shape, sigma):
    spectrum = fourier_gaussian(np.fft.fft2(rng.normal(size=(1280, 1280))), sigma)
    noise = np.fft.ifft2(spectrum).real[: shape[0], : shape[1]]
    return noise / noise.std()


def spoilt(band, rng):
    """Bent by up to 3 px, 12 px out, and a tenth clouded. Two more bands say where each pixel belongs."""
    sigma, angle = rng.uniform(50, 110), rng.uniform(0, 2 * np.pi)
    bend = np.array([smooth_noise(rng, band.shape, sigma) for _ in "xy"])
    offset = 12 * np.array([np.cos(angle), np.sin(angle)])[:, None, None]
    places = (np.indices(band.shape)[::-1] + 3 * bend / abs(bend).max() + offset).astype(np.float32)
    moved = cv2.remap(band, *places, cv2.INTER_LANCZOS4, None, cv2.BORDER_REFLECT)
    cover = smooth_noise(rng, band.shape, 20)
    cover = (4 * (cover - np.quantile(cover, 0.9)) + 0.5).clip(0, 1)
    cloud = band.max() + 0.1 * band.std() * smooth_noise(rng, band.shape, 3)
    return np.dstack([moved + cover * (cloud - moved), *(places + 20) * 50]).round().clip(1).astype(np.uint16)


def read_on(path, reference):
    with rasterio.open(reference) as grid, rasterio.open(path) as source:
        layout = {name: getattr(grid, name) for name in ("crs", "transform", "width", "height")}
        with WarpedVRT(source, **layout) as view:
            values = view.read().astype(np.float32)
    return np.where(values > 0, values, np.nan)


def red_and_infrared(data):
    for name in LANDSAT:
        files = (data / f"images/train/crossmodal/satellite_bands/{side}/{name}_nir.jpg" for side in "ab")
        yield "Landsat", name, *(cv2.imread(file)[..., 2] for file in files)
    for group, name, red in (
        ("NAIP", "naip_dakota_2019", 1),
        ("Sentinel-2", "sentinel2_mattole_uint16_bgrn", 3),
    ):
        with rasterio.open(data / f"geotiff/{name}.tif") as scene:
            yield group, name, scene.read(red), scene.read(4)


def compare(jobs, folder, python, window, spacing, tile):
    """Each job is its group, image, reference, and the picture that the output should show."""
    rows = []
    for method in ("ours", "AROSICS")[: 1 + bool(python)]:
        outs = [folder / f"{job[1].stem}.{method}.tif" for job in jobs]
        if method == "ours":
            times = []
            for (_, image, reference, _), out in zip(jobs, outs, strict=True):
                start = time.process_time()
                coregister(image, reference, out, image_bands=[1])
                times.append(time.process_time() - start)
        else:
            for out in outs:
                out.unlink(missing_ok=True)
            paths = [path for job, out in zip(jobs, outs, strict=True) for path in (*job[1:3], out)]
            seconds, memory, printed = run(python, PEER, window, spacing, *paths)
            times = list(map(float, re.findall(r"seconds (.+)", printed)))
            print(f"AROSICS, the whole process: {seconds:.1f} s, {memory:.2f} GB")
        for (group, image, reference, truth), out, seconds in zip(jobs, outs, times, strict=True):
            shown, *places = read_on(out if out.exists() else image, reference)
            tiles = residuals(truth, shown, tile, 5)
            # Under a cloud there is nothing to measure.
            lengths = tiles[tiles[:, 1] > 0.7, 0].tolist()
            rows.append(
                {"group": group, "method": method, "image": image.name, "s": seconds, "left": lengths}
            )
            if places:
                away = np.hypot(*np.divide(places, 50) - 20 - np.indices(shown.shape)[::-1])[12::24, 12::24]
                rows[-1]["true"] = away[np.isfinite(away)].tolist()
    for group, method in dict.fromkeys((row["group"], row["method"]) for row in rows):
        own = [row for row in rows if (row["group"], row["method"]) == (group, method)]
        lengths = np.concatenate([row["left"] for row in own])
        print(f"{group}, {method}: {summary(lengths)}, {np.mean([row['s'] for row in own]):.2f} s a call")
        if "true" in own[0]:
            print("  true error, under clouds too:", summary(np.concatenate([row["true"] for row in own])))
    return rows


def bent(data, folder, python=None, window=WINDOW, spacing=SPACING):
    jobs, rng = [], np.random.default_rng(0)
    for group, name, *bands in red_and_infrared(data):
        red, infrared = (1000 + band.astype(np.float32) * (10000 / band.max()) for band in bands)
        reference = write_raster(folder / f"{name}.tif", red.astype(np.uint16), nodata=0)
        image = write_raster(folder / f"{name}-bent.tif", spoilt(infrared, rng), nodata=0)
        jobs.append((group, image, reference, infrared))
    save("coregister-bent", compare(jobs, folder, python, window, spacing, 24))


def real(data, folder, python=None):
    reference, image = sorted((data / "coregistration").glob("*.jp2"))
    (truth,) = read_on(reference, reference)
    tiles = residuals(truth, read_on(image, reference)[0], 64, 5)
    print("as given:", summary(tiles[tiles[:, 1] > 0.7, 0]))
    save("coregister-real", compare([("Sentinel-2", image, reference, truth)], folder, python, 256, 200, 64))
    print(
        "the command: {:.1f} s, {:.2f} GB".format(
            *run(SAHOMO, "coregister", image, reference, "--out", folder / "real.tif")
        )
    )


def tile(data, folder, python=None):
    """Four bands of 10,980 px, made of mirror images of the real pair's overlap."""
    reference, image = sorted((data / "coregistration").glob("*.jp2"))
    paths = folder / "tile.tif", folder / "tile-reference.tif"
    for source, path, count in zip((image, reference), paths, (4, 1), strict=True):
        if not path.exists():
            part = np.nan_to_num(read_on(source, reference))[0, 900:2600, 1100:].astype(np.uint16)
            # Mirroring would turn the pair's own shift into steps, so most of it is taken out first.
            part = np.roll(part, (2, -1), (0, 1)) if source == image else part
            whole = np.pad(part, [(0, 11000 - length) for length in part.shape], "symmetric")
            whole = whole[7:, 4:] if source == image else whole
            write_raster(path, np.dstack([whole[:10980, :10980]] * count), nodata=0, tiled=True)
    print(
        "ours: {:.1f} s, {:.2f} GB, {}".format(
            *run(SAHOMO, "coregister", *paths, "--out", folder / "whole.tif")
        )
    )
    if python:
        print(
            "AROSICS: {:.1f} s, {:.2f} GB".format(*run(python, PEER, 256, 200, *paths, folder / "peer.tif"))
        )


if __name__ == "__main__":
    job, data, folder, *others = sys.argv[1:]
    Path(folder).mkdir(parents=True, exist_ok=True)
    {"bent": bent, "real": real, "tile": tile}[job](Path(data), Path(folder), *others)
