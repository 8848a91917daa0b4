"""Ours and the peers on the same pairs, on one thread. Saves a row a pair, and prints the tables.

python -m tests.benchmarks.apredator.recall SONAR_FOLDER   # holds terrain/evaluate and swaths
python -m tests.benchmarks.apredator.recall                # the tables of the saved rows
"""

import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch

from tests.benchmarks.apredator.network_alone import two_point_pose
from tests.benchmarks.apredator.peers import gicp, kiss, misfit_search
from tp3d_apredator import APredator, APredatorConfig
from tp3d_apredator.data.terrain import HARD_SEABEDS, load_terrains
from tp3d_apredator.evaluation.cases import KINDS, UNSEEN_SEEDS, has_relief, swath_cases, terrain_cases
from tp3d_apredator.evaluation.scoring import papers_pose, registration_method, score, summarise

ROWS = Path(__file__).with_name("recall.csv")
REAL_PAIRS = {"10%": 300, "20%": 300, "disjoint": 300}  # Every other cell has 100.
LOW_OVERLAPS = ("10%", "20%", "30%")
PEERS = {"misfit search": misfit_search, "GICP": gicp, "KISS-Matcher": kiss}
TARGET_GROUPS = ["real terrain", *HARD_SEABEDS]


def seabed_groups(folder):
    """The seabeds with relief that training never saw."""
    real = list(filter(has_relief, load_terrains(folder / "terrain/evaluate")))
    return {"real terrain": real} | {
        name: list(map(make, UNSEEN_SEEDS)) for name, make in HARD_SEABEDS.items()
    }


def grouped_cases(folder):
    for group, terrains in seabed_groups(folder).items():
        for kind in KINDS:
            yield (
                group,
                terrain_cases(terrains, kind, REAL_PAIRS.get(kind, 100) if group == "real terrain" else 100),
            )
    flats = [terrain for terrain in load_terrains(folder / "terrain/evaluate") if not has_relief(terrain)]
    for kind in ("20%", "disjoint"):
        yield "flat", terrain_cases(flats, kind, 100, rescale=False)
    for path in sorted((folder / "swaths").glob("*.npz")):
        for kind in ("10%", "20%", "50%", "disjoint"):
            yield path.stem, swath_cases(path, kind, 100)


def without_the_grid(method, *clouds, **bounds):
    with patch("tp3d_apredator.pose.proposals._correlated", return_value=[]):
        return method(*clouds, **bounds)


def measure(folder):
    torch.manual_seed(0)
    model, untrained = APredator(), APredator(APredatorConfig())
    alone = {"paper's RANSAC": partial(papers_pose, model), "two-point": partial(two_point_pose, model)}
    ablated = {
        "random weights, two-point": partial(two_point_pose, untrained),
        "random weights, whole": registration_method(untrained),
    }
    for group, cases in grouped_cases(folder):
        for case in cases:
            methods = {"ours": registration_method(model)}
            if not case.kind.startswith("disjoint"):
                methods |= PEERS
            elif (group, case.kind) == ("real terrain", "disjoint"):
                methods["KISS-Matcher"] = kiss
            if group in TARGET_GROUPS and case.kind in LOW_OVERLAPS:
                methods |= alone
            if group in TARGET_GROUPS and case.kind == "10%":
                methods["without the grid"] = partial(without_the_grid, methods["ours"])
            if (group, case.kind) == ("real terrain", "10%"):
                methods |= ablated
            for name, method in methods.items():
                yield {"group": group, "method": name, **score(method, case)}
        print(group, case.kind, file=sys.stderr)


def saved_rows(path, measure):
    """The rows in ``path``; measured anew on one thread if the command line names the data's folder."""
    if sys.argv[1:]:
        torch.set_num_threads(1)
        pd.DataFrame(measure(Path(sys.argv[1]))).to_csv(path, index=False)
    return pd.read_csv(path)


def print_table(table):
    for cells in (table.columns, ["---"] * table.shape[1], *table.to_numpy()):
        print("|", " | ".join(map(str, cells)), "|")
    print()


def side_by_side(rows, by, methods, details=()):
    """A line for each cell: these methods' recall, and details of ours beside the misfit search's."""
    table = summarise(rows, [*by, "method"]).set_index([*by, "method"])
    ours, peer = (table.xs(name, level="method") for name in ("ours", "misfit search"))
    columns = {"pairs": ours.pairs, "ours": ours["recall %"]}
    columns |= {name: table.xs(name, level="method")["recall %"].str.split().str[0] for name in methods}
    columns |= {name: ours[name].astype(str) + " / " + peer[name].astype(str) for name in details}
    return pd.DataFrame(columns).reindex(ours.index).reset_index()


def speeds(rows):
    bounded = rows.kind.map(lambda kind: not KINDS[kind].any_heading)
    seconds = rows.groupby([np.where(bounded, "bounded", "unbounded"), "method"]).seconds
    table = seconds.agg(lambda times: f"{1000 * times.median():.0f} / {1000 * times.mean():.0f}").unstack()
    return table[["ours", *PEERS]].reset_index(names="median / mean ms")


def print_tables(rows):
    disjoint = rows.kind.str.startswith("disjoint")
    targets, flat = rows[rows.group.isin(TARGET_GROUPS) & ~disjoint], rows.group == "flat"
    details = ["wrong", "RRE deg", "RTE m"]
    print_table(side_by_side(targets, ["kind"], PEERS, details))
    print_table(side_by_side(targets, ["group", "kind"], PEERS, details[:1]))
    low = targets[targets.kind.isin(LOW_OVERLAPS)]
    print_table(side_by_side(low, ["kind"], ["paper's RANSAC", "two-point"]))
    print_table(summarise(low[(low.kind == "10%") & ~low.method.isin(PEERS)], ["group", "method"]))
    swaths = rows[~rows.group.isin(TARGET_GROUPS) & ~flat & ~disjoint]
    print_table(side_by_side(swaths, ["seabed", "kind"], PEERS, details))
    hopeless = summarise(rows[disjoint | flat], ["group", "kind", "method"])
    print_table(hopeless[["group", "kind", "method", "pairs", "refused", "wrong"]])
    print_table(speeds(targets))


if __name__ == "__main__":
    print_tables(saved_rows(ROWS, measure))
