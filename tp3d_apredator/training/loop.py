"""The training run: resumable, limited in time, and validated on held-out terrain."""

import logging
import time
import warnings
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import lightning
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from rich.console import Console
from torch import Tensor
from torch.utils.data import DataLoader

from tp3d_apredator.config import APredatorConfig
from tp3d_apredator.data.terrain import HARD_SEABEDS, Terrain, procedural_terrain
from tp3d_apredator.errors import InputError
from tp3d_apredator.io.files import whole_file
from tp3d_apredator.models.apredator import WEIGHTS_FILE, APredator
from tp3d_apredator.training.losses import Truth, pair_losses
from tp3d_apredator.training.optimizer import make_optimizers
from tp3d_apredator.training.recipe import Recipe, split_terrains
from tp3d_apredator.training.samples import Sample, Samples, radii_for

CHECKPOINT_FILE, CHECKPOINT_VERSION = "checkpoint.pt", 1
PROGRESS_STEPS = 200
MATCHABILITY_START = 0.3  # Until this share of matches is right, matchability has nothing to learn.


class Trainee(lightning.LightningModule):
    """A-Predator with its losses and optimisers. A step is one pair."""

    def __init__(self, config: APredatorConfig, recipe: Recipe) -> None:
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(recipe.seed)
            self.model = APredator(config)
        self.recipe = recipe
        self.updaters = make_optimizers(self.model, recipe.learning_rate)
        self.automatic_optimization = False
        self.steps_done = 0
        self.recent_matched = 0.0

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        return self.updaters

    def transfer_batch_to_device(self, batch: Sample, device: torch.device, dataloader_idx: int) -> Sample:
        source, target = (Truth(*(part.to(device) for part in truth)) for truth in batch.truths)
        return Sample(batch.pyramid, (source, target), batch.steering)

    def losses(self, sample: Sample) -> dict[str, Tensor]:
        source, target = self.model.describe(sample.pyramid)
        source = self.model.steer(source, sample.steering)
        return pair_losses((source, target), sample.truths, radii_for(self.model.config))

    def training_step(self, sample: Sample) -> None:
        losses = self.losses(sample)
        self.recent_matched += 0.01 * (float(losses["matched"]) - self.recent_matched)
        total = losses["circle"] + losses["overlap"] + self.recipe.contrastive_weight * losses["contrastive"]
        self.manual_backward(total + losses["matchability"] * (self.recent_matched > MATCHABILITY_START))
        torch.nn.utils.clip_grad_norm_(self.parameters(), 10.0, error_if_nonfinite=True, foreach=True)
        for updater in self.updaters:
            updater.param_groups[0]["lr"] = self.recipe.learning_rate_at(self.steps_done)
            updater.step()
            updater.zero_grad()
        self.steps_done += 1


class Keeper(lightning.Callback):
    """Now and then: validate, show progress, and save the weights and the checkpoint."""

    def __init__(self, out: Path, validation: list[Sample], identity: dict[str, Any]) -> None:
        self.out, self.validation, self.identity = out, validation, identity
        self.console = Console(stderr=True, highlight=False, soft_wrap=True)
        self.scores: dict[str, float] = {}
        self.optimizer_states: list[dict[str, Any]] = []
        self.saved_at = time.monotonic()

    def on_train_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if time.monotonic() - self.saved_at > pl_module.recipe.save_seconds:
            self.save(pl_module)
        elif pl_module.steps_done % PROGRESS_STEPS == 0:
            steps = f"step {pl_module.steps_done} of {pl_module.recipe.steps}"
            self.console.print(f"{steps}; training: matched {pl_module.recent_matched:.3f}")

    def save(self, trainee: Trainee) -> None:
        with torch.no_grad():
            rows = [
                trainee.losses(trainee.transfer_batch_to_device(s, trainee.device, 0))
                for s in self.validation
            ]
        self.scores = {name: sum(float(row[name]) for row in rows) / len(rows) for name in rows[0]}
        checkpoint = {
            **self.identity,
            "config": trainee.model.config.to_dict(),
            "model": trainee.model.state_dict(),
            "optimizers": [updater.state_dict() for updater in trainee.updaters],
            "steps_done": trainee.steps_done,
            "recent_matched": trainee.recent_matched,
        }
        with whole_file(self.out / CHECKPOINT_FILE) as path:
            torch.save(checkpoint, path)
        trainee.model.save_pretrained(self.out)
        figures = ", ".join(f"{name} {score:.3f}" for name, score in self.scores.items())
        self.console.print(f"step {trainee.steps_done} of {trainee.recipe.steps}; validation: {figures}")
        self.saved_at = time.monotonic()

    def resume(self, trainee: Trainee, checkpoint: dict[str, Any]) -> None:
        if odd := [key for key, value in self.identity.items() if checkpoint.get(key) != value]:
            raise InputError(f"{self.out} was trained with another {' and '.join(odd)}; choose another --out")
        trainee.model.load_state_dict(checkpoint["model"])
        self.optimizer_states = checkpoint["optimizers"]
        trainee.steps_done, trainee.recent_matched = checkpoint["steps_done"], checkpoint["recent_matched"]
        self.on_train_start(None, trainee)

    def on_train_start(self, trainer: lightning.Trainer | None, trainee: Any) -> None:
        # Loading again once the model is on its device moves the optimisers' state there too.
        for updater, state in zip(trainee.updaters, self.optimizer_states, strict=False):
            updater.load_state_dict(state)


def train(
    terrains: list[Terrain],
    out: Path,
    config: APredatorConfig,
    recipe: Recipe,
    minutes: float | None = None,
    workers: int = 0,
) -> dict[str, float]:
    """Train into ``out``, resuming what is there. Returns the step reached and the validation scores."""
    if checkpoint := _read_checkpoint(out):  # A run begun without steering goes on without it.
        config = replace(config, harmonics=checkpoint["config"].harmonics)
    training, held_out = split_terrains(terrains)
    training += [procedural_terrain(seed) for seed in range(recipe.procedural_terrains)]
    held_out = held_out or [procedural_terrain(recipe.procedural_terrains)]
    validation = Samples(held_out, config, recipe.seed + 1, range(recipe.validation_pairs))
    identity = {
        "version": CHECKPOINT_VERSION,
        "config": config,
        "seed": recipe.seed,
        "terrain": [terrain.name for terrain in training],
    }
    trainee = Trainee(config, recipe)
    keeper = Keeper(out, [validation[i] for i in range(len(validation))], identity)
    if checkpoint:
        keeper.resume(trainee, checkpoint)
    keeper.save(trainee)
    training += [
        make(seed) for make in HARD_SEABEDS.values() for seed in range(recipe.procedural_terrains // 2)
    ]
    samples = Samples(training, config, recipe.seed, range(trainee.steps_done, recipe.steps))
    if len(samples):
        logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")
            trainer = lightning.Trainer(
                devices=1,
                max_epochs=1,
                max_time=None if minutes is None else timedelta(minutes=minutes),
                callbacks=[keeper],
                plugins=[LightningEnvironment()],
                logger=False,
                enable_checkpointing=False,
                enable_progress_bar=False,
                enable_model_summary=False,
            )
            trainer.fit(trainee, DataLoader(samples, batch_size=None, num_workers=workers, collate_fn=_as_is))
        keeper.save(trainee)
    return {"step": trainee.steps_done, **keeper.scores}


def _read_checkpoint(out: Path) -> dict[str, Any] | None:
    path = out / CHECKPOINT_FILE
    if not path.exists():
        if (out / WEIGHTS_FILE).exists():
            raise InputError(f"{out} holds weights but no checkpoint; choose another --out")
        return None
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        return checkpoint | {"config": APredatorConfig.from_dict(checkpoint["config"])}
    except (RuntimeError, EOFError, UnpicklingError, KeyError) as error:
        raise InputError(f"{path} is damaged; choose another --out") from error


def _as_is(sample: Any) -> Any:
    return sample
