"""Ours and the peers on the same pairs, on one thread. Saves a row a pair, and prints the tables.

python -m tests.benchmarks.apredator.recall SONAR_FOLDER   # holds terrain/evaluate and swaths
python -m tests.benchmarks.apredator.recall                # the tables of the saved rows
"""

import sys
from pathlib import Path

import pandas as pd
import torch

from tests.benchmarks.apredator.peers import gicp, misfit_search
from tp3d_apredator.data.terrain import load_terrains
from tp3d_apredator.evaluation.cases import KINDS, has_relief, swath_cases, terrain_cases
from tp3d_apredator.evaluation.scoring import registration_method, score, summarise

ROWS = Path(__file__).with_name("recall.csv")
PAIRS = {"10%": 300, "20%": 300, "disjoint": 300}  # The other kinds have 100.


def grouped_cases(folder):
    terrains = load_terrains(folder / "terrain/evaluate")
    for kind in KINDS:
        yield "relief", terrain_cases(list(filter(has_relief, terrains)), kind, PAIRS.get(kind, 100))
    for kind in ("20%", "disjoint"):
        yield "flat", terrain_cases([t for t in terrains if not has_relief(t)], kind, 100, rescale=False)
    for path in sorted((folder / "swaths").glob("*.npz")):
        for kind in ("10%", "20%", "50%", "disjoint"):
            yield path.stem, swath_cases(path, kind, 100)


def measure(folder):
    torch.set_num_threads(1)
    methods = {"ours": registration_method(), "misfit search": misfit_search, "GICP": gicp}
    for group, cases in grouped_cases(folder):
        for case in cases:
            names = ["ours"]
            if not case.kind.startswith("disjoint"):  # The peers cannot refuse.
                names += ["misfit search", "GICP"]
            for name in names:
                yield {"group": group, "method": name, **score(methods[name], case)}
        print(group, case.kind, file=sys.stderr)


def print_table(table):
    for cells in (table.columns, ["---"] * table.shape[1], *table.to_numpy()):
        print("|", " | ".join(map(str, cells)), "|")
    print()


def side_by_side(rows, by):
    """A line for each cell: every method's recall, and our errors and time beside the misfit search's."""
    table = summarise(rows, [*by, "method"]).set_index([*by, "method"])
    ours, peer, local = (table.xs(name, level="method") for name in ("ours", "misfit search", "GICP"))
    columns = {
        "pairs": ours.pairs,
        "ours": ours["recall %"],
        "misfit search": peer["recall %"],
        "GICP": local["recall %"],
    }
    for name in ("wrong", "RRE deg", "RTE m", "seconds"):
        columns[name] = ours[name].astype(str) + " / " + peer[name].astype(str)
    return pd.DataFrame(columns).reset_index()


def print_tables(rows):
    disjoint = rows.kind.str.startswith("disjoint")
    relief, flat = rows.group == "relief", rows.group == "flat"
    print_table(side_by_side(rows[relief & ~disjoint], ["kind"]))
    print_table(side_by_side(rows[~relief & ~flat & ~disjoint], ["seabed", "kind"]))
    hopeless = summarise(rows[disjoint | flat], ["group", "kind", "method"])
    print_table(hopeless[["group", "kind", "method", "pairs", "refused", "wrong"]])


if __name__ == "__main__":
    if sys.argv[1:]:
        pd.DataFrame(measure(Path(sys.argv[1]))).to_csv(ROWS, index=False)
    print_tables(pd.read_csv(ROWS))
