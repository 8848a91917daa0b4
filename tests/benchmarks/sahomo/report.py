"""The docs' tables and calibration plot, from the saved rows.

python -m tests.benchmarks.sahomo.report
"""

import re
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from kornia_sahomo.evaluation.metrics import mace, share_with_interval
from tests.benchmarks.sahomo.cells import ROWS

DOCS = Path(__file__).parents[3] / "docs" / "sahomo"
COMPARED = ["ours", "SIFT+ECC"]
TOLERANCE = {"photos": 3, "any rotation": 3, "RGB-NIR": 3, "thermal": 25, "turned sensors": 10, "clutter": 1}


def markdown(table):
    lines = [table.columns, ["---"] * table.shape[1], *table.astype(str).to_numpy()]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def share(hits):
    return share_with_interval(int(hits.sum()), len(hits))


def generated(rows):
    return rows[rows["set"].isin(list(TOLERANCE))]


def accuracy(rows):
    lines = []
    for (name, group), cell in generated(rows).groupby(["set", "group"], sort=False):
        errors = {method: cell[cell.method == method].error for method in COMPARED}
        line = {"set": name, "zoom": group, "within": f"{TOLERANCE[name]} px"}
        line |= {method: share(errors[method] <= TOLERANCE[name]) for method in COMPARED}
        for label, value in (("median px", np.median), ("MACE", mace)):
            line[f"{label}, ours / SIFT+ECC"] = " / ".join(f"{value(errors[m]):.3g}" for m in COMPARED)
        lines.append(line)
    return pd.DataFrame(lines).replace({r"inf|\d\.\d+e\+\d+": "miss", r"1e\+03": "1000"}, regex=True)


def refusal(rows):
    lines = []
    for method in COMPARED:
        own = rows[rows.method == method]
        accepted = generated(own)[generated(own).accepted]
        wrong = accepted.error > np.where(accepted["set"].isin(["thermal", "turned sensors"]), 25, 10)
        unanswerable = own[own["set"] == "unanswerable"].accepted
        lines.append(
            {
                "method": method,
                "unanswerable pairs accepted": f"{unanswerable.sum()} of {len(unanswerable)}",
                "accepted answers that are wrong": f"{wrong.sum()} of {len(wrong)} ({wrong.mean():.1%})",
            }
        )
    return pd.DataFrame(lines)


def photographed(rows):
    own = rows[(rows["set"] == "photographed") & rows.method.isin(COMPARED)]
    own = own.assign(scene=own.source.str.split().str[0].str.replace(r"_\d+$", "", regex=True))
    shown = own.error.map(lambda error: "-" if np.isinf(error) else f"{error:.{int(error < 100)}f}")
    return shown.groupby([own.scene, own.method]).agg(", ".join).unstack()[COMPARED].reset_index()


def ablation(rows):
    keys = ["set", "group", "pair"]
    own = rows.merge(rows[~rows.method.isin(COMPARED)][keys].drop_duplicates()).query("method != 'SIFT+ECC'")
    own = own.assign(solved=own.error <= own["set"].map(TOLERANCE), wrong=own.accepted & (own.error > 10))
    table = own.pivot_table("solved", "method", "set", "sum", sort=False)
    methods = own.groupby("method", sort=False)
    table["all, %"], table["wrong"] = methods.solved.agg(share), methods.wrong.sum()
    table["mean ms"] = (1000 * methods.seconds.mean()).round().astype(int)
    return table.reset_index()


def speed(rows):
    milliseconds = (1000 * rows.seconds).groupby([rows["pairs"], rows.method], sort=False)
    return (
        milliseconds.agg(lambda x: f"{x.mean():.0f} / {x.median():.0f}")
        .unstack(fill_value="")
        .reindex(index=rows["pairs"].unique(), columns=rows.method.unique())
        .reset_index()
    )


def calibration(rows):
    own = rows[
        rows["set"].isin(["photos", "any rotation", "RGB-NIR", "thermal"])
        & (rows.method == "ours")
        & rows.accepted
    ]
    figure = Figure(figsize=(5, 4.6), layout="constrained")
    axis, lines = figure.subplots(), []
    for name, group in own.groupby("set", sort=False):
        axis.loglog(group.predicted_error, group.error, ".", markersize=4, label=name)
        ratio = group.error / group.predicted_error
        lines.append(
            {
                "set": name,
                "median error / predicted": f"{ratio.median():.2f}",
                "within 3x predicted": share(ratio <= 3),
            }
        )
    axis.plot([1e-3, 20], [1e-3, 20], color="black", linewidth=0.8)
    axis.set(xlabel="corner_error (px)", ylabel="true corner error (px)")
    axis.legend()
    figure.savefig(DOCS / "calibration.png", dpi=100)
    return pd.DataFrame(lines)


def main():
    rows = pd.read_csv(ROWS / "accuracy.csv")
    tables = {make.__name__: make(rows) for make in (accuracy, refusal, photographed, ablation, calibration)}
    tables["speed"] = speed(pd.read_csv(ROWS / "speed.csv"))
    page = DOCS / "benchmarks.md"
    text = page.read_text()
    for name, table in tables.items():
        text, count = re.subn(rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", rf"\1{markdown(table)}\n\2", text)
        assert count == 1, name
    page.write_text(text)


if __name__ == "__main__":
    main()
