"""One HTML page, with its pictures inside it."""

import base64
from collections import Counter
from io import BytesIO
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from tp3d_apredator.survey import maps
from tp3d_apredator.survey.findings import Adjustment, Solved
from tp3d_apredator.survey.mosaic import Mosaic


def write_report(path: Path, solved: Solved, result: Adjustment, before: Mosaic, after: Mosaic) -> None:
    _, ties, solution = solved
    pages = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    page = pages.get_template("report.html").render(
        result=result,
        cell=after.grid.cell,
        errors=_errors(ties.offset[solution.kept], solution.held_out[solution.kept]),
        doubts=Counter(solved.doubts[~solution.kept]).most_common(12),
        relief=_embedded(maps.draw_relief(before, after)),
        disagreement=_embedded(maps.draw_disagreement(before, after)),
        tracks=_embedded(maps.draw_tracks(solved, after)),
        corrections=_embedded(maps.draw_corrections(solved)) if solution.corrections.any() else None,
    )
    path.write_text(page, "utf-8", "replace")


def _errors(before: np.ndarray, after: np.ndarray) -> list[tuple[str, list[float]]]:
    """The median, root mean square and 95th percentile of each kind of offset."""
    rows = []
    for kind, axes in (("Horizontal", [0, 1]), ("Vertical", [2])):
        for when, offsets in (("before", before), ("after", after)):
            sizes = np.linalg.norm(offsets[:, axes], axis=1)
            if len(sizes := sizes[~np.isnan(sizes)]):
                figures = np.median(sizes), np.sqrt(np.mean(sizes**2)), np.quantile(sizes, 0.95)
                rows.append((f"{kind}, {when}", list(map(float, figures))))
    return rows


def _embedded(figure: Figure) -> str:
    figure.savefig(picture := BytesIO(), format="png", dpi=130, metadata={"Software": None})
    return f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
