"""A co-registered scene's files: the GeoTIFF, its tie points, and a picture of them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import rasterio
import rasterio.shutil
from rasterio.enums import ColorInterp

from kornia_sahomo import geometry
from kornia_sahomo.geo.dense import Resampling
from kornia_sahomo.geo.dense.resample import TILE, as_stored, resampled, value_bands
from kornia_sahomo.geo.dense.warp import Warp, tiles
from kornia_sahomo.geo.products import describe_bands, photometric
from kornia_sahomo.geo.reference import Reference
from kornia_sahomo.geo.scenes.align import Alignment
from kornia_sahomo.geo.scenes.result import Coregistration
from kornia_sahomo.grey import to_grey
from kornia_sahomo.io.files import whole_file
from kornia_sahomo.io.outputs import Outputs
from kornia_sahomo.io.raster import Box, Raster, gdal_settings

# Tags that describe where the old pixels lay, or how they were stored.
_STALE_DOMAINS = "IMAGE_STRUCTURE", "RPC", "GEOLOCATION", "SUBDATASETS", "DERIVED_SUBDATASETS", "xml:"
_WINDOW_VALUES = 1 << 24
_PANEL, _ARROWS = 760, 28  # px, and how many fit across it


class Names(NamedTuple):
    scene: str
    sidecar: str  # for a CRS that GeoTIFF cannot hold
    ties: str
    picture: str
    record: str

    @classmethod
    def of(cls, scene: str) -> Names:
        stem = Path(scene).stem
        return cls(
            scene, f"{scene}.aux.xml", f"{stem}.ties.geojson", f"{stem}.shifts.png", f"{stem}.report.json"
        )


class SceneOutputs(Outputs):
    @contextmanager
    def streamed(self, names: Names) -> Iterator[Path]:
        """Where GDAL is to write a scene, which may not fit in memory."""
        with whole_file(self.folder / names.scene) as draft:
            try:
                with gdal_settings():
                    yield draft
            finally:  # GDAL does not always report a full disk, but the system does
                with draft.open("ab") as file:
                    length = file.tell()
                    file.write(bytes(1 << 16))
                    file.truncate(length)
            if (sidecar := draft.with_name(names.sidecar)).exists():
                self.write(names.sidecar, sidecar.read_bytes())
            self.claim(draft)


def _layout(image: Raster) -> dict[str, Any]:
    return {
        "driver": "GTiff",
        "tiled": True,
        "interleave": "pixel" if image.dataset.count <= 4 else "band",
        "photometric": photometric(image.dataset),
        "compress": "deflate",
        "zlevel": 1,
        "predictor": 3 if image.dtype.kind == "f" else 2,
        # GDAL 3.12's threads print an error for each tile of a mask that several bands share.
        "num_threads": 1 if image.dataset.nodata is None and image.dataset.count > 1 else "all_cpus",
        "bigtiff": "if_safer",
    }


def write_resampled(
    path: Path, image: Raster, reference: Reference, warp: Warp, resampling: Resampling
) -> None:
    """Every band on the reference's grid. Tiles far from the scene take no room."""
    source, (width, height) = image.dataset, reference.size
    if source.colorinterp[0] == ColorInterp.palette:  # classes cannot be blended
        resampling = "nearest"
    grid = {"width": width, "height": height, "crs": reference.crs, "transform": reference.dataset.transform}
    bands = {"count": source.count, "dtype": image.dtype, "nodata": source.nodata}
    side = TILE if source.count * TILE**2 <= _WINDOW_VALUES else TILE // 2
    with rasterio.open(path, "w", **grid, **bands, **_layout(image), sparse_ok=True) as out:
        describe_bands(source, out)
        for band in (0, *source.indexes):
            for domain in (
                None,
                *(x for x in source.tag_namespaces(band) if not x.startswith(_STALE_DOMAINS)),
            ):
                tags = {x: value for x, value in source.tags(band, domain).items() if "STATISTICS_" not in x}
                out.update_tags(band, domain, **{x: tags[x] for x in tags.keys() - {"ns", "bidx"}})
        left, top, right, bottom = warp.grid.box
        for box in tiles(Box(left // side * side, top // side * side, right, bottom), side):
            values = resampled(image, warp, box, resampling)
            out.write(as_stored(values, image.dtype, source.nodata), window=box.window)
            if source.nodata is None:  # any value may be the scene's own
                out.write_mask(~np.isnan(values[value_bands(image)]).all(axis=0), window=box.window)


def write_copy(path: Path, image: Raster, georeferencing: dict[str, Any]) -> None:
    rasterio.shutil.copy(image.dataset, path, **_layout(image))
    with rasterio.open(path, "r+") as out:
        for name, value in georeferencing.items():
            setattr(out, name, value)


def encode_ties(found: Alignment, result: Coregistration, reference: Reference) -> bytes:
    """RFC 7946, so in longitude and latitude."""
    columns = (
        reference.on_earth(found.points)[:, :2].round(8),
        result.shifts.round(3),
        result.residuals.round(3),
    )
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Point", "coordinates": row[:2]},
            "properties": dict(zip(("shift_x", "shift_y", "residual_x", "residual_y"), row[2:], strict=True)),
        }
        for row in np.hstack(columns).tolist()
    ]
    return (
        json.dumps({"type": "FeatureCollection", **result.to_dict(), "features": features}).encode() + b"\n"
    )


def draw_shifts(found: Alignment) -> bytes:
    """Arrows on the reference: the shifts, what is left of them without their median, and the residuals."""
    pixels, reference_from_overview = found.overview
    size = geometry.size_of(pixels)
    panel_size = tuple(max(1, round(side * _PANEL / max(size))) for side in size)
    grey = cv2.resize(
        to_grey(pixels, np.isfinite(pixels)).clip(0, 1), panel_size, interpolation=cv2.INTER_AREA
    )
    ground = np.zeros((panel_size[1] + 32, _PANEL + 8, 3), np.uint8)
    ground[32:, : panel_size[0]] = 170 * grey[..., None]
    panel_from_overview = geometry.translation(0, 32) @ geometry.resizing(
        size, (panel_size[0], panel_size[1])
    )
    starts = geometry.transform(panel_from_overview @ np.linalg.inv(reference_from_overview), found.points)
    spacing = _PANEL / _ARROWS
    drawn = np.unique(starts // spacing, axis=0, return_index=True)[1]
    common = np.median(found.before, axis=0)
    varying = found.before - common
    zoom = spacing / max(1.0, np.quantile(np.hypot(*varying.T), 0.95))
    views = {
        f"Before, less the median shift of {common[0]:.2f}, {common[1]:.2f} px": (varying, (0, 200, 255)),
        f"After. Both are drawn so that this line is {spacing / zoom:.2g} px:": (found.after, (80, 255, 80)),
    }
    panels = []
    for title, (arrows, colour) in views.items():
        panels.append(panel := ground.copy())
        cv2.putText(panel, title, (4, 22), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (255, 255, 255), 1, cv2.LINE_AA)
        ends = starts + (zoom * arrows).clip(-_PANEL, _PANEL)
        for start, end in np.rint(16 * np.stack([starts, ends], axis=1)[drawn]).astype(int).tolist():
            cv2.circle(panel, start, 24, colour, -1, cv2.LINE_AA, 4)
            cv2.line(panel, start, end, colour, 1, cv2.LINE_AA, 4)
    cv2.line(panels[1], (500, 16), (500 + round(spacing), 16), (255, 255, 255), 2)
    return cv2.imencode(".png", np.hstack(panels))[1].tobytes()
