import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("adjust", "lines with no tie: []"),
        ("layer", "right on 100%"),
        ("register", "overlap 19%"),
        ("tp3d", "registered: True"),
    ],
)
def test_example(name, words, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name])
    runpy.run_path(str(EXAMPLES / f"apredator_{name}.py"), run_name="__main__")
    assert words in capsys.readouterr().out


def test_the_segmenter_learns(capsys):
    runpy.run_path(str(EXAMPLES / "apredator_segment.py"))
    assert float(capsys.readouterr().out.split()[-1]) > 0.7
