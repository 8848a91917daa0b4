"""A benchmark's rows, kept under the ignored ``runs/``, and its tables."""

import sys
from pathlib import Path

import pandas as pd

from tp3d_apredator.threads import one_thread


def saved_rows(name, measure):
    """Measured anew, on one thread, if the command line names the data's folder; or else the last run's."""
    path = Path("runs/benchmarks", f"apredator-{name}.csv")
    if sys.argv[1:]:
        path.parent.mkdir(parents=True, exist_ok=True)
        with one_thread():
            pd.DataFrame(measure(Path(sys.argv[1]))).to_csv(path, index=False)
    return pd.read_csv(path)


def print_table(table):
    for cells in (table.columns, ["---"] * table.shape[1], *table.to_numpy()):
        print("|", " | ".join(map(str, cells)), "|")
    print()
