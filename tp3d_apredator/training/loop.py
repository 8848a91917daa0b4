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
from torch.utils.data import DataLoader

from tp3d_apredator.config import APredatorConfig
from tp3d_apredator.data.seabeds import Seabed
from tp3d_apredator.errors import InputError
from tp3d_apredator.io.files import whole_file
from tp3d_apredator.models.apredator import WEIGHTS_FILE
from tp3d_apredator.training.learner import Learner
from tp3d_apredator.training.optimizer import make_optimizers
from tp3d_apredator.training.recipe import Recipe, split_terrains, training_seabeds
from tp3d_apredator.training.samples import Sample, Samples

CHECKPOINT_FILE, CHECKPOINT_VERSION = "checkpoint.pt", 1
PROGRESS_STEPS = 200


class Trainee(lightning.LightningModule):
    """A learner with its pairs and optimisers. A step is one pair in each process."""

    def __init__(self, learner: Learner, recipe: Recipe, seabeds: list[Seabed], workers: int) -> None:
        super().__init__()
        self.learner, self.recipe, self.seabeds, self.workers = learner, recipe, seabeds, workers
        self.updaters = make_optimizers(learner, recipe.learning_rate, recipe.sgd)
        self.automatic_optimization = False
        self.steps_done = 0

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        return self.updaters

    def train_dataloader(self) -> DataLoader:
        processes = self.trainer.world_size
        indices = range(
            self.steps_done * processes + self.global_rank, self.recipe.steps * processes, processes
        )
        samples = Samples(self.seabeds, self.learner.model.config, self.recipe.seed, indices)
        return DataLoader(samples, batch_size=None, num_workers=self.workers, collate_fn=_as_is)

    def transfer_batch_to_device(self, batch: Sample, device: torch.device, dataloader_idx: int) -> Sample:
        return batch  # The network moves what it needs.

    def training_step(self, sample: Sample) -> None:
        self.manual_backward(self.learner(sample)[0]["total"])
        self.learner.clip_gradients()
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

    @rank_zero_only
    def on_train_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if time.monotonic() - self.saved_at > pl_module.recipe.save_seconds:
            self.save(pl_module)
        elif pl_module.steps_done % PROGRESS_STEPS == 0:
            steps = f"step {pl_module.steps_done} of {pl_module.recipe.steps}"
            self.console.print(f"{steps}; training: matched {pl_module.learner.recent_matched:.3f}")

    @rank_zero_only
    def save(self, trainee: Trainee) -> None:
        with torch.no_grad():
            rows = [trainee.learner(sample)[0] for sample in self.validation]
        model = trainee.learner.model
        self.scores = {name: sum(float(row[name]) for row in rows) / len(rows) for name in rows[0]}
        checkpoint = {
            **self.identity,
            "config": model.config.to_dict(),
            "model": model.state_dict(),
            "optimizers": [updater.state_dict() for updater in trainee.updaters],
            "steps_done": trainee.steps_done,
            "recent_matched": float(trainee.learner.recent_matched),
        }
        with whole_file(self.out / CHECKPOINT_FILE) as path:
            torch.save(checkpoint, path)
        model.save_pretrained(self.out)
        figures = ", ".join(f"{name} {score:.3f}" for name, score in self.scores.items())
        self.console.print(f"step {trainee.steps_done} of {trainee.recipe.steps}; validation: {figures}")
        self.saved_at = time.monotonic()

    def resume(self, trainee: Trainee, checkpoint: dict[str, Any]) -> None:
        if odd := [key for key, value in self.identity.items() if checkpoint.get(key) != value]:
            raise InputError(f"{self.out} was trained with another {' and '.join(odd)}; choose another --out")
        trainee.learner.model.load_state_dict(checkpoint["model"])
        self.optimizer_states = checkpoint["optimizers"]
        trainee.steps_done = checkpoint["steps_done"]
        trainee.learner.recent_matched.fill_(checkpoint["recent_matched"])
        self.on_train_start(None, trainee)

    def on_train_start(self, trainer: lightning.Trainer | None, trainee: Any) -> None:
        # Loading again once the model is on its device moves the optimisers' state there too.
        for updater, state in zip(trainee.updaters, self.optimizer_states, strict=False):
            updater.load_state_dict(state)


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

    A new run begins with the weights in ``start``, if given. With several ``devices`` or ``nodes``,
    Lightning runs the calling script again for each.
    """
    if torch.cuda.is_available() and devices > torch.cuda.device_count():
        raise InputError(f"{devices} GPUs were asked for, and there are {torch.cuda.device_count()}")
    if checkpoint := _read_checkpoint(out):  # A run begun without steering goes on without it.
        config = replace(config, harmonics=checkpoint["config"].harmonics)
    training, held_out = training_seabeds(seabeds, recipe)
    validation = Samples(held_out, config, recipe.seed + 1, range(recipe.validation_pairs))
    identity = {
        "version": CHECKPOINT_VERSION,
        "config": config,
        "seed": recipe.seed,
        "terrain": [seabed.name for seabed in split_terrains(seabeds)[0]]
        + [f"procedural_{seed}" for seed in range(recipe.procedural_terrains)],
        "sgd": recipe.sgd,
    }
    trainee = Trainee(Learner(config, recipe, None if checkpoint else start), recipe, training, workers)
    keeper = Keeper(out, [validation[i] for i in range(len(validation))], identity)
    if checkpoint:
        keeper.resume(trainee, checkpoint)
    keeper.save(trainee)
    if trainee.steps_done < recipe.steps:
        logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")
            trainer = lightning.Trainer(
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
    return {"step": trainee.steps_done, **keeper.scores}


def _read_checkpoint(out: Path) -> dict[str, Any] | None:
    path = out / CHECKPOINT_FILE
    if not path.exists():
        if (out / WEIGHTS_FILE).exists():
            raise InputError(f"{out} holds weights but no checkpoint; choose another --out")
        return None
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        return {"sgd": False} | checkpoint | {"config": APredatorConfig.from_dict(checkpoint["config"])}
    except (RuntimeError, EOFError, UnpicklingError, KeyError) as error:
        raise InputError(f"{path} is damaged; choose another --out") from error


def _as_is(sample: Any) -> Any:
    return sample
