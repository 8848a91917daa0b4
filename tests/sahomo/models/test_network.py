import pytest
import torch

from kornia_sahomo import SAHomo, SAHomoConfig
from kornia_sahomo.models.network import Network
from kornia_sahomo.training.losses import sahomo_losses
from tests.sahomo.scenes import small_paper_config

CONFIGS = pytest.mark.parametrize("config", [SAHomoConfig(), small_paper_config()], ids=["compact", "paper"])
TRUTH = torch.tensor([[1.0, 0, 3], [0, 1, -2], [0, 0, 1]]).expand(2, 3, 3)


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def losses_of(network):
    stages = network.stages(*torch.rand(2, 2, 1, 96, 96), initial=torch.eye(3).expand(2, 3, 3))
    return sahomo_losses(stages, TRUTH)


def test_the_papers_network_has_its_size_and_runs_at_768_px():
    model = SAHomo(SAHomoConfig.paper())
    assert count(model) == pytest.approx(12.14e6, rel=0.01)
    assert count(model.sdbm.similarity) == pytest.approx(1.18e6, rel=0.01)
    assert count(model.sdbm.heads) == pytest.approx(3.65e6, rel=0.01)
    with torch.no_grad():
        stages = model.stages(*torch.rand(2, 1, 1, 768, 768))
    assert stages.coarse.heatmaps.logits.shape == (1, 144, 48 * 48)
    assert len(stages.steps) == 6
    assert stages.homography().isfinite().all()


@CONFIGS
def test_every_parameter_gets_a_finite_gradient(config):
    network = Network(config)
    sum(losses_of(network).values()).backward()
    stages = *network.sdbm.named_parameters(), *network.iherm.named_parameters()
    assert [name for name, p in stages if p.grad is None or not p.grad.isfinite().all()] == []


@CONFIGS
def test_iherms_losses_do_not_reach_sdbm(config):
    network = Network(config)
    losses = losses_of(network)
    (losses["refiner"] + losses.get("flow", 0)).backward()
    assert all(parameter.grad is None for parameter in network.sdbm.parameters())
    assert all(parameter.grad is not None for parameter in network.iherm.parameters())


@CONFIGS
def test_bfloat16_stays_finite_on_blank_images(config):
    blank = torch.zeros(2, 1, 96, 96)
    with torch.autocast("cpu", torch.bfloat16):
        stages = Network(config).stages(blank, blank)
    assert all(loss.isfinite() for loss in sahomo_losses(stages, TRUTH).values())


def test_the_compact_network_takes_any_two_sizes_in_float64():
    stages = (
        Network(SAHomoConfig())
        .double()
        .stages(torch.rand(1, 1, 50, 70).double(), torch.rand(1, 1, 131, 90).double())
    )
    assert stages.coarse.log_assignment.shape == (1, 7, 9, 17, 12)
    assert stages.homography().dtype == torch.float64
