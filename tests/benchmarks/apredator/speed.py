"""The layer and the paper's network against the dense equations, on one thread.

python -m tests.benchmarks.apredator.speed
"""

import ctypes
import multiprocessing
import re
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from tests.apredator.dense import dense_convolution, padded_neighbours
from tp3d_apredator import AKPConv, APredator, APredatorConfig, KPConv
from tp3d_apredator.demo import demo_pair
from tp3d_apredator.geometry.neighbours import keep_nearest, radius_neighbours
from tp3d_apredator.geometry.pyramid import build_pyramid

CHANNELS = 32


def milliseconds(*calls, repeats=9):
    """Median CPU times, taken in turns so that all meet the same load. Any repeats follow a warm-up."""
    times = np.empty((repeats + 1, len(calls)))
    for repeat, column in np.ndindex(times.shape):
        start = time.process_time()
        calls[column]()
        times[repeat, column] = time.process_time() - start
    return 1000 * np.median(times[bool(repeats) :], axis=0)


class LayerProblem:
    """A rolling seabed with about 20 neighbours a point. A cap of 24 keeps the dense padding small."""

    def __init__(self, count, frames="pca"):
        rng = np.random.default_rng(0)
        xy = rng.uniform(0, np.sqrt(count / 0.36), (count, 2))
        xy = xy[np.lexsort((xy[:, 0], xy[:, 1] // 0.88))]  # In ping rows, as a sonar delivers them.
        points = np.column_stack([xy, 3 * np.sin(xy / 20).sum(axis=1) + rng.normal(0, 0.2, count)])
        self.pos = torch.from_numpy(points).float()
        graph = keep_nearest(radius_neighbours(points, points, 4.25), points, points, 24)
        self.edge_index = torch.from_numpy(graph.edge_index())
        self.neighbours = padded_neighbours(self.edge_index, count, count)
        torch.manual_seed(0)
        self.x = torch.randn(count, CHANNELS, requires_grad=True)
        self.conv = AKPConv(CHANNELS, CHANNELS, frames=frames)

    def ours(self):
        return self.conv(self.x, self.pos, self.edge_index)

    def ours_with_graph(self):
        return self.conv(self.x, self.pos)

    def dense(self):
        return dense_convolution(self.conv, self.x, self.pos, self.pos, self.neighbours)


def passes(forward):
    return torch.no_grad()(forward), lambda: forward().square().sum().backward()


def peak_megabytes(method, backward):
    """Growth of the resident set during one call, on Linux."""

    def resident(field):
        return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024

    passes(getattr(LayerProblem(300), method))[backward]()
    call = passes(getattr(LayerProblem(14_000), method))[backward]
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    call()
    return resident("VmHWM") - before


def layer_against_dense(frames):
    problem = LayerProblem(14_000, frames)
    exact = dense_convolution(
        problem.conv, problem.x.double(), *[problem.pos.double()] * 2, problem.neighbours
    )
    print(
        f"{frames}: 14,000 points, {problem.edge_index.shape[1] / 14_000:.1f} neighbours, {CHANNELS} channels"
    )
    print(f"largest difference from the float64 equations: {(problem.ours() - exact).abs().max():.1e}")
    for backward, name in enumerate(("forward", "forward and backward")):
        ours, dense = milliseconds(passes(problem.ours)[backward], passes(problem.dense)[backward])
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            small, large = (pool.apply(peak_megabytes, (method, backward)) for method in ("ours", "dense"))
        print(f"{name}: {ours:.1f} against {dense:.1f} ms, {dense / ours:.1f}x")
        print(f"{name}: {small:.0f} against {large:.0f} MB")


def layer_scaling():
    for count in (1_000, 14_000, 100_000, 1_000_000):
        problem = LayerProblem(count)
        times = milliseconds(*passes(problem.ours), passes(problem.ours_with_graph)[0], repeats=3)
        forward, both, graph = times * 1e6 / problem.edge_index.shape[1]
        print(
            f"{count:,} points, ns an edge: {forward:.0f}; {both:.0f} with backward; {graph:.0f} with graph"
        )


@torch.no_grad()
def network_against_dense():
    pair, model, shipped = demo_pair(), APredator(APredatorConfig.paper()), APredator()
    pyramid = build_pyramid(pair.source, pair.target, model.config)

    geometries = {}

    def stored_geometry(_conv, sources, targets, edges, _pca):  # Padding is not the dense layer's cost.
        if id(edges) not in geometries:
            table = padded_neighbours(edges, len(sources), len(targets))
            geometries[id(edges)] = sources.float(), targets.float(), table
        return geometries[id(edges)]

    def dense_network():
        with patch.multiple(
            KPConv, influence=stored_geometry, convolve=lambda conv, x, g: dense_convolution(conv, x, *g)
        ):
            return model.describe(pyramid)

    ours, dense, graphs, compact = milliseconds(
        lambda: model.describe(pyramid),
        dense_network,
        lambda: build_pyramid(pair.source, pair.target, model.config),
        lambda: shipped(pair.source, pair.target),
        repeats=5,
    )
    agreement = (model.describe(pyramid)[0].descriptors - dense_network()[0].descriptors).abs().median()
    print(f"levels of {[len(level.pos) for level in pyramid.node_stores]} points")
    print(f"median difference of the descriptors: {agreement:.1e}")
    print(f"paper network: {ours:.0f} against {dense:.0f} ms, {dense / ours:.1f}x")
    print(f"its graphs: {graphs:.0f} ms")
    print(f"shipped network, graphs included: {compact:.0f} ms")


if __name__ == "__main__":
    torch.set_num_threads(1)
    layer_against_dense("pca")
    layer_against_dense("stretch")
    network_against_dense()
    layer_scaling()
