"""The ``apredator adjust`` command. Heavy imports wait until it runs, so that help is quick."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer


def adjust(
    lines: Annotated[list[Path], typer.Argument(metavar="LINE...", help="In the order run, or with times.")],
    out: Annotated[Path, typer.Option(help="Folder for the lines and the report; a run there is resumed.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    reference: Annotated[Path | None, typer.Option(help="A GeoTIFF or BAG to tie the survey to.")] = None,
    without: Annotated[
        list[str] | None,
        typer.Option(help="roll, pitch, heading, latency, refraction, tide or jumps, to leave; repeatable."),
    ] = None,
    fixed: Annotated[list[Path] | None, typer.Option(help="A line that must not move; repeatable.")] = None,
    max_shift: Annotated[float | None, typer.Option(help="How far two passes may be misplaced.")] = None,
    ties: Annotated[Path | None, typer.Option(help="Solve from this tie file.")] = None,
    crs: Annotated[str | None, typer.Option(help="The projected system, such as EPSG:32633.")] = None,
    raw_as: Annotated[str, typer.Option(help="Write raw sonar files as laz or csv.")] = "laz",
    workers: Annotated[int | None, typer.Option(help="Cores to use; all by default.")] = None,
    scheduler: Annotated[str | None, typer.Option(help="The address of a Dask scheduler to work on.")] = None,
    weights: Annotated[Path | None, typer.Option(help="A folder written by `apredator train`.")] = None,
) -> None:
    """Correct the navigation and the biases of a survey's lines (point files, gsf, kmall or all)."""
    from tp3d_apredator.progress import shown_progress
    from tp3d_apredator.survey import adjustment, findings
    from tp3d_apredator.survey.output import folder

    with shown_progress() as progress:
        result = adjustment.adjust(
            lines,
            out,
            reference,
            fixed=fixed or (),
            max_shift=max_shift,
            ties=ties,
            crs=crs,
            raw_as=raw_as,
            weights=weights,
            without=[name.strip() for names in without or () for name in names.split(",")],
            workers=workers,
            scheduler=scheduler,
            progress=progress,
        )
    print(f"wrote {out / folder.REPORT}", file=sys.stderr)
    print(json.dumps(result.to_dict()) if as_json else findings.describe(result))
    if not result.success:
        raise typer.Exit(1)
