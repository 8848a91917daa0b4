"""The report's pictures."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from tp3d_apredator.survey.agreement import Agreement
from tp3d_apredator.survey.backend.acceptance import Solved
from tp3d_apredator.survey.corrections import DX, DY, DZ, YAW
from tp3d_apredator.survey.mosaic import Mosaic

MAP_CELLS = 1_000_000
_NAMED_LINES = 40
_NAME_LETTERS = 24
_BROKEN = 5  # Usual steps. The track is not drawn across a longer gap.
_BLUE, _ORANGE, _RED, _GREY = "#0072b2", "#e69f00", "#c1121f", "#777777"


def draw_relief(before: Mosaic, after: Mosaic) -> Figure:
    figure, panels = _map_pair(after)
    layers = [mosaic.heights for mosaic in (before, after)]
    low, high = _quantiles(layers[1], (0.01, 0.99))
    colours = ScalarMappable(Normalize(low, high), "viridis")
    # Lit from the north-west. The padding is for a map that is one cell wide.
    slopes = [np.subtract(*np.gradient(np.pad(layer, 1, "edge")))[1:-1, 1:-1] for layer in layers]
    steep = _quantiles(np.abs(slopes[1]), (0.9,))[0] or 1.0
    for axes, layer, slope in zip(panels, layers, slopes, strict=True):
        image = colours.to_rgba(layer)
        light = 0.45 * np.tanh(np.nan_to_num(slope) / steep)[..., None]
        image[..., :3] += light * np.where(light > 0, 1 - image[..., :3], 1.6 * image[..., :3])
        _show(axes, after, image.clip(0, 1))
    figure.colorbar(colours, ax=panels, label="z", shrink=0.7)
    return figure


def draw_disagreement(before: Mosaic, after: Mosaic) -> Figure:
    figure, panels = _map_pair(after)
    top = _quantiles(before.disagreement, (0.98,))[0] or 1.0
    colours = ScalarMappable(LogNorm(top / 100, top, clip=True), colormaps["magma_r"])
    for axes, mosaic in zip(panels, (before, after), strict=True):
        gaps = mosaic.disagreement
        image = colours.to_rgba(np.fmax(gaps, top / 100))
        image[np.isnan(gaps)] = 0.85, 0.87, 0.9, 1
        image[np.isnan(mosaic.heights)] = 0
        _show(axes, mosaic, image)
        if not np.isnan(gaps).all():
            axes.set_title(f"{axes.get_title()}: median {np.nanmedian(gaps):.3g}")
    bar = figure.colorbar(colours, ax=panels, label="depth difference between passes", shrink=0.7)
    bar.ax.yaxis.set_major_formatter("{x:g}")
    return figure


def draw_tracks(solved: Solved, mosaic: Mosaic) -> Figure:
    track, ties, solution, *_ = solved
    figure = Figure(figsize=(12, _height(mosaic, 8.0)), layout="constrained")
    axes = _map_axes(figure.subplots(), mosaic)
    centres = track.centres + solution.corrections[:, :2]
    steps = np.hypot(*np.diff(centres, axis=0, prepend=centres[:1]).T)
    breaks = np.flatnonzero((np.diff(track.leg, prepend=0) > 0) | (steps > _BROKEN * np.quantile(steps, 0.9)))
    for is_placed, colour, name in ((True, "black", "track"), (False, _RED, "track that no tie places")):
        if (pings := ((solution.groups[track.leg] >= 0) == is_placed) & ~track.is_reference).any():
            points = np.insert(np.where(pings[:, None], centres, np.nan), breaks, np.nan, axis=0)
            axes.plot(*points.T, color=colour, linewidth=1, label=name, zorder=3)
    places = ties.place[:, :2] + solution.corrections[ties.source, :2]
    for rows, colour, marker, size, name in (
        (solution.kept, _BLUE, "o", np.clip(8000 / (len(places) + 1), 1, 14), "accepted tie"),
        (ties.use & ~solution.kept, _ORANGE, "D", 20, "contradicted tie"),
        (~ties.use, _RED, "x", 30, "refused pair, or tie switched off"),
    ):
        axes.scatter(
            places[rows, 0], places[rows, 1], size, colour, marker=marker, label=f"{name} ({rows.sum():,})"
        )
    for line, first in (
        zip(track.surveyed, track.starts, strict=False) if len(track.lines) <= _NAMED_LINES else ()
    ):
        name = line.name[-_NAME_LETTERS:].encode("ascii", "replace").decode()  # The font has few scripts.
        box = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
        x, y = centres[first]
        axes.text(x, y, name, fontsize=8, ha="center", parse_math=False, bbox=box, zorder=4)
    figure.legend(loc="outside lower center", ncols=5, frameon=False)
    return figure


def draw_corrections(solved: Solved) -> Figure:
    track, _, solution, *_ = solved
    figure = Figure(figsize=(12, 5), layout="constrained")
    shift, depth, turn = figure.subplots(3, sharex=True, height_ratios=(2, 1, 1))
    breaks = [leg.start for leg in track.legs[1:]]
    pings = np.insert(np.arange(len(track.line), dtype=float), breaks, np.nan)
    values = np.insert(solution.corrections, breaks, np.nan, axis=0)
    shift.plot(pings, values[:, DX], color=_BLUE, label="dx")
    shift.plot(pings, values[:, DY], color=_ORANGE, label="dy")
    depth.plot(pings, values[:, DZ], color="black")
    turn.plot(pings, np.degrees(values[:, YAW]), color="black")
    for axes, label in ((shift, "shift"), (depth, "dz"), (turn, "yaw, degrees")):
        axes.set(ylabel=label, xmargin=0)
        axes.vlines(track.starts, 0, 1, _GREY, linewidth=0.4, transform=axes.get_xaxis_transform())
    shift.legend(frameon=False, ncols=2)
    turn.set_xlabel("ping of the survey; thin lines divide the files")
    return figure


def draw_beams(rows: list[Agreement]) -> Figure:
    figure = Figure(figsize=(12, 3.2), layout="constrained")
    bias, spread = figure.subplots(1, 2)
    angles = [row.angle or 0 for row in rows]
    for when, colour in (("before", _ORANGE), ("after", _BLUE)):
        for axes, name in ((bias, "bias"), (spread, "p95")):
            axes.plot(
                angles, [getattr(getattr(row, when), name) for row in rows], "o-", color=colour, label=when
            )
    bias.axhline(0, color=_GREY, linewidth=0.6)
    bias.set(ylabel="median difference", xlabel="beam angle, degrees to starboard")
    spread.set(ylabel="95 % of differences within", xlabel=bias.get_xlabel(), ylim=0)
    bias.legend(frameon=False)
    return figure


def _height(mosaic: Mosaic, width: float) -> float:
    columns, rows = mosaic.grid.shape
    return float(np.clip(width * rows / columns + 0.9, 3, 9))


def _map_pair(mosaic: Mosaic) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(12, _height(mosaic, 5.0)), layout="constrained")
    panels = [_map_axes(axes, mosaic) for axes in figure.subplots(1, 2, sharey=True)]
    for axes, title in zip(panels, ("Before", "After"), strict=True):
        axes.set_title(title)
    return figure, panels


def _extent(mosaic: Mosaic) -> tuple[float, float, float, float]:
    (west, south), (columns, rows), cell = mosaic.grid
    return west * cell, (west + columns) * cell, south * cell, (south + rows) * cell


def _map_axes(axes: Axes, mosaic: Mosaic) -> Axes:
    axes.set(aspect="equal", xlim=_extent(mosaic)[:2], ylim=_extent(mosaic)[2:])
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(4))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.10g}"))
    axes.tick_params(labelsize=8)
    return axes


def _show(axes: Axes, mosaic: Mosaic, image: np.ndarray) -> None:
    axes.imshow(image.transpose(1, 0, 2), origin="lower", extent=_extent(mosaic))


def _quantiles(layer: np.ndarray, shares: tuple[float, ...]) -> list[float]:
    known = layer[~np.isnan(layer)]
    return np.quantile(known if len(known) else [0.0], shares).tolist()
