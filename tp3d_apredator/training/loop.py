"""The training run: resumable, limited in time, and validated on held-out terrain."""

import logging
import time
import warnings
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import lightning
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities import rank_zero_only
from rich.console import Console
from torch_geometric.loader import DataLoader

from tp3d_apredator.config import ADDED_FIELDS, APredatorConfig
from tp3d_apredator.data.seabeds import Seabed
from tp3d_apredator.errors import InputError
from tp3d_apredator.geometry.pyramid import Pyramid
from tp3d_apredator.io.files import whole_file
from tp3d_apredator.models.apredator import WEIGHTS_FILE
from tp3d_apredator.training.calibrate import PAIRS, calibrate
from tp3d_apredator.training.learner import Learner
from tp3d_apredator.training.optimizer import make_optimizers, update
from tp3d_apredator.training.recipe import Recipe, split_terrains, training_seabeds
from tp3d_apredator.training.samples import Samples, worker_context

CHECKPOINT_FILE, CHECKPOINT_VERSION = "checkpoint.pt", 2
PROGRESS_STEPS = 200


class Trainee(lightning.LightningModule):
    """A learner with its pairs and optimisers. A step is one batch in each process."""

    def __init__(self, learner: Learner, seabeds: list[Seabed], workers: int) -> None:
        super().__init__()
        self.learner, self.recipe, self.seabeds, self.workers = learner, learner.recipe, seabeds, workers
        self.updaters = make_optimizers(learner, self.recipe.learning_rate, self.recipe.sgd)
        self.automatic_optimization = False
        self.steps_done = 0

    def checkpoint(self) -> dict[str, Any]:
        return {
            "config": self.learner.model.config.to_dict(),
            "model": self.learner.model.state_dict(),
            "optimizers": [updater.state_dict() for updater in self.updaters],
            "steps_done": self.steps_done,
            "recent_matched": float(self.learner.recent_matched),
        }

    def resume(self, checkpoint: dict[str, Any]) -> None:
        self.learner.model.load_state_dict(checkpoint["model"])
        self.learner.recent_matched.fill_(checkpoint["recent_matched"])
        self.steps_done = checkpoint["steps_done"]
        for updater, state in zip(self.updaters, checkpoint["optimizers"], strict=True):
            updater.load_state_dict(state)

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        # Loading moves a resumed state to the device. Lightning would leave fused Adam's step count behind.
        for updater in self.updaters:
            updater.load_state_dict(updater.state_dict())
        return self.updaters

    def train_dataloader(self) -> DataLoader:
        processes, size = self.trainer.world_size, self.recipe.batch_size
        first, end = (steps * processes * size for steps in (self.steps_done, self.recipe.steps))
        indices = range(first + self.global_rank, end, processes)
        return DataLoader(
            Samples(self.seabeds, self.learner.model.config, self.recipe.seed, indices),
            size,
            num_workers=self.workers,
            multiprocessing_context=worker_context() if self.workers else None,
        )

    def transfer_batch_to_device(self, batch: Pyramid, device: torch.device, dataloader_idx: int) -> Pyramid:
        return batch  # The network moves what it needs.

    def training_step(self, batch: Pyramid) -> None:
        self.manual_backward(self.learner(batch)[0]["total"])
        update(self.learner, self.updaters, self.recipe.learning_rate_at(self.steps_done))
        self.steps_done += 1


class Keeper(lightning.Callback):
    """Now and then: validate, show progress, and save the weights and the checkpoint."""

    def __init__(self, out: Path, validation: list[Pyramid], identity: dict[str, Any]) -> None:
        self.out, self.validation, self.identity = out, validation, identity
        self.console = Console(stderr=True, highlight=False, soft_wrap=True)
        self.scores: dict[str, float] = {}
        self.saved_at = time.monotonic()

    @rank_zero_only
    def on_train_batch_end(self, trainer: Any, trainee: Any, *_: Any) -> None:
        if time.monotonic() - self.saved_at > trainee.recipe.save_seconds:
            self.save(trainee)
        elif trainee.steps_done % PROGRESS_STEPS == 0:
            steps = f"step {trainee.steps_done} of {trainee.recipe.steps}"
            self.console.print(f"{steps}; training: matched {trainee.learner.recent_matched:.3f}")

    @rank_zero_only
    def save(self, trainee: Trainee) -> None:
        with torch.no_grad():
            rows = [trainee.learner(batch)[0] for batch in self.validation]
        self.scores = {name: sum(float(row[name]) for row in rows) / len(rows) for name in rows[0]}
        with whole_file(self.out / CHECKPOINT_FILE) as path:
            torch.save(self.identity | trainee.checkpoint(), path)
        trainee.learner.model.save_pretrained(self.out)
        figures = ", ".join(f"{name} {score:.3f}" for name, score in self.scores.items())
        self.console.print(f"step {trainee.steps_done} of {trainee.recipe.steps}; validation: {figures}")
        self.saved_at = time.monotonic()


def train(
    seabeds: Sequence[Seabed],
    out: Path,
    config: APredatorConfig,
    recipe: Recipe,
    minutes: float | None = None,
    workers: int = 0,
    start: Path | None = None,
    devices: int = 1,
    nodes: int = 1,
) -> dict[str, float]:
    """Train into ``out``, resuming what is there. Returns the step reached and the validation scores.

    A finished run is calibrated.
    A new run begins with the weights in ``start``, if given. With several ``devices`` or ``nodes``,
    Lightning runs the calling script again for each.
    """
    if torch.cuda.is_available() and devices > torch.cuda.device_count():
        raise InputError(f"{devices} GPUs were asked for, and there are {torch.cuda.device_count()}")
    if checkpoint := _read_checkpoint(out):
        # A run begun under older defaults goes on under them, so that its command still resumes it.
        later = [name for added in ADDED_FIELDS.values() for name in added]
        unasked = (name for name in later if getattr(config, name) == getattr(APredatorConfig, name))
        config = replace(config, **{name: getattr(checkpoint["config"], name) for name in unasked})
        recipe = replace(recipe, balanced=recipe.balanced or checkpoint["balanced"])
    training, held_out = training_seabeds(seabeds, recipe)
    validation = Samples(held_out, config, recipe.seed + 1, range(recipe.validation_pairs))
    identity = {
        "version": CHECKPOINT_VERSION,
        "config": config,
        "seed": recipe.seed,
        "terrain": [seabed.name for seabed in split_terrains(seabeds)[0]]
        + [f"procedural_{seed}" for seed in range(recipe.procedural_terrains)],
        "sgd": recipe.sgd,
        "balanced": recipe.balanced,
        "batch_size": recipe.batch_size,
    }
    trainee = Trainee(Learner(config, recipe, None if checkpoint else start), training, workers)
    if checkpoint:
        if odd := [key for key, value in identity.items() if checkpoint.get(key) != value]:
            raise InputError(f"{out} was trained with another {' and '.join(odd)}; choose another --out")
        trainee.resume(checkpoint)
    keeper = Keeper(out, list(DataLoader(validation)), identity)
    keeper.save(trainee)
    if trainee.steps_done < recipe.steps:
        logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")
            trainer = lightning.Trainer(
                # Apple's one GPU cannot be shared between processes.
                accelerator="auto" if torch.cuda.is_available() or devices * nodes == 1 else "cpu",
                devices=devices,
                num_nodes=nodes,
                use_distributed_sampler=False,
                max_epochs=1,
                max_time=None if minutes is None else timedelta(minutes=minutes),
                callbacks=[keeper],
                plugins=[LightningEnvironment()],
                logger=False,
                enable_checkpointing=False,
                enable_progress_bar=False,
                enable_model_summary=False,
            )
            trainer.fit(trainee)
        keeper.save(trainee)
    pairs = min(round(recipe.calibration_share * recipe.steps), PAIRS)
    if trainee.steps_done >= recipe.steps and pairs:
        rank_zero_only(calibrate)(out, seabeds, pairs, workers)
    return {"step": trainee.steps_done, **keeper.scores}


def _read_checkpoint(out: Path) -> dict[str, Any] | None:
    path = out / CHECKPOINT_FILE
    if not path.exists():
        if (out / WEIGHTS_FILE).exists():
            raise InputError(f"{out} holds weights but no checkpoint; choose another --out")
        return None
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        if checkpoint["version"] == 1:
            checkpoint = {"sgd": False} | checkpoint | {"version": 2, "balanced": True, "batch_size": 1}
        return checkpoint | {"config": APredatorConfig.from_dict(checkpoint["config"])}
    except (RuntimeError, EOFError, UnpicklingError, KeyError) as error:
        raise InputError(f"{path} is damaged; choose another --out") from error
