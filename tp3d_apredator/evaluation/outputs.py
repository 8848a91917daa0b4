"""The files of ``evaluate --out``."""

from contextlib import suppress
from pathlib import Path

import pandas as pd

from tp3d_apredator.evaluation.curves import plot_error_curves
from tp3d_apredator.io.folder import OutputFolder

CURVES, PAIRS = "curves.png", "pairs.csv"
_HEADER = b"version,seabed,kind,index,outcome,rre,rte,seconds"


def scores_folder(path: Path) -> OutputFolder:
    return OutputFolder(path, "evaluate", (CURVES, PAIRS), vouched=_vouched_by_header)


def write_scores(folder: OutputFolder, rows: pd.DataFrame) -> None:
    plot_error_curves(rows, folder.staging / CURVES)
    rows.to_csv(folder.staging / PAIRS, index=False)
    folder.publish()


def _vouched_by_header(path: Path) -> tuple[str, ...]:
    with suppress(OSError), (path / PAIRS).open("rb") as file:
        if file.readline(100).strip() == _HEADER:
            return CURVES, PAIRS
    return ()
