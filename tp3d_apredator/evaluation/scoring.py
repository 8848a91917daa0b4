"""A row for each pair, and the table made from such rows."""

import re
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch

from tp3d_apredator.data.pairs import Pair
from tp3d_apredator.evaluation.cases import KINDS, Case
from tp3d_apredator.evaluation.metrics import is_recalled, pose_errors, wilson_interval
from tp3d_apredator.evaluation.published import one_way_matches, ransac_pose
from tp3d_apredator.geometry.transforms import move
from tp3d_apredator.models.apredator import APredator
from tp3d_apredator.pose.matching import match
from tp3d_apredator.registration import register
from tp3d_apredator.threads import one_thread

ROW_VERSION = 1
INLIER_METRES = 4.5
Method = Callable[..., np.ndarray | None]  # (source, target, **bounds) to a transform, or None to refuse.


def registration_method(model: APredator | None = None) -> Method:
    return lambda source, target, **bounds: register(source, target, model=model, **bounds).transform


@one_thread()
@torch.inference_mode()
def papers_pose(
    model: APredator, source: np.ndarray, target: np.ndarray, **_bounds: float
) -> np.ndarray | None:
    """The network alone, by the paper's pipeline."""
    rng = np.random.default_rng(0)
    return ransac_pose(one_way_matches(*model.forward(source, target), rng), model.config.voxel, rng)


def score(method: Method, case: Case) -> dict[str, Any]:
    start = time.perf_counter()
    estimate = method(case.pair.source, case.pair.target, **KINDS[case.kind].bounds)
    seconds = time.perf_counter() - start
    rre, rte = (np.nan, np.nan) if estimate is None else pose_errors(estimate, case.pair.target_from_source)
    outcome = "refused" if estimate is None else "recalled" if is_recalled(rre, rte) else "wrong"
    return {
        "version": ROW_VERSION,
        "seabed": re.sub(r"^[=+@\s-]", r"'\g<0>", case.seabed),  # A spreadsheet must not run a file's name.
        "kind": case.kind,
        "index": case.index,
        "outcome": outcome,
        "rre": round(rre, 3),
        "rte": round(rte, 3),
        "seconds": round(seconds, 3),
    }


@torch.inference_mode()
def inlier_ratio(model: APredator, pair: Pair) -> float:
    """The network's own result, before any geometry: the share of its matches that are right."""
    source, target = match(*model.forward(pair.source, pair.target), np.random.default_rng(0))
    return float(
        np.mean(np.linalg.norm(move(source, pair.target_from_source) - target, axis=1) < INLIER_METRES)
    )


def summarise(rows: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Recall with its 95 % interval, wrong answers, mean errors of the recalled pairs, and median time."""
    lines = []
    for labels, group in rows.groupby(by, sort=False):
        recalled = group[group.outcome == "recalled"]
        low, high = wilson_interval(len(recalled), len(group))
        lines.append(
            {
                **dict(zip(by, labels, strict=True)),
                "pairs": len(group),
                "recall %": f"{100 * len(recalled) / len(group):.1f} ({100 * low:.0f}-{100 * high:.0f})",
                "refused": (group.outcome == "refused").sum(),
                "wrong": (group.outcome == "wrong").sum(),
                "RRE deg": f"{recalled.rre.mean():.2f}" if len(recalled) else "-",
                "RTE m": f"{recalled.rte.mean():.2f}" if len(recalled) else "-",
                "seconds": f"{group.seconds.median():.3f}",
            }
        )
    return pd.DataFrame(lines)
