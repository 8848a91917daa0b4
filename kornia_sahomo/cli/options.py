"""What several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from kornia_sahomo.sahomo import SAHomo

Weights = Annotated[
    Path | None, typer.Option(help="A folder written by `sahomo train`, instead of the shipped weights.")
]


def band_option(image: str) -> Any:
    return typer.Option(f"--{image}-band", help=f"A band of the {image} to match, from 1. Repeatable.")


def load_model(weights: Path | None) -> SAHomo:
    from kornia_sahomo.sahomo import SAHomo

    return SAHomo() if weights is None else SAHomo.from_pretrained(weights)
