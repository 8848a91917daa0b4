"""Ours and the peers on the same pairs, on one thread. Saves a row a pair, and prints the tables.

python -m tests.benchmarks.apredator.recall SONAR_FOLDER   # holds terrain/evaluate and swaths
python -m tests.benchmarks.apredator.recall                # the tables of the last run
"""

import sys

import numpy as np
import pandas as pd

from tests.apredator.seabeds import disjoint_dunes, rolled_plain
from tests.benchmarks.apredator.peers import gicp, misfit_search
from tests.benchmarks.apredator.rows import print_table, saved_rows
from tp3d_apredator.data.terrain import HARD_SEABEDS, dune_terrain, load_terrains
from tp3d_apredator.evaluation.cases import KINDS, UNSEEN_SEEDS, Case, has_relief, swath_cases, terrain_cases
from tp3d_apredator.evaluation.scoring import registration_method, score, summarise

PEERS = {"misfit search": misfit_search, "GICP": gicp}
TARGET_GROUPS = ["real terrain", *HARD_SEABEDS]
# Of each group, but three times as many on real terrain.
PAIRS = {"10%": 100, "20%": 60, "50%": 40, "crossing": 20, "disjoint": 40, "disjoint-any-heading": 20}
PEERS_EVERY = 8  # The peers are slow, so they meet one pair in so many.


def seabed_groups(folder):
    """The seabeds with relief that training never saw."""
    real = list(filter(has_relief, load_terrains(folder / "terrain/evaluate")))
    return {"real terrain": real} | {
        name: list(map(make, UNSEEN_SEEDS)) for name, make in HARD_SEABEDS.items()
    }


def grouped_cases(folder):
    for group, terrains in seabed_groups(folder).items():
        for kind, count in PAIRS.items():
            yield group, terrain_cases(terrains, kind, count * (3 if group == "real terrain" else 1))
    yield (
        "regular dunes",
        terrain_cases(list(map(dune_terrain, UNSEEN_SEEDS)), "disjoint", 100, rescale=False),
    )
    yield (
        "meandering dunes",
        (Case("dunes", "disjoint", seed, disjoint_dunes(seed)) for seed in range(100, 200)),
    )
    yield "rippled plains", (Case("plain", "disjoint", seed, rolled_plain(seed)) for seed in range(100, 150))
    flats = [terrain for terrain in load_terrains(folder / "terrain/evaluate") if not has_relief(terrain)]
    for kind in ("20%", "disjoint"):
        yield "flat", terrain_cases(flats, kind, 25, rescale=False)
    for path in sorted((folder / "swaths").glob("*.npz")):
        for kind in ("10%", "disjoint"):
            yield path.stem, swath_cases(path, kind, 20)


def measure(folder):
    for group, cases in grouped_cases(folder):
        for case in cases:
            # Whole rounds of the seabeds, so that the peers meet each.
            meets_peers = case.index // 5 % PEERS_EVERY == 0 and not case.kind.startswith("disjoint")
            for name, method in ({"ours": registration_method()} | (PEERS if meets_peers else {})).items():
                yield {"group": group, "method": name, "meets peers": meets_peers, **score(method, case)}
        print(group, case.kind, file=sys.stderr)


def side_by_side(rows, by):
    """A line for each cell: the recall of all, and details of ours beside the misfit search's."""
    table = summarise(rows, [*by, "method"]).set_index([*by, "method"])
    ours, peer = (table.xs(name, level="method") for name in ("ours", "misfit search"))
    columns = {name: table.xs(name, level="method")["recall %"] for name in ("ours", *PEERS)}
    for name in ("pairs", "wrong", "RRE deg", "RTE m"):
        columns[name] = ours[name].astype(str) + " / " + peer[name].astype(str)
    return pd.DataFrame(columns).reindex(ours.index).reset_index()


def speeds(rows):
    bounded = rows.kind.map(lambda kind: not KINDS[kind].any_heading)
    seconds = rows.groupby([np.where(bounded, "bounded", "unbounded"), "method"]).seconds
    table = seconds.agg(lambda times: f"{1000 * times.median():.0f} / {1000 * times.mean():.0f}").unstack()
    return table[["ours", *PEERS]].reset_index(names="median / mean ms")


if __name__ == "__main__":
    rows = saved_rows("recall", measure)
    hopeless, is_target = (
        rows.kind.str.startswith("disjoint") | (rows.group == "flat"),
        rows.group.isin(TARGET_GROUPS),
    )
    targets = rows[is_target & ~hopeless]
    print_table(side_by_side(targets, ["kind"]))
    print_table(side_by_side(targets[targets.kind.isin(["10%", "20%"])], ["group", "kind"]))
    print_table(side_by_side(rows[~is_target & ~hopeless], ["seabed"]))
    print_table(
        summarise(rows[hopeless], ["group", "method"])[["group", "method", "pairs", "refused", "wrong"]]
    )
    print_table(speeds(targets[targets["meets peers"]]))
