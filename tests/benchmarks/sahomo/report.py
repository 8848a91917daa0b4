"""The docs' tables and calibration plot, from the saved rows.

python -m tests.benchmarks.sahomo.report
"""

import re
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from kornia_sahomo.evaluation.metrics import mace, share_with_interval
from kornia_sahomo.evaluation.scoring import summarise

HERE = Path(__file__).parent
DOCS = HERE.parents[2] / "docs" / "sahomo"
COMPARED = ["ours", "SIFT+ECC", "SIFT"]
TOLERANCE = {"photos": 3, "any rotation": 3, "RGB-NIR": 3, "thermal": 25}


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
            line[f"{label}, ours / SIFT+ECC"] = " / ".join(f"{value(errors[m]):.3g}" for m in COMPARED[:2])
        lines.append(line)
    return pd.DataFrame(lines).replace({r"inf|\d\.\d+e\+\d+": "miss", r"1e\+03": "1000"}, regex=True)


def asift(rows):
    keys = ["set", "group", "pair"]
    subset = generated(rows).merge(rows[rows.method == "ASIFT"][keys])
    subset = subset[subset.method.isin(["ours", "ASIFT"])]
    return summarise(subset, ["set", "method"])[
        ["set", "method", "pairs", "within 3 px", "within 25 px", "mean ms"]
    ]


def refusal(rows):
    lines = []
    for method in COMPARED:
        own = rows[rows.method == method]
        accepted = generated(own)[generated(own).accepted]
        wrong = accepted.error > np.where(accepted["set"] == "thermal", 25, 10)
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
    own = rows[(rows["set"] == "photographed") & rows.method.isin(COMPARED[:2])]
    own = own.assign(scene=own.source.str.split().str[0].str.replace(r"_\d+$", "", regex=True))
    shown = own.overlap_error.map(lambda error: "-" if np.isnan(error) else f"{error:.{int(error < 100)}f}")
    return shown.groupby([own.scene, own.method]).agg(", ".join).unstack()[COMPARED[:2]].reset_index()


def ablation(rows):
    def figures(cell):
        wrong = (cell.accepted & (cell.error > 10)).sum()
        return f"{(cell.error <= 3).sum()} / {wrong} / {1000 * cell.seconds.mean():.0f}"

    sets = ["photos", "RGB-NIR", "any rotation"]
    own = rows[rows["set"].isin(sets) & (rows.group == "medium") & ~rows.method.str.contains("SIFT")]
    own = own.assign(method=own.method.replace("ours", "9. with the further search: ours"))
    return own.groupby(["method", "set"]).apply(figures).unstack(fill_value="")[sets].reset_index()


def times(rows):
    own = rows[rows.method.isin(COMPARED)]
    means = (1000 * own.groupby(["set", "method"], sort=False).seconds.mean()).round().astype(int)
    return means.unstack()[COMPARED].reset_index()


def speed(rows):
    def line(group):
        called = group.error.notna().all()
        return pd.Series(
            {
                "mean ms": f"{1000 * group.seconds.mean():.0f}",
                "median ms": f"{1000 * group.seconds.median():.0f}",
                "within 3 px": f"{(group.error <= 3).sum()} of {len(group)}" if called else "",
                "peak MB": "" if called else f"{group.megabytes.max():.0f}",
            }
        )

    return rows.groupby(["size", "method"]).apply(line).reset_index()


def calibration(rows):
    own = generated(rows)[lambda table: (table.method == "ours") & table.accepted]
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
    rows = pd.read_csv(HERE / "accuracy.csv")
    tables = {
        make.__name__: make(rows)
        for make in (accuracy, asift, refusal, photographed, ablation, times, calibration)
    }
    tables["speed"] = speed(pd.read_csv(HERE / "speed.csv"))
    page = DOCS / "benchmarks.md"
    text = page.read_text()
    for name, table in tables.items():
        text, count = re.subn(rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", rf"\1{markdown(table)}\n\2", text)
        assert count == 1, name
    page.write_text(text)


if __name__ == "__main__":
    main()
