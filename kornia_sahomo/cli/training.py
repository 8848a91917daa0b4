"""The commands that train, calibrate and evaluate a model."""

from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Annotated

import typer

from kornia_sahomo.cli.options import Weights, load_model
from kornia_sahomo.errors import InputError, require_extra
from kornia_sahomo.io.outputs import Outputs

_PAPER_RECIPES = "paper-coco, paper-768, paper-768-similar, paper-448 or paper-128"

Data = Annotated[
    Path, typer.Argument(help="A folder of photos, of aligned pairs in `a` and `b`, or a data set.")
]
Seed = Annotated[int, typer.Option(min=0, help="Seed of everything random.")]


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
        str | None,
        typer.Option("--recipe", help=f"compact (the default), shipped, long, paper, {_PAPER_RECIPES}."),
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


def calibrate(
    data: Data,
    weights: Annotated[Path, typer.Option(help="The model's folder.")] = Path("runs/sahomo"),
    pairs: Annotated[int, typer.Option(min=1, help="Pairs to make.")] = 1000,
) -> None:
    """Fit when to refuse, and the predicted error, on the part of DATA that `train` holds out."""
    from kornia_sahomo.data.sources import find_sources, split_sources

    _, held_out = split_sources(find_sources(data, "train"))
    from kornia_sahomo.io.weights import CALIBRATION
    from kornia_sahomo.training.calibrate import calibrate as fit

    fitted = fit(weights, held_out, pairs)
    needed = f"{fitted.least_probability:.2f} for the place, and {fitted.least_precision:.2f} for its corners"
    print(f"Answers need a probability of {needed}. Calibration: {weights / CALIBRATION}")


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
        load_model(weights), sources, pairs, seed, named_recipe(name).shapes[0] if name else None
    )
    if outputs:
        outputs.remove("evaluation.jsonl")
        outputs.write("curves.png", as_png(plot_error_curves(rows)))
        outputs.write("evaluation.jsonl", rows.to_json(orient="records", lines=True).encode())
    print(summarise(rows, ["group"]).to_string(index=False), end="\n\n")
    print(mace_table(rows).to_string(float_format="{:.3f}".format))
