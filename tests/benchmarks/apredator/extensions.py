"""The layer's own search and sums against torch-cluster and torch-scatter, on a CPU.

python -m tests.benchmarks.apredator.extensions
"""

import timeit

import torch
import torch_cluster
import torch_scatter
from torch_geometric.nn import Sequential

from tests.apredator.seabeds import survey
from tp3d_apredator import AKPConv


@torch.no_grad()
def main():
    pos, conv = torch.from_numpy(survey(count=14_000, size=(88, 320))), AKPConv(32, 32)
    x, scattering = torch.randn(len(pos), 32), AKPConv(32, 32)
    scattering.fuse = False
    scattering.aggregate = lambda inputs, index, ptr=None, dim_size=None: torch_scatter.scatter_sum(
        inputs, index, 0, dim_size=dim_size
    )

    def edges():
        return torch_cluster.radius_graph(pos, conv.radius, max_num_neighbors=256)

    given, model = edges(), Sequential("x, pos, edges", [(conv, "x, pos, edges -> x")])
    routes = {
        "its own graph": lambda: conv(x, pos),
        "torch-cluster's graph": lambda: conv(x, pos, edges()),
        "edges given": lambda: conv(x, pos, given),
        "edges given, in `Sequential`": lambda: model(x, pos, given),
        "edges given, summed by torch-scatter": lambda: scattering(x, pos, given),
    }
    for name, route in routes.items():
        print(f"| {name} | {1000 * min(timeit.repeat(route, number=1, repeat=7)):.0f} |")


if __name__ == "__main__":
    main()
