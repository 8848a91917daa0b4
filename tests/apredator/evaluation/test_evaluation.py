from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tests.apredator.seabeds import hills
from tp3d_apredator.evaluation.cases import find_cases
from tp3d_apredator.evaluation.metrics import pose_errors, wilson_interval
from tp3d_apredator.evaluation.scoring import score, summarise
from tp3d_apredator.geometry.transforms import rigid


def test_errors_and_interval_by_hand():
    truth = rigid(1.0, (10, 20, 30))
    assert pose_errors(truth @ rigid(np.radians(2), (3, 4, 0)), truth) == pytest.approx((2, 5))
    assert wilson_interval(90, 100) == pytest.approx((0.8256, 0.9448), abs=1e-4)


def test_a_refusal_is_a_miss_and_errors_cover_only_recalled_pairs():
    (case,) = find_cases(None, ["20%"], 1)
    truth = case.pair.target_from_source
    answers = [truth @ rigid(shift=(9, 0, 0)), truth @ rigid(shift=(11, 0, 0)), truth @ rigid(0.1), None]
    rows = pd.DataFrame(score(lambda *_, answer=answer, **__: answer, case) for answer in answers)
    (line,) = summarise(rows, ["kind"]).to_dict("records")
    assert line["recall %"].startswith("25.0") and (line["refused"], line["wrong"], line["RTE m"]) == (
        1,
        2,
        "9.00",
    )


def test_a_file_name_cannot_become_a_formula():
    (case,) = find_cases(None, ["20%"], 1)
    assert score(lambda *_, **__: None, replace(case, seabed="=1+1"))["seabed"] == "'=1+1"


def test_a_real_swath_is_rescaled_and_its_pairs_repeat(tmp_path):
    x, y = np.mgrid[:300:1.0, :320:1.0]
    np.savez(tmp_path / "lake.npz", xyz=np.dstack([x, y, hills(x, y)]) / 40)
    first, second = (next(find_cases(tmp_path / "lake.npz", ["50%"], 1)).pair for _ in range(2))
    np.testing.assert_array_equal(first.source, second.source)
    assert np.ptp(first.target[:, 0]) == pytest.approx(88, abs=5) and 220 < np.ptp(first.target[:, 1]) < 325
