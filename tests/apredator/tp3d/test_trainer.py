"""Inside the real torch-points3d, which finds our configs and classes through the installed plugin alone."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch_points3d.cli import train_main

from tests.apredator.seabeds import survey, write_dotson
from tp3d_apredator import AKPConv, InputError, register
from tp3d_apredator.cli import convert
from tp3d_apredator.tp3d.checkpoints import model_in

SMOKE = [
    "~task",
    "models=registration/apredator",
    "model_name=APredator",
    "data=registration/mbes_simulated",
    "training=apredator_smoke",
]


@pytest.fixture
def train(tmp_path, monkeypatch):
    def train(folder, *overrides):
        (tmp_path / folder).mkdir()
        monkeypatch.chdir(tmp_path / folder)
        monkeypatch.setattr(sys, "argv", ["tp3d-train", *SMOKE, *overrides])
        assert train_main() == 0
        (path,) = (tmp_path / folder).glob("*.pt")
        return path

    return train


def test_the_documented_line_trains_on_batches_from_a_worker_validates_and_converts(tmp_path):
    commands = Path(sys.executable).parent
    batches = "training.batch_size=2", "training.num_workers=1", "data.validation_pairs=2"
    subprocess.run([commands / "tp3d-train", *SMOKE, *batches], cwd=tmp_path, check=True)
    stored = torch.load(tmp_path / "APredator.pt", weights_only=True)
    assert [row["epoch"] for row in stored["stats"]["val"]] == [1, 2]
    assert {"recall", "rre", "rte", "feature_match_recall", "loss_circle"} <= stored["stats"]["val"][0].keys()
    assert [path.name for path in tmp_path.iterdir()] == ["APredator.pt"]
    convert(tmp_path / "APredator.pt", tmp_path / "model")
    assert json.loads((tmp_path / "model/config.json").read_text())["anisotropic_blocks"] == 3


def test_plain_predator_resumes_to_the_weights_of_an_unbroken_run(train):
    plain = "model_name=Predator", "data.validation_pairs=1", "data.pairs_per_epoch=2"
    whole = model_in(train("whole", *plain))
    first = train("first", *plain, "training.epochs=2")
    resumed = model_in(train("second", *plain, f"training.checkpoint_dir={first.parent}"))
    assert not any(isinstance(module, AKPConv) for module in whole.modules())
    assert not torch.equal(model_in(first).head.weight, whole.head.weight)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict())


def test_a_run_from_before_configs_had_a_version_resumes_as_the_network_that_it_was(train):
    first = train("first", "~models.APredator.config_version", "training.epochs=2", "data.validation_pairs=1")
    resumed = model_in(train("second", f"training.checkpoint_dir={first.parent}"))
    assert (resumed.config.frames, resumed.ring, len(resumed.refiners)) == ("pca", None, 0)


def test_the_shipped_weights_are_fine_tuned_on_lines_and_still_register(train, tmp_path):
    np.savetxt(tmp_path / "line.xyz", np.concatenate([survey(), survey(west=100)]))
    options = "data=registration/mbes_lines", f"data.dataroot={tmp_path}", "models.APredator.weights=shipped"
    checkpoint = train("run", *options, "training.epochs=2", "training.optim.optimizer.params.lr=1e-5")
    scores = torch.load(checkpoint, weights_only=True)["stats"]["val"][0]
    assert scores["recall"] >= 0.6 and scores["feature_match_recall"] >= 0.6 and scores["rte"] < 5
    result = register(
        survey() + np.array([4, -3, 1]), survey(west=50), model=model_in(checkpoint, "best_recall")
    )
    np.testing.assert_allclose(result.transform[:3, 3], (-4, 3, -1), atol=0.3)
    with pytest.raises(InputError, match="choose from latest"):
        model_in(checkpoint, "best")


def test_the_papers_preset_trains_on_dotson_east(train, tmp_path):
    options = (
        "data=registration/dotson_east",
        f"data.dataroot={write_dotson(tmp_path / 'dotson')}",
        "model_name=APredatorPaper",
    )
    small = "+models.APredatorPaper.network={first_width:16,attention_width:16,voxel:3.0}"
    config = model_in(
        train(
            "run",
            *options,
            small,
            "training=apredator_paper",
            "training.epochs=2",
            "data.pairs_per_epoch=2",
            "data.validation_pairs=1",
        )
    ).config
    assert (config.inputs, config.first_width) == ("points", 16)


@pytest.mark.parametrize("training", ["default", "apredator"])
def test_nothing_goes_to_wandb_unless_asked(training, monkeypatch):
    configs = []
    monkeypatch.setattr("torch_points3d.trainer.Trainer.__init__", lambda _, config: configs.append(config))
    monkeypatch.setattr("torch_points3d.trainer.Trainer.train", lambda _: None)
    for asked in ([], ["training.wandb.log=true"]):
        monkeypatch.setattr(sys, "argv", ["tp3d-train", *SMOKE, f"training={training}", *asked])
        train_main()
    assert [(c.training.wandb.log, c.training.wandb.public) for c in configs] == [
        (False, False),
        (True, False),
    ]


def test_the_plugin_does_not_make_other_hydra_programs_import_torch():
    code = (
        "import sys, hydra; hydra.initialize(version_base=None); hydra.compose();"
        "sys.exit('torch' in sys.modules or 'hydra_plugins.apredator' not in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
