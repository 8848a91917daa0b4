"""The `sahomo` command. Heavy imports wait inside the commands, so help and errors are quick."""

import json
import sys
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kornia_sahomo.errors import InputError, require_extra
from kornia_sahomo.geo import RADIUS
from kornia_sahomo.io.outputs import Outputs

if TYPE_CHECKING:
    from kornia_sahomo.geo.location import Location
    from kornia_sahomo.result import HomographyResult
    from kornia_sahomo.sahomo import SAHomo

app = typer.Typer(
    help="Homographies between images that differ in scale and sensor. "
    "Exit status: 0 done, 1 no trustworthy answer, 2 bad input.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_PAPER_RECIPES = "paper-coco, paper-768, paper-768-similar, paper-448 or paper-128"

Weights = Annotated[
    Path | None, typer.Option(help="A folder written by `sahomo train`, instead of the shipped weights.")
]
Data = Annotated[
    Path, typer.Argument(help="A folder of photos, of aligned pairs in `a` and `b`, or a data set.")
]
Mask = Annotated[
    Path | None, typer.Option(help="An image of the same size, black where pixels are left out.")
]
Seed = Annotated[int, typer.Option(min=0, help="Seed of everything random.")]


def _band(image: str) -> Any:
    return typer.Option(f"--{image}-band", help=f"A band of the {image} to match, from 1. Repeatable.")


def _model(weights: Path | None) -> SAHomo:
    from kornia_sahomo.sahomo import SAHomo

    return SAHomo() if weights is None else SAHomo.from_pretrained(weights)


def _report(result: HomographyResult, as_json: bool) -> None:
    if as_json:
        print(json.dumps(result.to_dict()))
    if result.homography is None:
        print(f"no alignment: {result.reason}", file=sys.stderr)
        raise typer.Exit(1)
    if not as_json:
        for row in result.homography:
            print(*(f"{value: .10e}" for value in row))
        print(f"predicted corner error: {result.corner_error:.2g} px", file=sys.stderr)


@app.command()
def align(
    template: Annotated[Path, typer.Argument(help="The image to place, usually the close-up.")],
    search: Annotated[Path, typer.Argument(help="The image to place it in.")],
    out: Annotated[
        Path | None, typer.Option(help="A folder for result.json, alignment.png and the warped template.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as one line of JSON.")] = False,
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
    from kornia_sahomo.alignment import pipeline

    result = pipeline.align(_model(weights), close, wide)
    if outputs:
        from kornia_sahomo.geometry import size_of
        from kornia_sahomo.plotting import plot_alignment

        outputs.remove(*names, "warped.png", "warped.tif")
        if result.homography is not None:
            outputs.write(names[2], encode_warped(close, result.homography, size_of(wide.pixels)))
        outputs.write(names[1], plot_alignment(close, wide, result))
        outputs.write(names[0], json.dumps(result.to_dict(), indent=2).encode() + b"\n")
    _report(result, as_json)


@app.command()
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
    reference_bands: Annotated[list[int] | None, _band("reference")] = None,
    frame_bands: Annotated[list[int] | None, _band("frame")] = None,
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
        model=_model(weights) if weights else None,
        progress=True,
        report=report,
    )
    print(f"Placed {sum(map(bool, locations))} of {len(locations)}. Results: {out}", file=sys.stderr)
    raise typer.Exit(2 if any(x.status == "unreadable" for x in locations) else int(not all(locations)))


@app.command()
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


@app.command()
def train(
    data: Data,
    out: Annotated[Path, typer.Option(help="The run's folder. A run found there is resumed.")] = Path(
        "runs/sahomo"
    ),
    steps: Annotated[
        int | None, typer.Option(min=1, help="Length of the whole run; by default the recipe's.")
    ] = None,
    minutes: Annotated[
        float | None, typer.Option(min=0, max=1e6, help="Stop after this long, ready to resume.")
    ] = None,
    name: Annotated[
        str | None, typer.Option("--recipe", help=f"compact (the default), long, paper, {_PAPER_RECIPES}.")
    ] = None,
    paper: Annotated[bool, typer.Option("--paper", help="Short for `--recipe paper`.")] = False,
    settings: Annotated[
        list[str] | None, typer.Option("--set", help="NAME=VALUE of the recipe or the network. Repeatable.")
    ] = None,
    devices: Annotated[int, typer.Option(min=1, help="GPUs on each node, or CPU processes without any.")] = 1,
    nodes: Annotated[int, typer.Option(min=1, help="Machines, each of which runs this command.")] = 1,
    start: Annotated[
        Path | None,
        typer.Option("--from", help="Fine-tune the model in this folder, or the word `shipped` for ours."),
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Seed of everything random; 0 by default.")] = None,
) -> None:
    """Train on DATA, and keep the weights that do best on a part held out."""
    require_extra("train", "lightning", "training")
    from lightning.pytorch.utilities import rank_zero_only

    from kornia_sahomo.io.weights import SHIPPED, read_config
    from kornia_sahomo.training import loop
    from kornia_sahomo.training.recipe import Recipe, named_recipe

    if paper and name:
        raise InputError("--paper and --recipe both name a recipe; choose one")
    name = "paper" if paper else name
    recipe = named_recipe(name) if name else loop.stored_recipe(out) or Recipe()
    recipe = replace(recipe, steps=steps or recipe.steps, seed=recipe.seed if seed is None else seed)
    if start:
        start = SHIPPED if start == Path("shipped") else start
        recipe = replace(recipe, config=read_config(start))
        if (
            recipe.config.image_size
            and recipe.augmented
            and recipe.shapes[0].search != recipe.config.image_size
        ):
            raise InputError(f"{start} holds the paper's network; name the --recipe to go on with")
    recipe = reduce(Recipe.changed, settings or (), recipe)
    reached = loop.train(data, out, recipe, minutes, start, devices, nodes)
    rank_zero_only(print)(f"Trained {reached} of {recipe.steps} steps. Weights: {out}")


@app.command()
def evaluate(
    data: Data,
    pairs: Annotated[
        int | None,
        typer.Option(min=1, help="Pairs to make in each group, or in all with --recipe; 100 by default."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="A folder for evaluation.jsonl, a row for each pair, and curves.png.")
    ] = None,
    name: Annotated[
        str | None, typer.Option("--recipe", help=f"Make pairs as the paper does for {_PAPER_RECIPES}.")
    ] = None,
    weights: Weights = None,
    seed: Seed = 0,
) -> None:
    """Print success rates and MACE on DATA's own pairs, or on pairs made from its images."""
    from kornia_sahomo.data.sources import find_sources
    from kornia_sahomo.training.recipe import named_recipe

    sources = find_sources(data, "evaluate")
    if name and named_recipe(name).augmented:
        raise InputError(f"{name} has no protocol of its own; choose from {_PAPER_RECIPES}")
    outputs = out and Outputs(out, ["evaluation.jsonl", "curves.png"])
    from kornia_sahomo.evaluation.curves import plot_error_curves
    from kornia_sahomo.evaluation.scoring import evaluate_model, mace_table, summarise
    from kornia_sahomo.plotting import as_png

    rows = evaluate_model(
        _model(weights), sources, pairs, seed, named_recipe(name).shapes[0] if name else None
    )
    if outputs:
        outputs.remove("evaluation.jsonl")
        outputs.write("curves.png", as_png(plot_error_curves(rows)))
        outputs.write("evaluation.jsonl", rows.to_json(orient="records", lines=True).encode())
    print(summarise(rows, ["group"]).to_string(index=False), end="\n\n")
    print(mace_table(rows).to_string(float_format="{:.3f}".format))


def main() -> None:
    try:
        app()
    except (InputError, OSError) as error:
        print(f"sahomo: {error}", file=sys.stderr)
        sys.exit(2)
    except MemoryError:
        print("sahomo: the images do not fit in this machine's memory", file=sys.stderr)
        sys.exit(2)
