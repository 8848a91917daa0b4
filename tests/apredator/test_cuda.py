"""Everything that can live on a GPU gives there what it gives on a CPU."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torch_geometric.loader import DataLoader

from tests.apredator.seabeds import survey, worst_miss
from tp3d_apredator import AKPConv, APredator, APredatorConfig, register
from tp3d_apredator.geometry.transforms import move, rigid

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@pytest.mark.parametrize("frames", ["pca", "stretch"])
@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("given_edges", [True, False])
def test_the_layer_forward_and_backward(frames, fuse, given_edges):
    conv, x, pos = AKPConv(6, 8, 0.3, frames), torch.randn(300, 6), torch.rand(300, 3)
    conv.fuse = fuse
    graph = (
        {"edge_index": torch.randint(300, (2, 9000))} if given_edges else {"batch": torch.arange(300) // 150}
    )
    results = []
    for device in ("cpu", "cuda"):
        layer, features = deepcopy(conv).to(device), x.clone().to(device).requires_grad_()
        out = layer(features, pos.to(device), **{name: value.to(device) for name, value in graph.items()})
        out.square().sum().backward()
        assert out.device.type == device
        results.append([part.cpu() for part in (out, features.grad, layer.weight.grad)])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("config", [None, APredatorConfig.paper()], ids=["shipped", "paper"])
@torch.no_grad()
def test_the_network(config):
    model = APredator(config)
    clouds = [torch.from_numpy(survey(west=west, count=2000, size=(60, 90))) for west in (0, 20)]
    expected = model(*clouds)
    found = model.cuda()(*(cloud.cuda() for cloud in clouds))
    assert found[0].descriptors.is_cuda
    torch.testing.assert_close(found, expected, atol=5e-3, rtol=0, check_device=False)


@pytest.mark.parametrize(("degrees", "max_yaw"), [(5, 12), (130, None)])
def test_register(degrees, max_yaw):
    source, target = move(survey(), rigid(np.radians(degrees), (8, -5, 1))), survey(west=55)
    on_cpu, on_gpu = (
        register(source, target, max_yaw=max_yaw, model=APredator().to(device)) for device in ("cpu", "cuda")
    )
    assert worst_miss(source, on_gpu.transform, on_cpu.transform) < 0.1


def test_training_steps_and_resuming(tmp_path):
    from tp3d_apredator.training.learner import Learner
    from tp3d_apredator.training.loop import train
    from tp3d_apredator.training.recipe import Recipe

    config, recipe = APredatorConfig(), Recipe(steps=20, procedural_terrains=1, validation_pairs=2)
    torch.cuda.reset_peak_memory_stats()
    early = train([], tmp_path, config, recipe, minutes=1e-5)
    late = train([], tmp_path, config, recipe)
    assert torch.cuda.max_memory_allocated() > 4 * 10**7
    assert (early["step"], late["step"]) == (1, 20) and late["contrastive"] < early["contrastive"]
    trained = APredator.from_pretrained(tmp_path).state_dict()
    assert not torch.equal(trained["head.weight"], Learner(config, recipe).model.head.weight)


def test_the_losses_and_their_gradients():
    from tp3d_apredator.data.terrain import procedural_terrain
    from tp3d_apredator.training.learner import Learner
    from tp3d_apredator.training.recipe import Recipe
    from tp3d_apredator.training.samples import Samples

    (sample,) = DataLoader(Samples([procedural_terrain(0)], APredatorConfig(), 0, range(2)), 2)
    results = []
    for device in map(torch.device, ("cpu", "cuda")):
        learner = Learner(APredatorConfig(), Recipe()).to(device)
        losses = learner(sample)[0]
        total = losses["circle"] + losses["overlap"] + losses["contrastive"]
        total.backward()
        results.append((total.cpu(), learner.model.head.weight.grad.cpu()))
    torch.testing.assert_close(*results, atol=2e-3, rtol=1e-2)
