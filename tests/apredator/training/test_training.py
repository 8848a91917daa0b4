import math
import os
import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from tp3d_apredator import APredator, APredatorConfig, InputError
from tp3d_apredator.data.terrain import Terrain, procedural_terrain
from tp3d_apredator.training import samples
from tp3d_apredator.training.learner import Learner
from tp3d_apredator.training.loop import Trainee, train
from tp3d_apredator.training.losses import balanced_cross_entropy, circle_loss
from tp3d_apredator.training.recipe import Recipe, split_terrains, training_seabeds

TINY = APredatorConfig(first_width=16, decoder_widths=(32, 32), attention_width=16)
RECIPE = Recipe(steps=6, procedural_terrains=1, validation_pairs=2)


def test_circle_loss_equals_equations_3_and_4():
    distances, kinds = 0.1 + 1.3 * torch.rand(6, 9).double(), torch.arange(54).view(6, 9) % 3
    total = 0
    for row, row_kinds in zip(distances, kinds, strict=True):
        positive = sum(math.exp(16 * (d - 0.1) * (d - 0.1)) for d in row[row_kinds == 0])
        negative = sum(math.exp(16 * (1.4 - d) * (1.4 - d)) for d in row[row_kinds == 1])
        total += math.log(1 + positive * negative)
    assert circle_loss(distances, kinds == 0, kinds == 1).item() == pytest.approx(total / 6 / 16)


def test_the_rare_class_weighs_as_much_as_the_common_one():
    loss = balanced_cross_entropy(
        torch.tensor([0.5, 0.2, 0.2, 0.2]), torch.tensor([True, False, False, False])
    )
    assert loss.item() == pytest.approx(-(0.75 * math.log(0.5) + 3 * 0.25 * math.log(0.8)) / 4)


def test_training_lowers_the_held_out_loss(tmp_path):
    recipe = replace(RECIPE, steps=60, learning_rate=0.01)
    before = train([], tmp_path / "before", TINY, replace(recipe, steps=1))
    after = train([], tmp_path / "after", TINY, recipe)
    assert after["contrastive"] < before["contrastive"] - 1 and after["circle"] < before["circle"]


def test_a_killed_run_resumes_to_the_same_weights(tmp_path, monkeypatch, capsys):
    train([], tmp_path / "whole", TINY, RECIPE)
    step = Trainee.training_step

    def die_at_three(self, sample):
        if self.steps_done == 3:
            raise MemoryError
        step(self, sample)

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(Trainee, "training_step", die_at_three)
        train([], tmp_path / "broken", TINY, replace(RECIPE, save_seconds=0))
    capsys.readouterr()
    train([], tmp_path / "broken", TINY, RECIPE)
    assert capsys.readouterr().err.startswith("step 3 of 6")
    weights = [APredator.from_pretrained(tmp_path / name).state_dict() for name in ("whole", "broken")]
    torch.testing.assert_close(*weights)


def test_the_time_budget_stops_a_run_and_another_run_cannot_take_its_folder(tmp_path):
    assert train([], tmp_path, TINY, replace(RECIPE, steps=10**6), minutes=1e-5)["step"] == 1
    with pytest.raises(InputError, match="another config"):
        train([], tmp_path, replace(TINY, first_width=32), RECIPE)
    (tmp_path / "checkpoint.pt").unlink()
    with pytest.raises(InputError, match="holds weights"):
        train([], tmp_path, TINY, RECIPE)


def test_a_checkpoint_with_a_version_1_config_resumes(tmp_path):
    train([], tmp_path, replace(TINY, harmonics=()), replace(RECIPE, steps=2))
    checkpoint = torch.load(tmp_path / "checkpoint.pt")
    del checkpoint["config"]["harmonics"], checkpoint["config"]["pca_radius"], checkpoint["sgd"]
    checkpoint["config"]["version"] = 1
    torch.save(checkpoint, tmp_path / "checkpoint.pt")
    assert train([], tmp_path, TINY, RECIPE)["step"] == 6
    assert APredator.from_pretrained(tmp_path).config.harmonics == ()


def test_a_line_that_runs_aground_is_drawn_again(monkeypatch):
    first_tries = [[np.full((100, 80, 3), np.nan)] * 2]
    for name in ("consecutive_submaps", "crossing_submaps"):
        draw = getattr(samples, name)
        monkeypatch.setattr(
            samples, name, lambda *a, draw=draw: first_tries.pop() if first_tries else draw(*a)
        )
    sample = samples.Samples([procedural_terrain(0)], TINY, 0, range(1))[0]
    assert not first_tries and len(sample.truths[0].anchors) >= 16


def test_validation_terrain_is_never_trained_on():
    training, held_out = split_terrains([Terrain(str(i), None) for i in range(7)])
    assert [t.name for t in training] == list("12346") and [t.name for t in held_out] == list("05")


def test_two_processes_step_on_the_mean_gradient_of_two_pairs(tmp_path, request):
    # Sums round differently on more threads, which changes max pooling's winners and so the gradient.
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    recipe = replace(RECIPE, steps=1, sgd=True)
    (tmp_path / "script.py").write_text(
        "from pathlib import Path\n"
        "from tp3d_apredator.training.loop import APredatorConfig, Recipe, train\n"
        f"train([], Path('run'), {TINY!r}, {recipe!r}, devices=2)"
    )
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, env=environment, check=True, timeout=300)
    learner, pairs = (
        Learner(TINY, recipe),
        samples.Samples(training_seabeds([], recipe)[0], TINY, 0, range(2)),
    )
    sum(learner(pairs[index])[0]["total"] / 2 for index in range(2)).backward()
    learner.clip_gradients()
    momenta = torch.load(tmp_path / "run/checkpoint.pt")["optimizers"][0]["state"]
    for index, parameter in enumerate(learner.parameters()):
        torch.testing.assert_close(momenta[index]["momentum_buffer"], parameter.grad, atol=1e-3, rtol=1e-2)


@pytest.mark.parametrize(("blocks", "matters"), [(0, False), (1, True)])
def test_the_pca_radius_acts_on_anisotropic_blocks_alone(blocks, matters):
    sample = samples.Samples([procedural_terrain(0)], TINY, 0, range(1))[0]
    configs = (replace(TINY, anisotropic_blocks=blocks, pca_radius=scale) for scale in (1.0, 1 + 1e-9, 2.0))
    usual, nearly, wider = (Learner(config, RECIPE)(sample)[1][0].descriptors for config in configs)
    torch.testing.assert_close(nearly, usual, atol=1e-3, rtol=0)
    assert torch.allclose(wider, usual, atol=1e-3) != matters
