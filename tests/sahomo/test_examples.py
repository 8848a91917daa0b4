import runpy
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.sahomo.scenes import close_up

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("stitch", "panorama of 600 px"),
        ("track", "x = 160\ntarget at x = 145\ntarget at x = 130"),
        ("gradient", "[6, -4]"),
        ("onnx", "[90, 40]"),
        ("locate", "500400.0 E, 5199800.0 N"),
        ("flight", "Placed 4 of 4 with the DEM"),
        ("coregister", "A shift: the scene lay 43 m east and 26 m south"),
        ("stack", "IMG_0001.tif first aligned aligned"),
    ],
)
def test_example(name, words, capsys):
    runpy.run_path(str(EXAMPLES / f"sahomo_{name}.py"))
    assert words in capsys.readouterr().out


def test_the_overlay_pastes_a_close_up_where_it_belongs(tmp_path, monkeypatch):
    pair, paths = close_up("astronaut"), [str(tmp_path / f"{name}.png") for name in ("close", "wide", "out")]
    assert cv2.imwrite(paths[0], pair.template) and cv2.imwrite(paths[1], pair.search)
    monkeypatch.setattr(sys, "argv", ["overlay", *paths])
    runpy.run_path(str(EXAMPLES / "sahomo_overlay.py"))
    assert 0 < np.abs(cv2.imread(paths[2]).astype(int) - pair.search).mean() < 2
