"""A-Predator as a torch-points3d model."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from hydra.utils import to_absolute_path
from omegaconf import OmegaConf
from torch_points3d.models.base_model import BaseModel

from tp3d_apredator.config import APredatorConfig
from tp3d_apredator.geometry.pyramid import Pyramid
from tp3d_apredator.models.apredator import read_config, weights_folder
from tp3d_apredator.tp3d.checkpoints import CONFIG_KEY
from tp3d_apredator.training.learner import Learner
from tp3d_apredator.training.optimizer import clip_gradients
from tp3d_apredator.training.recipe import named_recipe

_LOSSES = "total", "circle", "contrastive", "overlap", "matchability"


class APredatorModel(BaseModel):
    """It takes PyG batches of pairs. The optimiser and its schedule are those of the training config."""

    loss_total: torch.Tensor

    def __init__(self, option: Any, model_type: str, dataset: Any, modules: Any) -> None:
        super().__init__(option)
        config, recipe = named_recipe(option.preset)
        start = option.weights and Path(to_absolute_path(str(weights_folder(option.weights))))
        # A stored run brings its own options, and those of an older release name an older network.
        version = option.get("config_version", 2)
        config = APredatorConfig.from_dict(
            (read_config(start) if start else config).to_dict() | {"version": version}
        )
        settings: Any = OmegaConf.to_container(option.network)
        self.config = APredatorConfig.from_dict(config.to_dict() | settings)
        recipe = replace(recipe, seed=option.seed, balanced=recipe.balanced or version == 2)
        self.learner = Learner(self.config, recipe, start)
        self.loss_names = [f"loss_{name}" for name in _LOSSES]
        # A resumed run gets no scaler from torch-points3d, and yet steps through one.
        self._grad_scale = torch.amp.GradScaler(enabled=False)

    def set_input(self, batch: Pyramid, device: torch.device) -> None:
        self.input = batch

    def forward(self, *_: Any, **__: Any) -> Any:
        losses, self.output = self.learner(self.input)
        for name in _LOSSES:
            setattr(self, f"loss_{name}", losses[name])
        return self.output

    def backward(self) -> None:
        self.loss_total.backward()
        clip_gradients(self.learner)

    def get_current_losses(self) -> dict[str, float]:
        return {name: getattr(self, name).item() for name in self.loss_names}

    def properties(self) -> dict[str, Any]:
        """What the checkpoint must keep, since a preset may change in a later release."""
        return {CONFIG_KEY: self.config.to_dict()}
