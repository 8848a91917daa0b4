import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import laspy
import numpy as np
import pandas as pd
import pytest

from tests.apredator.seabeds import hills, survey, write_dotson
from tp3d_apredator.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savetxt("source.xyz", survey() + np.array([4, -3, 1]))
    np.save("target.npy", survey(west=50))
    np.save("elsewhere.npy", survey(west=300))

    def run(command):
        monkeypatch.setattr(sys, "argv", ["apredator", *command.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def test_register_writes_its_answer_and_a_refusal_clears_it(run, tmp_path):
    status, out, _ = run("register source.xyz target.npy --json --out out --max-yaw 10")
    result = json.loads(out)
    assert (
        status == 0 and result["success"] and result == json.loads((tmp_path / "out/result.json").read_text())
    )
    np.testing.assert_allclose(result["shift"], [-4, 3, -1], atol=0.1)
    np.testing.assert_allclose(np.loadtxt("out/registered.xyz"), survey(), atol=0.3)

    assert run("register out/registered.xyz target.npy --out out")[0] == 2
    status, out, _ = run("register source.xyz elsewhere.npy --json --out out --max-yaw 10")
    assert status == 1 and json.loads(out)["transform"] is None and json.loads(out)["reason"]
    assert sorted(path.name for path in (tmp_path / "out").glob("[!.]*")) == [
        "registration.png",
        "result.json",
    ]


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("register source.xyz target.npy", "registered.xyz"),
        ("register source.xyz target.npy", "result.json"),
        ("evaluate", "pairs.csv"),
        ("evaluate", "curves.png"),
        ("demo", "apredator-demo.png"),
        ("convert target.npy", "config.json"),
    ],
)
def test_a_users_file_stops_the_command(run, tmp_path, command, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("mine")
    status, _, err = run(f"{command} --out out")
    assert status == 2 and name in err and [file.read_text() for file in tmp_path.glob("out/*")] == ["mine"]


@pytest.mark.parametrize(
    "command", ["register source.xyz target.npy --max-yaw 10", "evaluate --pairs 1 --kind 50%"]
)
def test_results_without_a_manifest_vouch_for_themselves(run, tmp_path, command):
    run(f"{command} --out out")
    next(tmp_path.glob("out/.apredator-*.json")).unlink()
    assert run(f"{command} --out out")[0] == 0


def test_lost_rows_are_counted_and_left_out(run):
    np.savetxt(
        "holes.xyz", np.vstack([survey(), np.full((4, 3), np.nan), survey()[:3] * (1, 1, 0) - (0, 0, 999)])
    )
    status, out, err = run("register holes.xyz target.npy --json --out out --max-yaw 10")
    assert status == 0 and json.loads(out)["dropped"] == [7, 0] and "holes.xyz: dropped 7 rows" in err
    assert np.loadtxt("out/registered.xyz").shape == survey().shape


@pytest.mark.parametrize("scale", [(0, 0, 1), (1, 0, 1), (1, 1e-3, 1)])
def test_a_cloud_with_no_area_is_refused_with_a_picture(run, tmp_path, scale):
    np.save("line.npy", survey() * scale)
    status, out, _ = run("register line.npy target.npy --out out")
    assert status == 1 and out.startswith("refused") and (tmp_path / "out/registration.png").exists()


@pytest.mark.parametrize(
    "command",
    [
        "register missing.xyz target.npy",
        "register source.xyz target.npy --dof 3",
        "register source.xyz target.npy --weights nowhere",
        "register source.xyz target.npy --out source.xyz",
        "register source.xyz target.npy --classes 2",
        "register source.xyz target.npy --classes ground",
        "calibrate --weights nowhere",
        "evaluate --kind 15%",
        "evaluate target.npy",
        "train nowhere",
        "train --recipe best",
        "train --recipe dotson",
        "train --from nowhere",
        "train --set pca_radius=0",
        "train --set signs=up",
        "train --set steps=many",
        "convert target.npy --out model",
    ],
)
def test_bad_input_gets_one_line_and_status_2(run, command):
    status, out, err = run(command)
    assert (status, out, err.count("\n")) == (2, "", 1)


def test_demo(run, tmp_path):
    status, out, _ = run("demo")
    degrees, metres = (float(out.splitlines()[-1].split()[i]) for i in (1, 4))
    assert status == 0 and degrees < 0.5 and metres < 0.5
    assert (tmp_path / "demo-output/apredator-demo.png").read_bytes().startswith(b"\x89PNG")


def test_fine_tune_calibrate_and_evaluate(run):
    small = "--set validation_pairs=1 --set procedural_terrains=1"
    status, out, err = run(f"train --from shipped --steps 2 --out run --set calibration_share=0.5 {small}")
    trained = json.loads(Path("run/calibration.json").read_text())
    assert status == 0 and json.loads(out)["step"] == 2 and "step 2 of 2" in err
    assert json.loads(out)["matched"] > 0.3  # The shipped weights' own.
    status, out, _ = run("calibrate --weights run --pairs 3")
    assert status == 0 and json.loads(out)["pairs"] == 3
    assert json.loads(Path("run/calibration.json").read_text()).keys() == trained.keys()
    status, out, _ = run("evaluate --weights run --kind 50% --kind disjoint --pairs 2 --out scores")
    assert status == 0 and "recall" in out
    assert pd.read_csv("scores/pairs.csv").kind.tolist() == ["50%", "50%", "disjoint", "disjoint"]


def test_the_papers_recipe_and_table_on_dotson_east(run, tmp_path):
    write_dotson(tmp_path / "dotson")
    small = "--set first_width=16 --set attention_width=16 --set voxel=3 --set validation_pairs=1"
    assert run(f"train dotson --recipe dotson --steps 1 --out run --set pca_radius=1.5 {small}")[0] == 0
    status, out, _ = run("evaluate dotson --paper --pairs 1 --out scores")
    assert status == 0 and [line.split()[0] for line in out.splitlines()[1:]] == [
        f"{n}0%" for n in range(1, 6)
    ]
    assert pd.read_csv("scores/pairs.csv").outcome.iloc[-1] == "recalled"
    assert (tmp_path / "scores/curves.png").read_bytes().startswith(b"\x89PNG")


def test_classes_select_from_las_files(run):
    ground, canopy = survey(), survey(partial(hills, seed=1), count=12_000) + np.array([0, 0, 20])
    points = laspy.create(point_format=6)
    points.xyz = np.vstack([ground, canopy]) + np.array([4, -3, 1])
    points.classification = np.repeat([2, 5], [len(ground), len(canopy)])
    points.write("wood.las")
    status, out, _ = run("register wood.las target.npy --classes 2,40 --json --max-yaw 5 --out out")
    assert status == 0 and len(np.loadtxt("out/registered.xyz")) == len(ground)
    np.testing.assert_allclose(json.loads(out)["shift"], [-4, 3, -1], atol=0.1)
    assert "no points of class 9" in run("register wood.las target.npy --classes 9")[2]


def test_help_does_not_wait_for_torch():
    code = "import sys, tp3d_apredator.cli; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
