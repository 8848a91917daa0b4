"""The paper's figure 9: the share of pairs within each corner error."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from kornia_sahomo.evaluation.metrics import TRUNCATION
from kornia_sahomo.evaluation.scoring import stage_errors


def plot_error_curves(rows: pd.DataFrame) -> Figure:
    """A panel for each stage that was scored, and a curve for each group of scale discrepancy."""
    stages, limits = stage_errors(rows), np.geomspace(1e-3, TRUNCATION, 300)
    figure = Figure(figsize=(4.5 * stages.shape[1], 4), layout="constrained")
    for axis, stage in zip(figure.subplots(1, stages.shape[1], squeeze=False)[0], stages, strict=True):
        for group, errors in stages[stage].groupby(rows["group"], sort=False):
            axis.semilogx(limits, (errors.to_numpy() <= limits[:, None]).mean(axis=1), label=group)
        axis.set(title=stage, xlabel="mean corner error (px)", ylabel="share of pairs", ylim=(0, 1.02))
        axis.legend()
    return figure
