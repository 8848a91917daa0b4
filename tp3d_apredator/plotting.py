"""A picture of a registration, before and after."""

import textwrap
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from scipy.spatial import ConvexHull

from tp3d_apredator.geometry.cleaning import drop_spikes, drop_strays
from tp3d_apredator.geometry.scale import choose_cells, covers_an_area, sample_rows
from tp3d_apredator.geometry.surface import HEIGHT, fit_surface, planes_at
from tp3d_apredator.geometry.transforms import move
from tp3d_apredator.io.files import whole_file
from tp3d_apredator.registration import Registration

_DRAWN_POINTS, _DRAWN_MATCHES = 15_000, 25
_GRIDDED_POINTS = 200_000


def draw_registration(source: np.ndarray, target: np.ndarray, result: Registration, path: Path) -> None:
    """Above, the two clouds; below, their depth difference. Left as given, right as registered."""
    source, target = (sample_rows(drop_strays(cloud), _GRIDDED_POINTS) for cloud in (source, target))
    placed = [source] if result.transform is None else [source, move(source, result.transform)]
    figure = Figure(figsize=(10, 8), layout="constrained")
    clouds, maps = figure.subplots(2, 2)
    depths = Normalize(*np.quantile(np.concatenate([source[:, 2], target[:, 2]]), [0.01, 0.99]))
    for axes, cloud in zip(clouds, placed, strict=False):
        _draw_clouds(axes, sample_rows(cloud, _DRAWN_POINTS), sample_rows(target, _DRAWN_POINTS), depths)
    figure.colorbar(clouds[0].collections[0], ax=clouds[1], label="z", shrink=0.8)
    for axes, cloud in zip(maps, placed, strict=False):
        _draw_difference(axes, _differences(cloud, target))
    if result.matches is None:
        clouds[0].set_title("As given")
        _write(clouds[1], f"Refused: {result.reason}")
        maps[1].axis("off")
    else:
        lines = sample_rows(np.stack(result.matches, axis=1)[..., :2], _DRAWN_MATCHES)
        clouds[0].add_collection(LineCollection(list(lines), colors="black", linewidths=0.6))
        clouds[0].set_title("As given, with the network's matches")
        clouds[1].set_title(f"Registered: {result.overlap:.0%} overlap, yaw {result.yaw:+.1f}\N{DEGREE SIGN}")
    with whole_file(path) as partial:
        figure.savefig(partial, dpi=100)


def _differences(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Rows of x, y and the source's z less the target's, at the source's nodes that lie on the target."""
    if not (all(map(covers_an_area, (source, target))) and (cells := choose_cells([source, target]))):
        return np.empty((0, 3))
    over, under = (fit_surface(drop_spikes(cloud, cells[0]), cells[0]) for cloud in (source, target))
    nodes = over.nodes()
    nodes[:, 2] -= planes_at(under, nodes)[:, HEIGHT]
    return nodes[~np.isnan(nodes[:, 2])]


def _draw_difference(axes: Axes, differences: np.ndarray) -> None:
    if not len(differences):
        _write(axes, "No shared seabed to compare")
        return
    x, y, z = differences.T
    limit = np.quantile(np.abs(z), 0.98)
    size = np.clip(30_000 / len(z), 2, 30)
    dots = axes.scatter(x, y, c=z, s=size, marker="s", cmap="RdBu_r", vmin=-limit, vmax=limit, linewidths=0)
    axes.set(aspect="equal", adjustable="datalim", xlabel="x", ylabel="y", facecolor="0.8")
    axes.set_title(f"Depth difference: {np.sqrt(np.mean(z**2)):.3g} RMS")
    axes.figure.colorbar(dots, ax=axes, label="source z - target z", shrink=0.8)


def _write(axes: Axes, text: str) -> None:
    axes.axis("off")
    axes.text(0.5, 0.5, textwrap.fill(text, 40), ha="center", va="center")


def _draw_clouds(axes: Axes, source: np.ndarray, target: np.ndarray, depths: Normalize) -> None:
    for cloud, name, colour in ((target, "target", "tab:blue"), (source, "source", "tab:red")):
        axes.scatter(cloud[:, 0], cloud[:, 1], c=cloud[:, 2], s=7, norm=depths, cmap="viridis", linewidths=0)
        hull = ConvexHull(cloud[:, :2] - cloud[0, :2], qhull_options="QJ").vertices if len(cloud) > 3 else []
        axes.fill(cloud[hull, 0], cloud[hull, 1], fill=False, edgecolor=colour, linewidth=1.2, label=name)
    axes.set(aspect="equal", adjustable="datalim", xlabel="x", ylabel="y")
    axes.legend(loc="upper right")
