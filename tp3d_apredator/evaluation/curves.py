"""The share of pairs within each rotation error and each translation error."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from tp3d_apredator.evaluation.metrics import MAX_ROTATION_ERROR, MAX_TRANSLATION_ERROR

_PANELS = ("rre", "RRE (degrees)", MAX_ROTATION_ERROR), ("rte", "RTE (m)", MAX_TRANSLATION_ERROR)


def plot_error_curves(rows: pd.DataFrame, path: Path) -> None:
    """A curve for each kind of pair, which ends at its recall."""
    figure = Figure(figsize=(9, 4), layout="constrained")
    for axis, (column, label, most) in zip(figure.subplots(1, 2), _PANELS, strict=True):
        limits = np.linspace(0, most, 300)
        for kind, errors in rows[column].where(rows.outcome == "recalled").groupby(rows.kind, sort=False):
            axis.plot(limits, (errors.to_numpy() <= limits[:, None]).mean(axis=1), label=kind)
        axis.set(xlabel=label, ylabel="share of pairs", ylim=(0, 1.02))
        axis.legend()
    figure.savefig(path, dpi=100)
