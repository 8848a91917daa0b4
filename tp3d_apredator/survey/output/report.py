"""One HTML page, with its pictures inside it."""

import base64
from collections import Counter
from io import BytesIO
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from tp3d_apredator.survey.agreement import ORDERS
from tp3d_apredator.survey.backend.acceptance import Solved
from tp3d_apredator.survey.findings import Adjustment, doubts, rms, tie_offsets
from tp3d_apredator.survey.line import Layer
from tp3d_apredator.survey.mosaic import choose_grid, make_mosaic
from tp3d_apredator.survey.output import maps


def write_report(path: Path, solved: Solved, result: Adjustment, cell: float) -> None:
    """``cell`` is that of the GeoTIFF."""
    track, corrections = solved.track, solved.solution.corrections
    grid = choose_grid(track, corrections, Layer.BED, maps.MAP_CELLS)
    before, after = (make_mosaic(track, share * corrections, grid, Layer.BED) for share in (0, 1))
    by_angle = [row for row in result.agreement if row.angle is not None]
    pages = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    page = pages.get_template("report.html").render(
        result=result,
        cell=cell,
        map_cell=grid.cell,
        reference=track.reference,
        orders=ORDERS,
        errors=[
            (f"{kind}, {when}", np.median(sizes), rms(sizes), np.quantile(sizes, 0.95))
            for kind, both in tie_offsets(solved).items()
            for when, sizes in zip(("before", "after"), both, strict=True)
            if len(sizes)
        ],
        doubts=Counter(doubts(solved)[~solved.solution.kept]).most_common(12),
        beams=_embedded(maps.draw_beams(by_angle)) if by_angle else None,
        relief=_embedded(maps.draw_relief(before, after)),
        disagreement=_embedded(maps.draw_disagreement(before, after)),
        tracks=_embedded(maps.draw_tracks(solved, after)),
        corrections=_embedded(maps.draw_corrections(solved)) if corrections.any() else None,
    )
    path.write_text(page, "utf-8", "replace")


def _embedded(figure: Figure) -> str:
    figure.savefig(picture := BytesIO(), format="png", dpi=130, metadata={"Software": None})
    return f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
