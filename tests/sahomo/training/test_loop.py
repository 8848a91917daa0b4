import json
import os
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from kornia_sahomo import InputError, SAHomo
from kornia_sahomo.data.pairs import PairShape
from kornia_sahomo.data.sources import find_sources, split_sources
from kornia_sahomo.training.batches import Batches, batches_for
from kornia_sahomo.training.loop import BestCheckpoint, Training, stored_recipe, train
from kornia_sahomo.training.recipe import RECIPES, Recipe
from tests.sahomo.scenes import CONFIG_VERSION_1, photo, small_paper_config

TINY = Recipe(steps=6, batch_size=2, shapes=(PairShape(64, 80, (1.0, 1.6)),), simulated_starts=2)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for name in ("astronaut", "coffee", "chelsea"):
        cv2.imwrite(str(folder / f"{name}.jpg"), photo(name))
    return folder


def weights_in(folder):
    return torch.load(folder / "last.ckpt", weights_only=True)["state_dict"]


def test_a_killed_run_resumes_to_the_same_weights(data, tmp_path, monkeypatch):
    assert train(data, tmp_path / "whole", TINY) == 6
    save = BestCheckpoint._save

    def save_then_die(self, trainer):
        save(self, trainer)
        if trainer.global_step == 3:
            raise MemoryError

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr("kornia_sahomo.training.loop._CHECKPOINT_SECONDS", 0.0)
        patch.setattr(BestCheckpoint, "_save", save_then_die)
        train(data, tmp_path / "killed", TINY)
    assert train(data, tmp_path / "killed", TINY) == 6
    torch.testing.assert_close(weights_in(tmp_path / "killed"), weights_in(tmp_path / "whole"))
    assert train(data, tmp_path / "killed", TINY) == 6


def test_the_time_budget_stops_a_run_that_then_goes_on(data, tmp_path, capsys):
    long = replace(TINY, steps=100_000)
    first = train(data, tmp_path, long, minutes=0.01)
    assert 0 < first < train(data, tmp_path, long, minutes=0.01) < 1000
    assert f"step {first}: validation" in capsys.readouterr().err
    assert SAHomo.from_pretrained(tmp_path).config == TINY.config
    with pytest.raises(InputError, match="other settings"):
        train(data, tmp_path, replace(long, seed=1))


def test_a_version_1_checkpoint_resumes(data, tmp_path):
    train(data, tmp_path, replace(TINY, steps=1))
    checkpoint = torch.load(tmp_path / "last.ckpt", weights_only=True)
    recipe = TINY.to_dict() | {"config": dict(CONFIG_VERSION_1)}
    del recipe["steps"], recipe["finest_step"], recipe["augmented"], recipe["config"]["format_version"]
    checkpoint["state_dict"] = {k: v for k, v in checkpoint["state_dict"].items() if "descriptor" not in k}
    optimizer, added = checkpoint["optimizer_states"][0], len([*SAHomo().descriptor.parameters()])
    for _ in range(added):
        del optimizer["state"][optimizer["param_groups"][0]["params"].pop()]
    checkpoint["sahomo"] |= {"version": 1, "recipe": json.dumps(recipe)}
    torch.save(checkpoint, tmp_path / "last.ckpt")
    assert stored_recipe(tmp_path) == replace(TINY, steps=18_000)
    assert train(data, tmp_path, replace(TINY, steps=2)) == 2


def test_a_damaged_checkpoint_is_named(data, tmp_path):
    (tmp_path / "last.ckpt").write_text("not a checkpoint")
    with pytest.raises(InputError, match=r"last\.ckpt"):
        train(data, tmp_path, TINY)


def test_a_model_that_the_run_did_not_write_is_kept(data, tmp_path):
    SAHomo().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="already holds a model"):
        train(data, tmp_path, TINY)


def test_the_papers_recipe_trains(data, tmp_path):
    recipe = replace(
        Recipe.paper(), config=small_paper_config(), steps=2, batch_size=1, shapes=(PairShape(96, 96),)
    )
    assert train(data, tmp_path, recipe) == 2
    assert all(value.isfinite().all() for value in weights_in(tmp_path).values())


def test_steps_on_one_batch_lower_its_loss(data):
    training = Training(TINY, Batches(find_sources(data), TINY))
    batch, optimizer, history = training.batches[0], training.configure_optimizers(), []
    for _ in range(25):
        losses = training(batch)[1]
        optimizer.zero_grad()
        sum(losses.values()).backward()
        optimizer.step()
        history.append([losses[name].item() for name in ("similarity", "descriptor")])
    assert (np.array(history[-1]) < np.array(history[0]) / 4).all()


def test_two_processes_step_on_the_mean_gradient_of_two_batches(data, tmp_path):
    recipe = replace(
        RECIPES["paper-128"],
        config=small_paper_config(),
        steps=1,
        batch_size=1,
        shapes=(PairShape(96, 96, most_zoom=2),),
    )
    script = tmp_path / "script.py"
    script.write_text(
        "from pathlib import Path\n"
        "from kornia_sahomo.training import loop, recipe\n"
        f"settings = recipe.Recipe.from_dict({recipe.to_dict()!r})\n"
        f"loop.train(Path({str(data)!r}), Path('run'), settings, devices=2)"
    )
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, script], cwd=tmp_path, env=environment, check=True, timeout=300)
    training = Training(recipe, batches_for(split_sources(find_sources(data))[0], recipe))
    for batch in (training.batches[0], training.batches[1]):
        (sum(training(batch)[1].values()) / 2).backward()
    moments = torch.load(tmp_path / "run/last.ckpt", weights_only=True)["optimizer_states"][0]["state"]
    wanted = torch.cat([parameter.grad.flatten() for parameter in training.network.sdbm.parameters()])
    stored = torch.cat([moments[index]["exp_avg"].flatten() for index in sorted(moments)])[: len(wanted)]
    assert (10 * stored - wanted).norm() < 0.05 * wanted.norm()  # AdamW's first moment is a tenth of it
    assert SAHomo.from_pretrained(tmp_path / "run").config == recipe.config
