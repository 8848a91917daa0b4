"""The command that places frames on a map."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kornia_sahomo.cli.options import Weights, band_option, load_model
from kornia_sahomo.geo import RADIUS

if TYPE_CHECKING:
    from kornia_sahomo.geo.location import Location


def _metres(length: float | None) -> str:
    return f"{length:.0f} m" if length and length >= 10 else f"{length:.2g} m"


def locate(
    frames: Annotated[list[Path], typer.Argument(help="The images to place, videos, or folders of them.")],
    reference: Annotated[
        str, typer.Argument(help="A georeferenced image, or the URL of a cloud-optimised GeoTIFF.")
    ],
    out: Annotated[
        Path, typer.Option(help="A folder for the warped frames, their control points, footprints and poses.")
    ],
    dem: Annotated[
        Path | None, typer.Option(help="Heights of the ground, in any CRS, to place the frames on.")
    ] = None,
    mosaic: Annotated[bool, typer.Option("--mosaic", help="Also blend the frames into mosaic.tif.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each frame.")] = False,
    near: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="LON LAT", help="Search only here, whatever the frames' own positions."),
    ] = None,
    radius: Annotated[
        float, typer.Option(help="Metres that a frame may lie from --near, or from its own position.")
    ] = RADIUS,
    reference_bands: Annotated[list[int] | None, band_option("reference")] = None,
    frame_bands: Annotated[list[int] | None, band_option("frame")] = None,
    every: Annotated[
        int | None,
        typer.Option(metavar="N", help="Take every Nth frame of a video, and not one as the view moves."),
    ] = None,
    weights: Weights = None,
    workers: Annotated[int | None, typer.Option(help="Jobs to run at once.  [default: one a core]")] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask cluster whose workers see the same files.")
    ] = None,
) -> None:
    """Find each FRAME on REFERENCE, at any heading and zoom. Frames already in --out are skipped."""
    from kornia_sahomo import locate as place

    def report(location: Location) -> None:
        if as_json:
            print(json.dumps(location.to_dict()), flush=True)
        elif location.fits is not None and location:
            position = "longitude {:.7f}, latitude {:.7f}".format(*location.fits[0])
            how = ", through its neighbours" if location.placed_by == "neighbours" else ""
            print(
                f"{location.frame}: {position}, predicted error {_metres(location.error_m)}{how}", flush=True
            )
        if not location:
            about = "sahomo" if location.status == "unreadable" else location.frame
            print(f"{about}: {location.reason}", file=sys.stderr)

    locations = place(
        frames,
        reference,
        out,
        dem,
        mosaic=mosaic,
        near=near,
        radius=radius,
        reference_bands=reference_bands,
        frame_bands=frame_bands,
        model=load_model(weights) if weights else None,
        every=every,
        workers=workers,
        scheduler=scheduler,
        progress=True,
        report=report,
    )
    if uneven := [x.relief_m for x in locations if x.relief_m]:
        cause = "Heights that the DEM lacks, as beyond its edges," if dem else "Relief or buildings"
        advice = "" if dem else " A DEM, given with --dem, would place them better."
        moved = f"the corners of {len(uneven)} of the frames by up to {_metres(max(uneven))}"
        print(f"{cause} may move {moved}.{advice}", file=sys.stderr)
    print(f"Placed {sum(map(bool, locations))} of {len(locations)}. Results: {out}", file=sys.stderr)
    raise typer.Exit(2 if any(x.status == "unreadable" for x in locations) else int(not all(locations)))
