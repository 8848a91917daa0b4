"""Running methods on pairs, a row for each, and tables made from those rows."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from rich.console import Console
from rich.progress import track

from kornia_sahomo import geometry
from kornia_sahomo.data.pairs import PairShape
from kornia_sahomo.data.sources import Source
from kornia_sahomo.estimate import estimate_homography
from kornia_sahomo.evaluation.metrics import corner_error, mace, share_with_interval
from kornia_sahomo.evaluation.protocol import GROUPS, Pair, make_pairs
from kornia_sahomo.result import HomographyResult
from kornia_sahomo.sahomo import SAHomo

FORMAT_VERSION = 1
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


def evaluate_model(model: SAHomo, sources: list[Source], count: int, seed: int = 0) -> pd.DataFrame:
    """`count` pairs in each group of scale discrepancy, with progress on stderr."""
    method = partial(estimate_homography, model=model)
    rows = []
    for group, discrepancy in GROUPS.items():
        pairs = make_pairs(sources, PairShape(discrepancy=discrepancy), count, seed)
        for pair in track(pairs, group, count, console=Console(stderr=True)):
            rows.append({"format_version": FORMAT_VERSION, "group": group, **score_pair(method, pair)[0]})
    return pd.DataFrame(rows)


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
