"""The commands for one pair."""

import json
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kornia_sahomo.cli.options import Weights, load_model
from kornia_sahomo.errors import InputError
from kornia_sahomo.geometry import Motion
from kornia_sahomo.io.outputs import Outputs

if TYPE_CHECKING:
    from kornia_sahomo.result import HomographyResult

Mask = Annotated[
    Path | None, typer.Option(help="An image of the same size, black where pixels are left out.")
]


def _matrix(initial: str) -> list[list[float]]:
    try:
        text = Path(initial).read_text("utf-8-sig") if os.path.isfile(initial) else initial  # noqa: PTH113
        text = str(json.loads(text)["homography"]) if text.lstrip().startswith("{") else text
        numbers = [float(word) for word in re.split(r"[][\s,;]+", text) if word]
    except ValueError, KeyError:
        numbers = []
    if len(numbers) not in (2, 9):
        raise InputError(f"--initial takes two or nine numbers, or a file that holds them, not {initial}")
    return (
        [[1, 0, numbers[0]], [0, 1, numbers[1]], [0, 0, 1]]
        if len(numbers) == 2
        else [numbers[i : i + 3] for i in (0, 3, 6)]
    )


def _report(result: HomographyResult, as_json: bool) -> None:
    if as_json:
        print(json.dumps(result.to_dict()))
    if result.homography is None:
        print(f"no alignment: {result.reason}", file=sys.stderr)
        raise typer.Exit(1)
    if not as_json:
        for row in result.homography:
            print(*(f"{value: .10e}" for value in row))
        print(
            f"predicted corner error: {result.corner_error:.2g} px; probability {result.probability:.3f}",
            file=sys.stderr,
        )


def align(
    template: Annotated[Path, typer.Argument(help="The image to place, usually the close-up.")],
    search: Annotated[Path, typer.Argument(help="The image to place it in.")],
    out: Annotated[
        Path | None, typer.Option(help="A folder for result.json, alignment.png and the warped template.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as one line of JSON.")] = False,
    motion: Annotated[Motion, typer.Option(help="The form that the matrix must have.")] = "homography",
    initial: Annotated[
        str | None,
        typer.Option(
            help="A rough answer: a shift as X,Y, or nine numbers, or a file with what `align` printed."
        ),
    ] = None,
    template_mask: Mask = None,
    search_mask: Mask = None,
    weights: Weights = None,
) -> None:
    """Print the homography from TEMPLATE's pixels to SEARCH's."""
    from kornia_sahomo.io.images import read_picture
    from kornia_sahomo.io.raster import files_of
    from kornia_sahomo.io.warped import encode_warped, warped_suffix

    close = read_picture(template, "template", template_mask)
    wide = read_picture(search, "search image", search_mask)
    names = "result.json", "alignment.png", f"warped{warped_suffix(close)}"
    inputs = (
        file for path in (template, search, template_mask, search_mask) if path for file in files_of(path)
    )
    outputs = out and Outputs(out, names, inputs)
    result = load_model(weights).align(close, wide, motion, initial and _matrix(initial)).result
    if outputs:
        from kornia_sahomo.geometry import size_of
        from kornia_sahomo.plotting import plot_alignment

        outputs.remove(*names, "warped.png", "warped.tif")
        if result.homography is not None:
            outputs.write(names[2], encode_warped(close, result.homography, size_of(wide.pixels)))
        outputs.write(names[1], plot_alignment(close, wide, result))
        outputs.write(names[0], json.dumps(result.to_dict(), indent=2).encode() + b"\n")
    _report(result, as_json)


def demo(out: Annotated[Path, typer.Option(help="A folder for the picture.")] = Path("demo-output")) -> None:
    """Place a zoomed photo in a wide one, and draw the result."""
    outputs = Outputs(out, ["sahomo-demo.png"])
    from kornia_sahomo.demo import demo_pair
    from kornia_sahomo.estimate import estimate_homography
    from kornia_sahomo.geometry import corner_distance, size_of
    from kornia_sahomo.io.images import Picture
    from kornia_sahomo.plotting import plot_alignment

    _, template, search, truth = demo_pair()
    result = estimate_homography(template, search)
    outputs.write("sahomo-demo.png", plot_alignment(Picture(template), Picture(search), result))
    if result.homography is None:
        return _report(result, as_json=False)
    error = corner_distance(result.homography, truth, size_of(template))
    print(f"Placed a 4.5x close-up with a corner error of {error:.2f} px. Picture: {out / 'sahomo-demo.png'}")
