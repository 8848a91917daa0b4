"""torch-points3d's Trainer from a script. It writes APredator.pt in the working directory."""

from pathlib import Path

from hydra import compose, initialize
from omegaconf import OmegaConf
from torch_points3d.trainer import Trainer

from tp3d_apredator import register
from tp3d_apredator.evaluation.cases import find_cases
from tp3d_apredator.tp3d.checkpoints import model_in

with initialize(version_base=None):
    config = compose("apredator", ["training=apredator_smoke", "models.APredator.weights=shipped"])
OmegaConf.set_struct(config, False)
config.training.optim.optimizer.params.lr = 1e-5
Trainer(config).train()

pair = next(find_cases(None, ["50%"], 1)).pair
print("registered:", register(pair.source, pair.target, model=model_in(Path("APredator.pt"))).success)
