"""The ``apredator`` command. Exit status: 0 done, 1 no trustworthy answer, 2 bad input."""

import gc
import json
import sys
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tp3d_apredator import cli_survey
from tp3d_apredator.errors import InputError, import_extra

if TYPE_CHECKING:
    from tp3d_apredator.models.apredator import APredator
    from tp3d_apredator.registration import Registration

app = typer.Typer(
    help="Register multibeam sonar submaps at low overlap, and correct whole surveys.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
Data = Annotated[
    Path | None, typer.Argument(help="Folder of .npz terrain, of survey lines or of Dotson-east.")
]
Weights = Annotated[Path | None, typer.Option(help="A folder written by `apredator train`.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


@app.command()
def register(
    source: Annotated[Path, typer.Argument(help="The soundings to move.")],
    target: Annotated[Path, typer.Argument(help="The soundings that stay.")],
    out: Annotated[
        Path | None, typer.Option(help="Folder for the result, the moved source and a picture.")
    ] = None,
    as_json: AsJson = False,
    max_shift: Annotated[float | None, typer.Option(help="How far the source's middle may move.")] = None,
    max_yaw: Annotated[float | None, typer.Option(help="How many degrees it may turn.")] = None,
    dof: Annotated[int, typer.Option(help="4 for x, y, z and yaw; 6 adds roll and pitch.")] = 4,
    classes: Annotated[
        list[str] | None, typer.Option(help="The LAS classes to use, such as 2,40 for ground and seabed.")
    ] = None,
    weights: Weights = None,
) -> None:
    """Find the motion that lays SOURCE on TARGET: point files, raw sonar files or grids."""
    from tp3d_apredator.io.points import as_pair
    from tp3d_apredator.io.results import result_folder

    folder = result_folder(out, [source, target]) if out else None
    clouds = as_pair(source, target, None if classes is None else _numbers(classes))
    from tp3d_apredator import registration, reporting

    result = registration.register(*clouds, max_shift, max_yaw, dof, model=_model(weights))
    for path, count in zip((source, target), result.dropped, strict=True):
        if count:
            print(f"{path}: dropped {count:,} rows with NaN or a no-data marker", file=sys.stderr)
    if folder:
        reporting.write_outputs(folder, *clouds, result)
    _report(result, as_json)


app.command()(cli_survey.adjust)


@app.command()
def demo(out: Annotated[Path, typer.Option(help="Folder for the picture.")] = Path("demo-output")) -> None:
    """Simulate two submaps that barely overlap, register them, and draw the result."""
    from tp3d_apredator.demo import PICTURE, demo_folder, run_demo

    with demo_folder(out) as folder:
        result, errors = run_demo(folder.staging / PICTURE)
        folder.publish()
    print(f"wrote {out / PICTURE}", file=sys.stderr)
    _report(result, as_json=False)
    print(f"error    {errors[0]:.2f} degrees and {errors[1]:.2f} m from the truth")


@app.command()
def train(
    data: Data = None,
    out: Annotated[Path, typer.Option(help="Folder for the weights; a run there is resumed.")] = Path(
        "runs/apredator"
    ),
    steps: Annotated[int | None, typer.Option(min=1, help="Pairs in the whole run.")] = None,
    minutes: Annotated[
        float | None, typer.Option(min=0, max=1e6, help="Save and stop after this long.")
    ] = None,
    name: Annotated[str, typer.Option("--recipe", help="compact, paper or dotson.")] = "compact",
    paper: Annotated[bool, typer.Option("--paper", help="Short for `--recipe paper`.")] = False,
    settings: Annotated[
        list[str] | None, typer.Option("--set", help="NAME=VALUE of the recipe or the network; repeatable.")
    ] = None,
    start: Annotated[
        Path | None, typer.Option("--from", help="Fine-tune the model in this folder, or `shipped` for ours.")
    ] = None,
    devices: Annotated[int, typer.Option(min=1, help="GPUs on each node, or CPU processes without any.")] = 1,
    nodes: Annotated[int, typer.Option(min=1, help="Machines, each of which runs this command.")] = 1,
    workers: Annotated[int, typer.Option(min=0, help="Extra processes that simulate pairs.")] = 0,
    seed: Annotated[int, typer.Option(min=0, max=2**32)] = 0,
) -> None:
    """Train on simulated surveys and on DATA."""
    from tp3d_apredator.data.seabeds import load_seabeds
    from tp3d_apredator.training.recipe import changed, named_recipe

    config, recipe = named_recipe("paper" if paper and name == "compact" else name)
    seabeds = load_seabeds(data) if data else []
    lightning = import_extra("lightning", "train")
    from tp3d_apredator.models.apredator import read_config, weights_folder
    from tp3d_apredator.training import loop

    start = start and weights_folder(start)
    config = read_config(start) if start else config
    recipe = replace(recipe, steps=steps or recipe.steps, seed=seed)
    for setting in settings or ():
        config, recipe = changed(config, recipe, setting)
    scores = loop.train(seabeds, out, config, recipe, minutes, workers, start, devices, nodes)
    lightning.pytorch.utilities.rank_zero_only(print)(json.dumps(scores))


@app.command()
def calibrate(
    data: Data = None,
    weights: Annotated[Path, typer.Option(help="A folder written by `apredator train`.")] = Path(
        "runs/apredator"
    ),
    pairs: Annotated[int | None, typer.Option(min=1, help="Pairs to fit on; 2,000 unless given.")] = None,
    workers: Annotated[int, typer.Option(min=0, help="Processes that register them.")] = 0,
) -> None:
    """Fit when to refuse, and the covariance's scale, into calibration.json beside the weights."""
    from tp3d_apredator.data.seabeds import load_seabeds

    seabeds = load_seabeds(data) if data else []
    from tp3d_apredator.training import calibrate

    print(json.dumps(calibrate.calibrate(weights, seabeds, pairs or calibrate.PAIRS, workers)))


@app.command()
def convert(
    checkpoint: Annotated[Path, typer.Argument(help="A checkpoint of `tp3d-train`, such as APredator.pt.")],
    out: Annotated[Path, typer.Option(help="A new folder for the weights.")],
    which: Annotated[
        str, typer.Option(help="latest, or the best by a metric, as in best_recall.")
    ] = "latest",
) -> None:
    """Turn a torch-points3d checkpoint into weights for --weights and from_pretrained."""
    from tp3d_apredator.io.folder import OutputFolder
    from tp3d_apredator.models.apredator import CONFIG_FILE, WEIGHTS_FILE
    from tp3d_apredator.tp3d.checkpoints import model_in

    names = WEIGHTS_FILE, CONFIG_FILE
    if taken := next((name for name in names if (out / name).exists()), None):
        raise InputError(f"{out} already holds a model's {taken}; choose another --out")
    with OutputFolder(out, "convert", names) as folder:
        model_in(checkpoint, which).save_pretrained(folder.staging)
        folder.publish()
    print(f"wrote {out}", file=sys.stderr)


@app.command()
def evaluate(
    data: Annotated[
        Path | None,
        typer.Argument(help="Folder of .npz terrain, of lines or of Dotson-east, or one .npz swath."),
    ] = None,
    kind: Annotated[
        list[str] | None, typer.Option(help="Such as 10%, crossing or disjoint; repeatable.")
    ] = None,
    pairs: Annotated[int, typer.Option(min=1, help="Pairs of each kind.")] = 100,
    out: Annotated[
        Path | None, typer.Option(help="Folder for a row a pair, as pairs.csv, and curves.png.")
    ] = None,
    as_paper: Annotated[
        bool,
        typer.Option("--paper", help="The paper's table: its pipeline in place of register, at 10-50 %."),
    ] = False,
    weights: Weights = None,
) -> None:
    """Measure recall, RRE and RTE by the Dotson-east protocol. Without DATA, on procedural terrain."""
    import pandas as pd
    from rich.console import Console
    from rich.progress import track

    from tp3d_apredator.evaluation.cases import find_cases
    from tp3d_apredator.evaluation.outputs import scores_folder, write_scores
    from tp3d_apredator.evaluation.scoring import papers_pose, registration_method, score, summarise
    from tp3d_apredator.models.apredator import APredator

    kinds = kind or (["10%", "20%", "30%", "40%", "50%"] if as_paper else ["10%", "20%", "50%"])
    folder = scores_folder(out) if out else None
    cases = find_cases(data, kinds, pairs)
    model = _model(weights)
    method = partial(papers_pose, model or APredator()) if as_paper else registration_method(model)
    progress = track(
        cases,
        "registering",
        len(kinds) * pairs,
        console=Console(stderr=True),
        disable=not sys.stderr.isatty(),
    )
    with folder or nullcontext():
        rows = pd.DataFrame(score(method, case) for case in progress)
        if rows.empty:
            raise InputError(f"{data} has too few submaps for a pair")
        if folder:
            write_scores(folder, rows)
    print(summarise(rows, ["kind"]).to_string(index=False))


def _numbers(lists: list[str]) -> list[int]:
    words = " ".join(lists).replace(",", " ").split()
    if not words or not all(word.isdecimal() for word in words):
        raise InputError(f"--classes takes numbers, such as 2,40, not {' '.join(lists)!r}")
    return list(map(int, words))


def _model(weights: Path | None) -> APredator | None:
    from tp3d_apredator.models.apredator import APredator

    return APredator.from_pretrained(weights) if weights else None


def _report(result: Registration, as_json: bool) -> None:
    from tp3d_apredator.reporting import describe

    print(json.dumps(result.to_dict()) if as_json else describe(result))
    if not result.success:
        raise typer.Exit(1)


def main() -> None:
    # Collecting garbage among torch's import-time objects is a fifth of a short run.
    gc.set_threshold(100_000)
    try:
        app()
    except (InputError, OSError) as error:
        print(f"apredator: {error}", file=sys.stderr)
        sys.exit(2)
    except MemoryError:
        print("apredator: out of memory; split the largest file, or use fewer workers", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
