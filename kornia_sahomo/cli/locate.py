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


def locate(
    frames: Annotated[list[Path], typer.Argument(help="The images to place.")],
    reference: Annotated[Path, typer.Argument(help="A georeferenced image, such as a GeoTIFF.")],
    out: Annotated[
        Path, typer.Option(help="A folder for the warped frames, their control points and the footprints.")
    ],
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
    weights: Weights = None,
) -> None:
    """Find each FRAME on REFERENCE, at any heading and zoom. Frames already in --out are skipped."""
    from kornia_sahomo import locate as place

    def report(location: Location) -> None:
        if as_json:
            print(json.dumps(location.to_dict()), flush=True)
        elif location.fits is not None and location:
            position = "longitude {:.7f}, latitude {:.7f}".format(*location.fits[0])
            print(f"{location.frame}: {position}, predicted error {location.error_m:.2g} m", flush=True)
        if not location:
            about = "sahomo" if location.status == "unreadable" else location.frame
            print(f"{about}: {location.reason}", file=sys.stderr)

    locations = place(
        frames,
        reference,
        out,
        near=near,
        radius=radius,
        reference_bands=reference_bands,
        frame_bands=frame_bands,
        model=load_model(weights) if weights else None,
        progress=True,
        report=report,
    )
    print(f"Placed {sum(map(bool, locations))} of {len(locations)}. Results: {out}", file=sys.stderr)
    raise typer.Exit(2 if any(x.status == "unreadable" for x in locations) else int(not all(locations)))
