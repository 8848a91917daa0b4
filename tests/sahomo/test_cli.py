import json
import subprocess
import sys

import cv2
import numpy as np
import pytest

from kornia_sahomo import SAHomo
from kornia_sahomo.cli import main
from tests.sahomo.scenes import close_up, error_of, photo, small_paper_config

PAIR = close_up("astronaut")


@pytest.fixture
def sahomo(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    cv2.utils.logging.setLogLevel(0)
    for name, image in (
        ("close.png", PAIR.template),
        ("wide.png", PAIR.search),
        ("cat.png", photo("chelsea")),
    ):
        cv2.imwrite(name, image[..., ::-1])

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["sahomo", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capfd.readouterr()

    return run


def test_align_prints_a_matrix_that_numpy_reads(sahomo):
    status, out, _ = sahomo("align", "close.png", "wide.png")
    assert status == 0
    assert error_of(np.loadtxt(out.splitlines()), PAIR) < 0.2


def test_align_writes_what_it_prints_and_a_picture(sahomo, tmp_path):
    status, out, _ = sahomo("align", "close.png", "wide.png", "--json", "--out", "new/folder")
    assert status == 0
    assert json.loads(out) == json.loads((tmp_path / "new/folder/result.json").read_text())
    assert error_of(json.loads(out)["homography"], PAIR) < 0.2
    assert cv2.imread("new/folder/alignment.png").std() > 20
    warped = cv2.imread("new/folder/warped.png", cv2.IMREAD_UNCHANGED)
    covered = warped[..., 3] > 0
    assert covered.mean() == pytest.approx(1 / 9, rel=0.15)
    assert np.abs(warped[..., 2::-1].astype(int) - PAIR.search)[covered].mean() < 15


def test_what_align_printed_or_a_shift_serves_as_a_rough_answer(sahomo, tmp_path):
    for options in ([], ["--json"]):
        (tmp_path / "rough").write_text(sahomo("align", "close.png", "wide.png", *options)[1])
        assert (
            error_of(
                np.loadtxt(sahomo("align", "close.png", "wide.png", "--initial", "rough")[1].splitlines()),
                PAIR,
            )
            < 0.2
        )
    out = sahomo("align", "wide.png", "wide.png", "--motion", "shift", "--initial", "-9,4")[1]
    np.testing.assert_allclose(np.loadtxt(out.splitlines()), np.eye(3), atol=0.01)


def test_a_float_template_is_warped_with_its_values_and_its_mask(sahomo):
    kelvin, mask = 290 + PAIR.template[..., 1] / np.float32(25), np.full((384, 384), 255, np.uint8)
    kelvin[:, :100], mask[:, :100] = -9999, 0
    assert cv2.imwrite("kelvin.tif", kelvin) and cv2.imwrite("mask.png", mask)
    assert sahomo("align", "kelvin.tif", "wide.png", "--template-mask", "mask.png", "--out", "out")[0] == 0
    warped = cv2.imread("out/warped.tif", cv2.IMREAD_UNCHANGED)
    assert np.isfinite(warped).mean() == pytest.approx(0.74 / 9, rel=0.15)
    assert 290 <= np.nanmin(warped) < np.nanmax(warped) <= 300.3


def test_a_refusal_exits_1_with_its_reason(sahomo):
    sahomo("align", "close.png", "wide.png", "--out", "out")
    cv2.imwrite("blank.tif", np.zeros((99, 99), np.float32))
    status, out, err = sahomo("align", "blank.tif", "cat.png", "--json", "--out", "out")
    assert cv2.imread("out/warped.png") is None
    result = json.loads(out)
    assert (status, result["success"], result["homography"]) == (1, False, None)
    assert result["reason"] in err


@pytest.mark.parametrize(
    "arguments",
    [
        "align missing.png wide.png",
        "align empty.png wide.png",
        "align text.png wide.png",
        "align cut.png wide.png",
        "align cut.tif wide.png",
        "align . wide.png",
        "align close.png wide.png --out wide.png",
        "align close.png wide.png --weights missing",
        "align alignment.png wide.png --out .",
        "align close.png wide.png --out .",
        "align close.png wide.png --search-mask cat.png",
        "align close.png wide.png --initial 1,2,3",
        "calibrate . --weights missing",
        "train . --from missing",
        "evaluate missing",
        "train missing",
        "train . --recipe best",
        "train . --set batch_size=many",
        "evaluate . --recipe compact",
    ],
)
def test_bad_input_exits_2_with_one_line(sahomo, tmp_path, arguments):
    whole = (tmp_path / "close.png").read_bytes()
    tiff = cv2.imencode(".tif", PAIR.template)[1].tobytes()
    files = {
        "empty.png": b"",
        "text.png": b"words",
        "cut.png": whole[:5000],
        "cut.tif": tiff[:5000],
        "alignment.png": whole,
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    status, out, err = sahomo(*arguments.split())
    assert (status, out, len(err.splitlines())) == (2, "", 1), err
    assert (tmp_path / "alignment.png").read_bytes() == whole


def test_a_missing_extra_is_named(sahomo, monkeypatch):
    monkeypatch.setitem(sys.modules, "lightning", None)
    status, _, err = sahomo("train", ".")
    assert status == 2
    assert "`train` extra" in err


def test_train_then_align_with_those_weights(sahomo):
    assert sahomo("train", ".", "--out", "run", "--steps", "1")[:2] == (
        0,
        "Trained 1 of 1 steps. Weights: run\n",
    )
    trained, shipped = (
        sahomo("align", "close.png", "wide.png", "--json", *x)[1] for x in (["--weights", "run"], [])
    )
    assert json.loads(trained)["probability"] < json.loads(shipped)["probability"]


def test_fine_tuning_starts_from_the_shipped_weights(sahomo):
    assert sahomo("train", ".", "--out", "run", "--steps", "1", "--from", "shipped")[0] == 0
    before = SAHomo.from_pretrained("run").calibration
    assert sahomo("calibrate", ".", "--weights", "run", "--pairs", "3")[0] == 0
    assert SAHomo.from_pretrained("run").calibration != before
    assert sahomo("align", "close.png", "wide.png", "--weights", "run")[0] == 0


def test_evaluate_saves_a_row_for_each_pair(sahomo, tmp_path):
    status, out, _ = sahomo("evaluate", ".", "--pairs", "1", "--out", "out")
    rows = [json.loads(line) for line in (tmp_path / "out/evaluation.jsonl").read_text().splitlines()]
    assert status == 0
    assert "MACE" in out
    assert [row["group"] for row in rows] == ["small", "medium", "large"]
    assert rows[0]["error"] < 1


def test_evaluate_gives_the_papers_table_and_curves_for_its_network(sahomo):
    SAHomo(small_paper_config()).save_pretrained("model")
    status, out, _ = sahomo(
        "evaluate", ".", "--pairs", "2", "--recipe", "paper-128", "--weights", "model", "--out", "out"
    )
    stages = [line.rsplit(maxsplit=2)[0] for line in out.split("\n\n")[1].splitlines()]
    assert (status, stages) == (0, ["MACE", "SDBM", "SDBM and IHERM", "whole pipeline"])
    assert cv2.imread("out/curves.png").shape[1] == 3 * 450


def test_demo(sahomo):
    status, out, _ = sahomo("demo")
    assert status == 0
    assert float(out.split("error of ")[1].split()[0]) < 0.2
    assert cv2.imread("demo-output/sahomo-demo.png").std() > 20


def test_the_command_starts_without_torch():
    code = "import sys, kornia_sahomo.cli, kornia_sahomo.io.images; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
