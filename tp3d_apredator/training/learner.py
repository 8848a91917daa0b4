"""The network with its losses, as both ``apredator train`` and torch-points3d train it."""

from pathlib import Path

import torch
from torch import Tensor, nn

from tp3d_apredator.config import APredatorConfig
from tp3d_apredator.errors import InputError
from tp3d_apredator.geometry.pyramid import Pyramid
from tp3d_apredator.models.apredator import APredator, Described
from tp3d_apredator.training.losses import Truth, pair_losses
from tp3d_apredator.training.recipe import Recipe
from tp3d_apredator.training.samples import radii_for

MATCHABILITY_START = 0.3  # Until this share of matches is right, matchability has nothing to learn.


class Learner(nn.Module):
    recent_matched: Tensor

    def __init__(self, config: APredatorConfig, recipe: Recipe, start: Path | None = None) -> None:
        """Begins with seeded random weights, but for those that the model in the folder ``start`` has."""
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(recipe.seed)
            self.model, self.recipe = APredator(config), recipe
        if start:
            try:
                self.model.load_state_dict(APredator.from_pretrained(start).state_dict(), strict=False)
            except RuntimeError as error:
                raise InputError(f"the weights in {start} were made for another config") from error
        self.register_buffer("recent_matched", torch.zeros(()))

    def forward(self, batch: Pyramid) -> tuple[dict[str, Tensor], list[Described]]:
        """The batch's mean losses, share ``matched`` and weighted ``total``, and each pair's descriptions."""
        rows, described, radii = [], [], radii_for(self.model.config)
        for (source, target), labels in zip(self.model.describe_batch(batch), batch.labels, strict=True):
            described.append(
                (self.model.steer(source, labels.steering) if labels.steering else source, target)
            )
            truths = [Truth(*(part.to(target.overlap.device) for part in truth)) for truth in labels.truths]
            rows.append(pair_losses(described[-1], truths, radii, self.recipe.balanced))
        losses = {name: torch.stack([row[name] for row in rows]).mean() for name in rows[0]}
        if torch.is_grad_enabled():
            self.recent_matched += 0.01 * (losses["matched"] - self.recent_matched)
        total = losses["circle"] + losses["overlap"] + self.recipe.contrastive_weight * losses["contrastive"]
        total = total + losses["matchability"] * (self.recent_matched > MATCHABILITY_START)
        return losses | {"total": total}, described
