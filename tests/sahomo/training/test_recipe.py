from dataclasses import replace

import pytest
import torch

from kornia_sahomo import InputError
from kornia_sahomo.models.network import Network
from kornia_sahomo.training.losses import sahomo_losses
from kornia_sahomo.training.recipe import RECIPES, Recipe
from tests.sahomo.scenes import small_paper_config

SMALL = replace(Recipe.paper(), config=small_paper_config())


@pytest.mark.parametrize(("name", "strides"), [("paper-768", [16, 8, 4]), ("paper-128", [4, 2, 1])])
def test_the_papers_scales(name, strides):
    assert Network(RECIPES[name].config).iherm.strides == strides


def test_every_recipe_survives_its_stored_form():
    assert all(Recipe.from_dict(recipe.to_dict()) == recipe for recipe in RECIPES.values())


def answer_and_unused_parameters(recipe):
    torch.manual_seed(0)
    images = torch.rand(2, 1, 1, 96, 96)
    network = Network(recipe.config)
    stages = network.stages(*images)
    sum(sahomo_losses(stages, torch.eye(3)[None]).values()).backward()
    heatmaps = stages.coarse.heatmaps
    answer = len(stages.steps), heatmaps.logits.sum().item(), stages.initial.sum().item()
    return answer, [name for name, parameter in network.named_parameters() if parameter.grad is None]


@pytest.mark.parametrize(
    "setting",
    [
        "aggregation_kernels=[]",
        "attention_rounds=1",
        "similarity_scales=1",
        "similarity_scales=2",
        "sinkhorn_iterations=0",
        "keypoint_grid=3",
        "refiner_scales=4",
        "refiner_iterations=3",
        "refiner_iterations=0",
    ],
)
def test_each_ablation_changes_the_network_and_leaves_no_idle_parameter(setting):
    answer, unused = answer_and_unused_parameters(SMALL.changed(setting))
    assert answer != answer_and_unused_parameters(SMALL)[0]
    assert unused == []


@pytest.mark.parametrize(("initial", "shift"), [("ransac", 10.0), ("dlt", None), ("identity", 0.0)])
def test_only_ransac_ignores_a_wrong_match(initial, shift):
    network, images = Network(SMALL.changed(f"initial={initial}").config), torch.rand(2, 1, 1, 96, 96)
    coarse = network.sdbm(*images)
    targets = coarse.heatmaps.keypoints + torch.tensor([10.0, 0.0])
    targets[5] += 20
    heatmaps = coarse.heatmaps._replace(offsets=targets[:, None] / 16 - coarse.heatmaps.cells)
    network.sdbm.register_forward_hook(lambda *_: coarse._replace(heatmaps=heatmaps))
    moved = network.stages(*images).initial[0, 0, 2].item()
    assert abs(moved - 10) > 1 and moved != 0 if shift is None else moved == pytest.approx(shift, abs=0.01)


@pytest.mark.parametrize(
    "setting",
    [
        "colour=red",
        "batch_size=0",
        "batch_size=many",
        "batch_size=1.5",
        "batch_size",
        "shapes=[]",
        "extractor=1",
        "initial=guess",
        "refiner_scales=9",
        "aggregation_kernels=[2]",
        "attention_heads=3",
        "muon=3",
    ],
)
def test_a_bad_setting_is_bad_input(setting):
    with pytest.raises(InputError):
        SMALL.changed(setting)


def test_the_compact_network_refuses_switches_that_its_pipeline_would_ignore():
    with pytest.raises(InputError, match="only the paper's network"):
        Recipe().changed("initial=dlt")
