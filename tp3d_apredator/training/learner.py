"""The network with its losses, as both ``apredator train`` and torch-points3d train it."""

from pathlib import Path

import torch
from torch import Tensor, nn

from tp3d_apredator.config import APredatorConfig
from tp3d_apredator.models.apredator import APredator, Description
from tp3d_apredator.training.losses import Truth, pair_losses
from tp3d_apredator.training.recipe import Recipe
from tp3d_apredator.training.samples import Sample, radii_for

MATCHABILITY_START = 0.3  # Until this share of matches is right, matchability has nothing to learn.


class Learner(nn.Module):
    recent_matched: Tensor

    def __init__(self, config: APredatorConfig, recipe: Recipe, start: Path | None = None) -> None:
        """Begins with the weights in the folder ``start``, or else with seeded random ones."""
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(recipe.seed)
            self.model = APredator(config)
        if start:
            self.model.load_weights(start)
        self.contrastive_weight = recipe.contrastive_weight
        self.register_buffer("recent_matched", torch.zeros((), dtype=torch.float64))

    def forward(self, sample: Sample) -> tuple[dict[str, Tensor], tuple[Description, Description]]:
        """Each loss, the share ``matched``, the weighted ``total``, and the two clouds' descriptions."""
        source, target = self.model.describe(sample.pyramid)
        descriptions = self.model.steer(source, sample.steering), target
        first, second = (Truth(*(part.to(target.points.device) for part in truth)) for truth in sample.truths)
        losses = pair_losses(descriptions, (first, second), radii_for(self.model.config))
        if torch.is_grad_enabled():
            self.recent_matched += 0.01 * (losses["matched"] - self.recent_matched)
        total = losses["circle"] + losses["overlap"] + self.contrastive_weight * losses["contrastive"]
        total = total + losses["matchability"] * (self.recent_matched > MATCHABILITY_START)
        return losses | {"total": total}, descriptions

    def clip_gradients(self) -> None:
        nn.utils.clip_grad_norm_(self.parameters(), 10.0, error_if_nonfinite=True, foreach=True)
