"""A picture of a registration, before and after."""

import textwrap
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from scipy.spatial import ConvexHull

from tp3d_apredator.geometry.cleaning import drop_strays
from tp3d_apredator.geometry.scale import sample_rows
from tp3d_apredator.geometry.transforms import move
from tp3d_apredator.io.files import whole_file
from tp3d_apredator.registration import Registration

_DRAWN_POINTS, _DRAWN_MATCHES = 15_000, 25


def draw_registration(source: np.ndarray, target: np.ndarray, result: Registration, path: Path) -> None:
    source, target = (drop_strays(sample_rows(cloud, _DRAWN_POINTS)) for cloud in (source, target))
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    before, after = figure.subplots(1, 2)
    depths = Normalize(*np.quantile(np.concatenate([source[:, 2], target[:, 2]]), [0.01, 0.99]))
    _draw_clouds(before, source, target, depths)
    before.set_title("As given")
    if result.transform is None or result.matches is None:
        after.axis("off")
        after.text(0.5, 0.5, textwrap.fill(f"Refused: {result.reason}", 40), ha="center", va="center")
    else:
        lines = sample_rows(np.stack(result.matches, axis=1)[..., :2], _DRAWN_MATCHES)
        before.add_collection(LineCollection(list(lines), colors="black", linewidths=0.6))
        before.set_title("As given, with the network's matches")
        _draw_clouds(after, move(source, result.transform), target, depths)
        after.set_title(f"Registered: {result.overlap:.0%} overlap, yaw {result.yaw:+.1f}\N{DEGREE SIGN}")
    figure.colorbar(before.collections[0], ax=after, label="z", shrink=0.8)
    with whole_file(path) as partial:
        figure.savefig(partial, dpi=100)


def _draw_clouds(axes: Axes, source: np.ndarray, target: np.ndarray, depths: Normalize) -> None:
    for cloud, name, colour in ((target, "target", "tab:blue"), (source, "source", "tab:red")):
        axes.scatter(cloud[:, 0], cloud[:, 1], c=cloud[:, 2], s=7, norm=depths, cmap="viridis", linewidths=0)
        hull = ConvexHull(cloud[:, :2] - cloud[0, :2], qhull_options="QJ").vertices if len(cloud) > 3 else []
        axes.fill(cloud[hull, 0], cloud[hull, 1], fill=False, edgecolor=colour, linewidth=1.2, label=name)
    axes.set(aspect="equal", adjustable="datalim", xlabel="x", ylabel="y")
    axes.legend(loc="upper right")
