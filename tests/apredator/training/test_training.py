import math
import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch_geometric.loader import DataLoader

from tp3d_apredator import APredator, APredatorConfig, InputError
from tp3d_apredator.config import ADDED_FIELDS
from tp3d_apredator.data.terrain import Terrain, procedural_terrain
from tp3d_apredator.training import samples
from tp3d_apredator.training.learner import Learner
from tp3d_apredator.training.loop import Trainee, train
from tp3d_apredator.training.losses import balanced_cross_entropy, circle_loss
from tp3d_apredator.training.optimizer import clip_gradients
from tp3d_apredator.training.recipe import Recipe, changed, split_terrains, training_seabeds

TINY = APredatorConfig(first_width=16, decoder_widths=(32, 32), attention_width=16)
RECIPE = Recipe(steps=6, procedural_terrains=1, validation_pairs=2, calibration_share=0)


def run_script(folder, call):
    imports = (
        "from pathlib import Path\nfrom tp3d_apredator.training.loop import APredatorConfig, Recipe, train"
    )
    (folder / "script.py").write_text(f"{imports}\n{call}")
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "script.py"]
    run = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)
    assert run.returncode == 0 and "FutureWarning" not in run.stderr, run.stderr


@contextmanager
def single_thread():
    """Sums round differently on more threads, which changes max pooling's winners and so the gradient."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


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


@pytest.mark.parametrize("version", [1, 2])
def test_a_version_1_checkpoint_resumes_under_todays_defaults_as_it_began(tmp_path, version):
    lacks = ADDED_FIELDS[3] | (ADDED_FIELDS[2] if version == 1 else {})
    config, recipe = replace(TINY, **lacks), replace(RECIPE, steps=3, balanced=True)
    train([], tmp_path / "whole", config, recipe)
    train([], tmp_path / "old", config, recipe, minutes=1e-5)
    checkpoint = torch.load(tmp_path / "old/checkpoint.pt") | {"version": 1}
    del checkpoint["sgd"], checkpoint["balanced"], checkpoint["batch_size"]
    kept = {name: value for name, value in checkpoint["config"].items() if name not in lacks}
    torch.save(checkpoint | {"config": kept | {"version": version}}, tmp_path / "old/checkpoint.pt")
    for minutes in (1e-5, None):
        train([], tmp_path / "old", TINY, replace(recipe, balanced=False), minutes)
    whole, old = (APredator.from_pretrained(tmp_path / name) for name in ("whole", "old"))
    assert old.config == config
    torch.testing.assert_close(old.state_dict(), whole.state_dict())


def test_workers_need_no_main_guard_and_change_nothing(tmp_path):
    recipe = replace(RECIPE, steps=2, batch_size=2)
    run_script(tmp_path, f"train([], Path('run'), {TINY!r}, {recipe!r}, workers=1)")
    with single_thread():
        train([], tmp_path / "alone", TINY, recipe)
    weights = [APredator.from_pretrained(tmp_path / name).state_dict() for name in ("run", "alone")]
    torch.testing.assert_close(*weights)


def test_settings_take_their_fields_types():
    settings = TINY, RECIPE
    for setting in ("sgd=True", "learning_rate=1e-2", "frames=pca", "harmonics=()", "decoder_widths=8,16"):
        settings = changed(*settings, setting)
    config = replace(TINY, frames="pca", harmonics=(), decoder_widths=(8, 16))
    assert settings == (config, replace(RECIPE, sgd=True, learning_rate=0.01))
    for setting in ("steps=1.5", "frames=round", "sgd", "colour=red"):
        with pytest.raises(InputError, match=setting.partition("=")[0]):
            changed(TINY, RECIPE, setting)


def test_a_line_that_runs_aground_is_drawn_again(monkeypatch):
    first_tries = [[np.full((100, 80, 3), np.nan)] * 2]
    for name in ("consecutive_submaps", "crossing_submaps"):
        draw = getattr(samples, name)
        monkeypatch.setattr(
            samples, name, lambda *a, draw=draw: first_tries.pop() if first_tries else draw(*a)
        )
    sample = samples.Samples([procedural_terrain(0)], TINY, 0, range(1))[0]
    assert not first_tries and len(sample.labels.truths[0].anchors) >= 16


def test_validation_terrain_is_never_trained_on():
    training, held_out = split_terrains([Terrain(str(i), None) for i in range(7)])
    assert [t.name for t in training] == list("12346") and [t.name for t in held_out] == list("05")


def test_two_processes_step_on_the_mean_gradient_of_two_pairs(tmp_path):
    recipe = replace(RECIPE, steps=1, sgd=True)
    run_script(tmp_path, f"train([], Path('run'), {TINY!r}, {recipe!r}, devices=2)")
    learner, pairs = (
        Learner(TINY, recipe),
        samples.Samples(training_seabeds([], recipe)[0], TINY, 0, range(2)),
    )
    with single_thread():
        sum(learner(pair)[0]["total"] / 2 for pair in DataLoader(pairs)).backward()
    clip_gradients(learner)
    momenta = torch.load(tmp_path / "run/checkpoint.pt")["optimizers"][0]["state"]
    for index, parameter in enumerate(learner.parameters()):
        torch.testing.assert_close(momenta[index]["momentum_buffer"], parameter.grad, atol=1e-3, rtol=1e-2)


@pytest.mark.parametrize(("blocks", "matters"), [(0, False), (1, True)])
def test_the_pca_radius_acts_on_anisotropic_blocks_alone(blocks, matters):
    (sample,) = DataLoader(samples.Samples([procedural_terrain(0)], TINY, 0, range(1)))
    configs = (replace(TINY, anisotropic_blocks=blocks, pca_radius=scale) for scale in (1.0, 1 + 1e-9, 2.0))
    usual, nearly, wider = (Learner(config, RECIPE)(sample)[1][0][0].descriptors for config in configs)
    torch.testing.assert_close(nearly, usual, atol=1e-3, rtol=0)
    assert torch.allclose(wider, usual, atol=1e-3) != matters


def test_a_resumed_optimisers_whole_state_follows_the_weights_to_their_device(request):
    trainee = Trainee(Learner(TINY, RECIPE), [], 0)
    for parameter in trainee.parameters():
        parameter.grad = torch.ones_like(parameter)
    for updater in trainee.updaters:
        updater.step()
        updater.zero_grad()
    # Parameters then stay the same objects, as they do on the way to a GPU.
    torch.__future__.set_swap_module_params_on_conversion(True)
    request.addfinalizer(lambda: torch.__future__.set_swap_module_params_on_conversion(False))
    states = [
        state for updater in trainee.to("meta").configure_optimizers() for state in updater.state.values()
    ]
    assert {(name, x.is_meta) for state in states for name, x in state.items()} == {
        (name, True) for name in ("momentum", "step", "exp_avg", "exp_avg_sq")
    }
