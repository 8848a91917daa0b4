"""The commands that put rasters on each other's pixels."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kornia_sahomo.cli.options import Weights, band_option, load_model
from kornia_sahomo.geo.dense import Resampling

if TYPE_CHECKING:
    from kornia_sahomo.geo.bands.result import Stack
    from kornia_sahomo.geo.scenes.result import Coregistration

AsJson = Annotated[bool, typer.Option("--json", help="Print each result as a line of JSON.")]


def coregister(
    images: Annotated[list[Path], typer.Argument(help="The scenes to correct.")],
    reference: Annotated[Path, typer.Argument(help="A georeferenced image of the same ground.")],
    out: Annotated[Path, typer.Option(help="The .tif file to write, or a folder for several images.")],
    dem: Annotated[Path | None, typer.Option(help="The ground's heights, for an image with RPCs.")] = None,
    keep_pixels: Annotated[
        bool, typer.Option("--keep-pixels", help="Correct only the georeferencing, and resample nothing.")
    ] = False,
    resampling: Annotated[Resampling, typer.Option(help="Use nearest for classes and flags.")] = "cubic",
    image_bands: Annotated[list[int] | None, band_option("image")] = None,
    reference_bands: Annotated[list[int] | None, band_option("reference")] = None,
    as_json: AsJson = False,
    weights: Weights = None,
) -> None:
    """Correct each IMAGE to a fraction of a pixel, and write it on REFERENCE's grid."""
    from kornia_sahomo.geo.scenes import run

    def report(result: Coregistration) -> None:
        if as_json:
            print(json.dumps(result.to_dict()), flush=True)
        elif result:
            before = "unknown" if result.error_before is None else f"{result.error_before:.2f} px"
            print(
                f"{result.out}: model {result.model}, from {len(result.points)} tie points; "
                f"median error {before} before, {result.error_after:.2f} px after",
                flush=True,
            )
        if not result:
            print(
                f"{'sahomo' if result.status == 'unreadable' else result.image}: {result.reason}",
                file=sys.stderr,
            )

    results = run.coregister(
        images,
        reference,
        out,
        dem=dem,
        keep_pixels=keep_pixels,
        resampling=resampling,
        image_bands=image_bands,
        reference_bands=reference_bands,
        model=load_model(weights) if weights else None,
        report=report,
    )
    raise typer.Exit(2 if any(x.status == "unreadable" for x in results) else int(not all(results)))


def stack(
    bands: Annotated[list[Path], typer.Argument(help="One capture's files, in order, or a flight's folder.")],
    out: Annotated[Path, typer.Option(help="A folder for the stacks.")],
    as_json: AsJson = False,
    weights: Weights = None,
) -> None:
    """Align each capture's BANDS on its first, and write them as one TIFF."""
    from kornia_sahomo.geo.bands import run

    def report(result: Stack) -> None:
        if as_json:
            print(json.dumps(result.to_dict()), flush=True)
        elif result.out:
            notes = (
                f"{x.name} ({x.status if x.error is None else f'{x.error:.2f} px'})" for x in result.bands
            )
            print(f"{result.out}: {', '.join(notes)}", flush=True)
        for band in result.bands:
            if band.reason:
                print(f"{result.name}: {band.reason}", file=sys.stderr)

    results = run.stack(bands, out, model=load_model(weights) if weights else None, report=report)
    unreadable = any(band.status == "unreadable" for x in results for band in x.bands)
    raise typer.Exit(2 if unreadable else int(not all(results)))
