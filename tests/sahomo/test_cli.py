import json
import subprocess
import sys

import cv2
import numpy as np
import pytest

from kornia_sahomo.cli import main
from tests.sahomo.scenes import close_up, error_of, photo

PAIR = close_up("astronaut")


@pytest.fixture
def sahomo(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    cv2.utils.logging.setLogLevel(0)  # as the command sets it before it imports OpenCV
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


def test_a_refusal_exits_1_with_its_reason(sahomo):
    status, out, err = sahomo("align", "close.png", "cat.png", "--json", "--out", "out")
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
        "evaluate missing",
        "train missing",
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
    assert sahomo("align", "close.png", "wide.png", "--weights", "run")[0] == 1


def test_evaluate_saves_a_row_for_each_pair(sahomo, tmp_path):
    status, out, _ = sahomo("evaluate", ".", "--pairs", "1", "--out", "out")
    rows = [json.loads(line) for line in (tmp_path / "out/evaluation.jsonl").read_text().splitlines()]
    assert status == 0
    assert "MACE" in out
    assert [row["group"] for row in rows] == ["small", "medium", "large"]
    assert rows[0]["error"] < 1


def test_demo(sahomo):
    status, out, _ = sahomo("demo")
    assert status == 0
    assert float(out.split("error of ")[1].split()[0]) < 0.2
    assert cv2.imread("demo-output/sahomo-demo.png").std() > 20


def test_the_command_starts_without_torch():
    code = "import sys, kornia_sahomo.cli, kornia_sahomo.io.images; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
