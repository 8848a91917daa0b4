"""The Lightning loop: resumable, bounded in time, and exporting its best weights."""

import json
import logging
import os
import pickle
import sys
import time
import warnings
from contextlib import nullcontext
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import cv2
import lightning
import torch
from lightning.pytorch.utilities import rank_zero_only
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from kornia_sahomo.data.sources import find_sources, split_sources
from kornia_sahomo.errors import InputError
from kornia_sahomo.io.files import whole_file
from kornia_sahomo.io.weights import CALIBRATION, CONFIG, WEIGHTS, add_descriptor, load_weights, save_network
from kornia_sahomo.models.fitting import homography_from_offsets, image_corners, project, resample
from kornia_sahomo.models.network import Network, Stages
from kornia_sahomo.models.precision import fastest_precision, inference
from kornia_sahomo.training.batches import Batch, batches_for
from kornia_sahomo.training.calibrate import PAIRS, calibrate
from kornia_sahomo.training.losses import descriptor_loss, sahomo_losses
from kornia_sahomo.training.optimizer import MuonAdamW
from kornia_sahomo.training.recipe import Recipe

CHECKPOINT_VERSION = 3
_CHECKPOINT = "last.ckpt"
_CHECKPOINT_SECONDS = 60.0
_VALIDATION_STEPS = 1000
_VALIDATION_BATCHES = 18
_PER_CALIBRATION = 48  # pairs trained on, so that calibrating takes less time than training
_CONTRASTED = 48  # pairs whose patches are told apart; the loss's memory grows as the square


def stored_recipe(folder: Path) -> Recipe | None:
    """The settings of the run in `folder`, if there is one."""
    checkpoint = folder / _CHECKPOINT
    if not checkpoint.exists():
        return None
    try:
        stored = torch.load(checkpoint, map_location="cpu", weights_only=True)["sahomo"]
    except (pickle.UnpicklingError, EOFError, KeyError, RuntimeError) as error:
        raise InputError(f"{checkpoint} is damaged or is not an SA-Homo checkpoint") from error
    if stored["version"] not in range(1, CHECKPOINT_VERSION + 1):
        raise InputError(f"{checkpoint} has format version {stored['version']}; this release reads 1-3")
    values = json.loads(stored["recipe"])
    if stored["version"] == 1:  # it held neither the run's length nor its config's version
        values["config"]["format_version"] = 1
        values["steps"] = 120_000 if values["config"]["image_size"] else 18_000
    return Recipe.from_dict(values)


def _smaller(recipe: Recipe) -> Recipe:
    """The recipe for validation, which needs no large batches."""
    size = min(recipe.batch_size, 64)
    return replace(recipe, batch_size=size, simulated_starts=min(recipe.simulated_starts, size))


def _use_one_thread(worker: int) -> None:
    cv2.setNumThreads(0)


def settle(network: Network, template: Tensor, search: Tensor, starts: Tensor) -> Tensor:
    """Move wrong starts to where IHERM agrees best. At inference it must reject those, not random ones."""
    warped = resample(search, starts, template.shape[-2:])
    with inference(network):
        offsets = network.refine(template, *warped)[-1].offsets
    sane = offsets.abs().amax(dim=(1, 2), keepdim=True) < template.shape[-1] / 5
    return starts @ homography_from_offsets(image_corners(template), torch.where(sane, offsets, 0.0))


class Training(lightning.LightningModule):
    def __init__(self, recipe: Recipe, batches: Dataset[Batch]) -> None:
        super().__init__()
        self.recipe, self.batches = recipe, batches
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(recipe.seed)
            self.network = Network(recipe.config)
        self.best_score, self.first_step = -1.0, 0
        self.recent: list[dict[str, Tensor]] = []  # losses since the last report

    def forward(self, batch: Batch) -> tuple[Stages, dict[str, Tensor]]:
        """The networks' outputs, and the losses."""
        (template, search, displacement), truth = batch.images(), batch.search_from_template
        starts, wrong, retrieved = batch.starts, self.recipe.wrong_starts, self.recipe.retrieved
        if wrong:
            settled = settle(self.network, template[:wrong], search[:wrong], starts[:wrong])
            starts = torch.cat([settled, starts[wrong:]])
        with fastest_precision(self.network):
            stages = self.network.stages(template, search, starts if len(starts) else None)
        losses = sahomo_losses(stages, truth, displacement)
        if descriptor := self.network.descriptor:
            with fastest_precision(descriptor):
                described = descriptor(template[:retrieved]), descriptor(search[:retrieved])
            relief = (
                torch.zeros_like(template).expand(-1, 2, -1, -1) if displacement is None else displacement
            )
            groups = (x[:retrieved].split(_CONTRASTED) for x in (*described, truth, relief))
            losses["descriptor"] = torch.stack(
                [descriptor_loss(*x) for x in zip(*groups, strict=True)]
            ).mean()
        return stages, losses

    def training_step(self, batch: Batch) -> Tensor:
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = self.recipe.learning_rate * self.recipe.rate_factor(self.global_step)
        _, losses = self(batch)
        self.recent.append({name: loss.detach() for name, loss in losses.items()})
        return torch.stack(list(losses.values())).sum()

    def train_dataloader(self) -> DataLoader[Batch]:
        # One endless epoch: a new one would start again from `first_step`.
        processes = self.trainer.world_size
        steps = range(self.first_step * processes + self.global_rank, sys.maxsize, processes)
        on_gpu = self.device.type == "cuda"
        workers = (
            min(12, (os.process_cpu_count() or 1) // self.trainer.num_devices)
            if on_gpu and sys.platform == "linux"
            else 0
        )
        return DataLoader(
            self.batches,
            batch_size=None,
            sampler=steps,
            num_workers=workers,
            pin_memory=on_gpu,
            worker_init_fn=_use_one_thread,
            # Forkserver would run an unguarded script again, and copy every image for each worker.
            multiprocessing_context="fork" if workers else None,
        )

    def configure_optimizers(self) -> torch.optim.Optimizer:
        if self.recipe.muon:
            return MuonAdamW(self.network, self.recipe.learning_rate)
        return torch.optim.AdamW(self.network.parameters(), self.recipe.learning_rate)

    @torch.no_grad()
    def validate(self, batches: list[Batch]) -> dict[str, float]:
        """Shares of SDBM's keypoints within a cell and of IHERM's corners within a pixel.

        `retrieved` is the typical chance that the descriptor gives a patch's partner.
        """
        self.eval()
        matched, refined, retrieved = [], [], []
        for stored in batches:
            batch = self.transfer_batch_to_device(stored, self.device, 0)
            (stages, losses), truth = self(batch), batch.search_from_template
            retrieved += [(-losses["descriptor"] / 2).exp()[None]] if "descriptor" in losses else []
            heatmaps = stages.coarse.heatmaps
            targets = project(truth, heatmaps.keypoints)
            inside = ((targets >= 0) & (targets < batch.search.rgb.shape[1])).all(dim=-1)
            matched.append(((heatmaps.matches()[0] - targets).norm(dim=-1) < heatmaps.stride)[inside])
            gap = project(stages.homography(), stages.corners) - project(
                truth[: len(stages.initial)], stages.corners
            )
            refined.append(gap.norm(dim=-1).flatten() < 1)
        self.train()
        shares = {"matched": matched, "refined": refined, "retrieved": retrieved}
        return {name: torch.cat(values).float().mean().item() for name, values in shares.items() if values}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["sahomo"] = {
            "version": CHECKPOINT_VERSION,
            "recipe": json.dumps(self.recipe.to_dict()),
            "best": self.best_score,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.best_score, self.first_step = checkpoint["sahomo"]["best"], checkpoint["global_step"]
        if checkpoint["sahomo"]["version"] < 3:  # the descriptor's parameters come last, with no moments yet
            add_descriptor(self.network, checkpoint["state_dict"], "network.")
            checkpoint["optimizer_states"][0]["param_groups"][0]["params"] = [
                *range(len([*self.parameters()]))
            ]


class BestCheckpoint(lightning.Callback):
    """Shows progress, saves the checkpoint, validates and exports."""

    def __init__(
        self, training: Training, validation: Dataset[Batch], folder: Path, progress: Progress
    ) -> None:
        self.training, self.folder, self.progress = training, folder, progress
        self.validation = [validation[index] for index in range(_VALIDATION_BATCHES)]
        self.task = progress.add_task("training", total=training.recipe.steps)
        self.saved_at = time.monotonic()

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any) -> None:  # type: ignore[override]
        self.progress.update(self.task, completed=trainer.global_step)
        if trainer.global_step % _VALIDATION_STEPS == 0 and trainer.global_step < trainer.max_steps:
            self._validate(trainer)
        # Processes save together, so the first one decides.
        if trainer.strategy.broadcast(time.monotonic() - self.saved_at > _CHECKPOINT_SECONDS):
            self._save(trainer)

    def on_train_end(self, trainer: lightning.Trainer, module: Any) -> None:
        self._validate(trainer)
        self._save(trainer)

    def _validate(self, trainer: lightning.Trainer) -> None:
        scores = trainer.strategy.broadcast(self.training.validate(self.validation))
        shares = ", ".join(f"{name} {share:.1%}" for name, share in scores.items())
        self.progress.console.print(f"step {trainer.global_step}: validation {shares}")
        if sum(scores.values()) > self.training.best_score:
            self.training.best_score = sum(scores.values())
            # The checkpoint first: weights without one are taken for somebody else's, and left alone.
            self._save(trainer)
            rank_zero_only(save_network)(self.training.network, self.folder)

    def _save(self, trainer: lightning.Trainer) -> None:
        with (whole_file if trainer.is_global_zero else nullcontext)(self.folder / _CHECKPOINT) as path:
            trainer.save_checkpoint(path)
        if recent := self.training.recent:
            means = ", ".join(
                f"{name} {torch.stack([step[name] for step in recent]).mean():.3g}" for name in recent[0]
            )
            self.progress.console.print(f"step {trainer.global_step}: {means}", soft_wrap=True)
        self.saved_at, self.training.recent = time.monotonic(), []


def train(
    data: Path,
    folder: Path,
    recipe: Recipe,
    minutes: float | None = None,
    start: Path | None = None,
    devices: int = 1,
    nodes: int = 1,
) -> int:
    """Train on the images below `data`, resuming from `folder`, and return the step reached.

    A new run begins with the weights in the folder `start`, or else with random ones. With several
    `devices` or `nodes`, Lightning runs the calling script again for each, and each takes a whole batch.
    A run that reaches its last step ends by calibrating its weights.
    """
    if torch.cuda.is_available() and devices > torch.cuda.device_count():
        raise InputError(f"{devices} GPUs were asked for, and there are {torch.cuda.device_count()}")
    training_sources, validation_sources = split_sources(find_sources(data, "train"))
    checkpoint, stored = folder / _CHECKPOINT, stored_recipe(folder)
    if stored and replace(stored, steps=recipe.steps) != recipe:
        raise InputError(f"{checkpoint} is of a run with other settings; repeat them or choose a new folder")
    if not stored and ((folder / WEIGHTS).exists() or (folder / CONFIG).exists()):
        raise InputError(f"{folder} already holds a model, and no run to resume; choose a new folder")
    training = Training(recipe, batches_for(training_sources, recipe))
    if start and not stored:
        load_weights(training.network, start)
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    console = rank_zero_only(Console, default=Console(quiet=True))(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with (
        Progress(*columns, console=console) as progress,
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", module="lightning")
        best = BestCheckpoint(training, batches_for(validation_sources, _smaller(recipe)), folder, progress)
        budget = [] if minutes is None else [_Budget(timedelta(minutes=minutes))]
        trainer = lightning.Trainer(
            accelerator="cuda" if torch.cuda.is_available() else "cpu",
            devices=devices,
            num_nodes=nodes,
            use_distributed_sampler=False,
            max_steps=recipe.steps,
            callbacks=[best, *budget],
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(training, ckpt_path=checkpoint if stored else None, weights_only=True)
    trained = trainer.global_step > training.first_step or not (folder / CALIBRATION).exists()
    if trainer.is_global_zero and trainer.global_step >= recipe.steps and trained:
        calibrate(
            folder, validation_sources, min(PAIRS, recipe.steps * recipe.batch_size // _PER_CALIBRATION)
        )
    return trainer.global_step


class _Budget(lightning.pytorch.callbacks.Timer):
    """Lightning's timer counts earlier runs too; this budget is for the present one."""

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        pass
