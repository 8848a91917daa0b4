import json

import huggingface_hub.errors
import numpy as np
import pytest
import torch
from torch.nn.functional import instance_norm, leaky_relu, normalize
from torch_geometric.data import Batch, Data

from tests.apredator.nn.test_habits import NoFloat64OnTheDevice
from tests.apredator.seabeds import survey
from tp3d_apredator import AKPConv, APredator, APredatorConfig, InputError
from tp3d_apredator.geometry.pyramid import build_pyramid
from tp3d_apredator.geometry.transforms import move, rigid
from tp3d_apredator.models.apredator import SHIPPED_WEIGHTS, Description
from tp3d_apredator.models.blocks import max_pool
from tp3d_apredator.models.overlap_attention import EdgeConv
from tp3d_apredator.models.ring import RingContext

OLD = {"frames": "pca", "decoder_convolutions": False, "ring_radius": 0}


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


@pytest.mark.parametrize(("version", "lacks"), [(1, OLD | {"harmonics": (), "pca_radius": 1.0}), (2, OLD)])
def test_an_older_config_loads_as_the_network_that_it_was(tmp_path, version, lacks):
    config = APredatorConfig(first_width=16, **lacks)
    APredator(config).save_pretrained(tmp_path)
    stored = {key: value for key, value in config.to_dict().items() if key not in lacks}
    (tmp_path / "config.json").write_text(json.dumps(stored | {"version": version}))
    assert APredator.from_pretrained(tmp_path).config == config


@torch.no_grad()
def test_a_batch_of_pairs_equals_each_pair_alone():
    model = APredator()
    sides = [[survey(west=west + i, count=1500, size=(50, 60 + 9 * i)) for i in range(3)] for west in (0, 20)]
    batches = model(*(Batch.from_data_list([Data(pos=torch.tensor(c)) for c in side]) for side in sides))
    for index, clouds in enumerate(zip(*sides, strict=True)):
        for batch, alone in zip(batches, model(*clouds), strict=True):
            found = [batch[name][batch.batch == index] for name in alone._fields]
            torch.testing.assert_close(found, list(alone), atol=1e-4, rtol=0)


def test_the_network_needs_no_float64_on_its_device():
    with NoFloat64OnTheDevice():
        source, _ = APredator().to("meta")(*(survey(west=west, count=700, size=(50, 60)) for west in (0, 20)))
    assert source.descriptors.is_meta and source.points.is_cpu and source.points.dtype == torch.float64


@torch.no_grad()
def test_the_ring_equals_its_definition_and_steers_exactly():
    config, cloud = APredatorConfig(ring_radius=3, harmonics=()), survey(count=700, size=(50, 60))
    pyramid, ring = build_pyramid(cloud, cloud, config), RingContext(1)
    pos = pyramid.level(0).pos[: pyramid.level(0).sizes[0], :2].float()
    descriptors, features = torch.randn(2 * len(pos), 32), torch.zeros(2 * len(pos), 1)
    offsets = pos - pos[:, None]
    on_ring = torch.isin(offsets.square().sum(2), torch.tensor([81.0, 72.0])) * ring.gate.bias.sigmoid()
    weights = [on_ring / 8**0.5, *(on_ring * normalize(offsets, dim=2).permute(2, 0, 1) / 2)]
    own = descriptors[: len(pos)]
    expected = normalize(torch.cat([own, *(weight @ own for weight in weights)], dim=1))
    torch.testing.assert_close(ring(descriptors, features, pyramid)[: len(pos)], expected)
    steered = APredator(config).steer(Description(pos, expected, None, None), 0.7).descriptors
    torch.testing.assert_close(ring(descriptors, features, pyramid.turned(0.7))[: len(pos)], steered)


def test_edge_conv_equals_its_definition():
    conv, x, nearest = EdgeConv(4, 6), torch.randn(20, 4), torch.randint(20, (20, 5))
    edges = torch.cat([x[:, None].expand(-1, 5, -1), x[nearest] - x[:, None]], dim=2) @ conv.weight.T
    expected = leaky_relu(instance_norm(edges.permute(2, 0, 1)[None]), 0.2)[0].amax(dim=2).T
    torch.testing.assert_close(conv(x, nearest), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_max_pool(dtype):
    x = torch.tensor([[1, -5], [3, -7], [-2, -1]], dtype=dtype)
    assert max_pool(x, torch.tensor([[0, 1, 1, 2], [0, 0, 2, 2]]), 3).tolist() == [[3, -5], [0, 0], [3, -1]]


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
    [({"version": 4}, "version"), ({"colour": 1}, "colour"), ({"first_width": 32}, "another config")],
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


def test_a_dropped_download_is_one_clear_line(monkeypatch):
    def drop(*_, **__):
        raise huggingface_hub.errors.HTTPError("peer closed connection")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", drop)
    with pytest.raises(InputError, match="reachable Hub model"):
        APredator.from_pretrained("owner/name")
