import json

import numpy as np
import pytest
import torch
from torch.nn.functional import instance_norm, leaky_relu

from tests.apredator.seabeds import survey
from tp3d_apredator import AKPConv, APredator, APredatorConfig, InputError
from tp3d_apredator.geometry.neighbours import Neighbours
from tp3d_apredator.geometry.transforms import move, rigid
from tp3d_apredator.models.apredator import SHIPPED_WEIGHTS
from tp3d_apredator.models.blocks import max_pool
from tp3d_apredator.models.overlap_attention import EdgeConv


def test_the_papers_network_has_the_papers_size_and_every_weight_learns():
    model = APredator(APredatorConfig.paper())
    assert sum(parameter.numel() for parameter in model.parameters()) == 7_424_900
    assert [isinstance(block.conv, AKPConv) for block in model.encoder] == [True] * 3 + [False] * 8
    source, target = model(*(survey(west=west, count=700, size=(50, 60)) for west in (0, 20)))
    (source.descriptors[:, 0].sum() + target.overlap.sum() + target.matchability.sum()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    assert all(parameter.grad.any() for name, parameter in model.named_parameters() if "bias" not in name)
    torch.testing.assert_close(source.descriptors.norm(dim=1), torch.ones(len(source.points)))
    assert source.descriptors.shape[1] == 32


@torch.no_grad()
def test_the_shipped_network_finds_the_overlap_and_matches_in_it():
    source, target = APredator()(survey(), survey(west=50))
    inside = source.points[:, 0] > 53
    nearest = (source.descriptors[inside] @ target.descriptors.T).argmax(dim=1)
    assert ((target.points[nearest] - source.points[inside]).norm(dim=1) < 4.5).float().mean() > 0.7
    assert source.overlap[inside].mean() > source.overlap[source.points[:, 0] < 47].mean() + 0.1


@pytest.mark.parametrize("degrees", [70, 180])
@torch.no_grad()
def test_steering_stands_in_for_turning_the_cloud(degrees):
    model, turn = APredator(), rigid(np.radians(degrees))
    source, target = model(move(survey(), turn), survey(seed=1))
    places = torch.from_numpy(move(source.points.numpy(), turn.T))
    right = []
    for descriptors in (model.steer(source, -np.radians(degrees)).descriptors, source.descriptors):
        nearest = (descriptors @ target.descriptors.T).argmax(dim=1)
        right.append(((target.points[nearest] - places).norm(dim=1) < 4.5).float().mean())
    assert right[0] > 0.6 and right[1] < 0.1


def test_descriptors_too_narrow_to_steer_are_named():
    with pytest.raises(InputError, match="descriptor_width of 24"):
        APredatorConfig(descriptor_width=16)


def test_a_version_1_config_loads_as_a_network_that_does_not_steer(tmp_path):
    config = APredatorConfig(first_width=16, harmonics=())
    APredator(config).save_pretrained(tmp_path)
    stored = {key: value for key, value in config.to_dict().items() if key != "harmonics"}
    (tmp_path / "config.json").write_text(json.dumps(stored | {"version": 1}))
    assert APredator.from_pretrained(tmp_path).config == config


def test_edge_conv_equals_its_definition():
    conv, x, nearest = EdgeConv(4, 6), torch.randn(20, 4), torch.randint(20, (20, 5))
    edges = torch.cat([x[:, None].expand(-1, 5, -1), x[nearest] - x[:, None]], dim=2) @ conv.weight.T
    expected = leaky_relu(instance_norm(edges.permute(2, 0, 1)[None]), 0.2)[0].amax(dim=2).T
    torch.testing.assert_close(conv(x, nearest), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_max_pool(dtype):
    x = torch.tensor([[1, -5], [3, -7], [-2, -1]], dtype=dtype)
    graph = Neighbours(np.array([0, 2, 2, 4]), np.array([0, 1, 1, 2], np.int32))
    assert max_pool(x, graph).tolist() == [[3, -5], [0, 0], [3, -1]]


def test_saving_and_loading_keep_the_weights_and_the_random_state(tmp_path):
    model = APredator(APredatorConfig(first_width=16))
    model.save_pretrained(tmp_path)
    state = torch.get_rng_state()
    loaded = APredator.from_pretrained(tmp_path)
    APredator()
    assert loaded.config == model.config and torch.equal(state, torch.get_rng_state())
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 3}, "version"), ({"colour": 1}, "colour"), ({"first_width": 32}, "another config")],
)
def test_loading_is_strict(tmp_path, change, message):
    model = APredator(APredatorConfig(first_width=16))
    model.save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(model.config.to_dict() | change))
    with pytest.raises(InputError, match=message):
        APredator.from_pretrained(tmp_path)


def test_the_shipped_weights_are_small_and_of_the_default_config():
    assert APredator().config == APredatorConfig()
    assert (SHIPPED_WEIGHTS / "model.safetensors").stat().st_size < 12e6
