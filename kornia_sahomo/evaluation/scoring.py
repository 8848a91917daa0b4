"""Running methods on pairs, a row for each, and tables made from those rows."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from rich.console import Console
from rich.progress import track

from kornia_sahomo import geometry
from kornia_sahomo.data.pairs import PairShape, scale_discrepancy
from kornia_sahomo.data.sources import Source
from kornia_sahomo.estimate import estimate_homography
from kornia_sahomo.evaluation.metrics import corner_error, mace, share_with_interval
from kornia_sahomo.evaluation.protocol import GROUPS, Pair, make_pairs
from kornia_sahomo.grey import LUMA
from kornia_sahomo.models.precision import inference
from kornia_sahomo.pyramid import Pyramid
from kornia_sahomo.result import HomographyResult
from kornia_sahomo.sahomo import SAHomo

FORMAT_VERSION = 1
_PAIRS = 100
_STAGES = {"sdbm_error": "SDBM", "iherm_error": "SDBM and IHERM", "error": "whole pipeline"}
Method = Callable[[np.ndarray, np.ndarray], HomographyResult]


def score_pair(method: Method, pair: Pair) -> tuple[dict[str, Any], HomographyResult]:
    started = time.perf_counter()
    result = method(pair.template, pair.search)
    seconds = time.perf_counter() - started
    row = {
        "source": pair.name,
        "accepted": result.success,
        "error": corner_error(result.homography, pair.search_from_template, geometry.size_of(pair.template)),
        "predicted_error": result.corner_error,
        "seconds": seconds,
    }
    return row, result


def evaluate_model(
    model: SAHomo,
    sources: list[Source],
    count: int | None = None,
    seed: int = 0,
    shape: PairShape | None = None,
) -> pd.DataFrame:
    """A row for each pair, with progress on stderr.

    The pairs are the sources' own where they have any, or else `count` of `shape`, or with no shape,
    `count` in each group of scale discrepancy.
    """
    if given := [source for source in sources if source.truth]:
        sources, shapes, count = given, [PairShape()], min(count or len(given), len(given))
    else:
        shapes = [shape] if shape else [PairShape(discrepancy=group) for group in GROUPS.values()]
    count, method, rows = count or _PAIRS, partial(estimate_homography, model=model), []
    pairs = (pair for shape in shapes for pair in make_pairs(sources, shape, count, seed))
    for pair in track(pairs, "evaluating", count * len(shapes), console=Console(stderr=True)):
        row = {"format_version": FORMAT_VERSION, "group": _group_of(pair), **score_pair(method, pair)[0]}
        rows.append(row | (_networks_errors(model, pair) if model.config.image_size else {}))
    return pd.DataFrame(sorted(rows, key=lambda row: list(GROUPS).index(str(row["group"]))))


def _group_of(pair: Pair) -> str:
    ratio = scale_discrepancy(pair.search_from_template, *map(geometry.size_of, (pair.template, pair.search)))
    return next((name for name, (_, most) in GROUPS.items() if ratio <= most), "large")


def _networks_errors(model: SAHomo, pair: Pair) -> dict[str, float]:
    """As the paper measures: after each stage, with no finish and no refusal."""
    side, images = model.config.image_size or 0, (pair.template, pair.search)
    close, wide = (geometry.resizing((side, side), geometry.size_of(image)) for image in images)
    views = (
        Pyramid(image.astype(np.float32) @ LUMA / 255).view(frame, (side, side))[None, None]
        for image, frame in zip(images, (close, wide), strict=True)
    )
    with inference(model):
        stages = model.stages(*(view.to(next(model.parameters()).device) for view in views))
    found = {"sdbm_error": stages.initial, "iherm_error": stages.homography()}
    truth, size = pair.search_from_template, geometry.size_of(pair.template)
    return {
        name: corner_error(wide @ h[0].numpy(force=True) @ np.linalg.inv(close), truth, size)
        for name, h in found.items()
    }


def stage_errors(rows: pd.DataFrame) -> pd.DataFrame:
    """A column of errors for each stage that was scored."""
    return rows.filter(list(_STAGES)).rename(columns=_STAGES)


def mace_table(rows: pd.DataFrame) -> pd.DataFrame:
    """The paper's tables II and III: MACE for each stage and group of scale discrepancy."""
    errors = stage_errors(rows)
    table = errors.groupby(rows["group"], sort=False).agg(mace).T
    return table.assign(all=errors.agg(mace)).rename_axis(columns="MACE")


def summarise(rows: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """One line for each group of rows. A refusal is a miss; shares are per cent, with 95 % intervals."""

    def line(group: pd.DataFrame) -> pd.Series:
        errors = group["error"]
        within = {
            f"within {px} px": share_with_interval(int((errors <= px).sum()), len(errors))
            for px in (3, 10, 25)
        }
        return pd.Series(
            {
                "pairs": len(errors),
                **within,
                "refused": int((~group["accepted"]).sum()),
                "median px": f"{errors.median():.3g}",
                "MACE": f"{mace(errors):.3g}",
                "mean ms": f"{1000 * group['seconds'].mean():.0f}",
            }
        )

    return rows.groupby(by, sort=False).apply(line).reset_index()
