"""Pairs of sonar submaps as a torch-points3d dataset."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from torch_geometric.data import Batch
from torch_points3d.datasets.base_dataset import BaseDataset

from tp3d_apredator.data.seabeds import load_seabeds
from tp3d_apredator.tp3d.tracker import RegistrationTracker
from tp3d_apredator.training.recipe import Recipe, training_seabeds
from tp3d_apredator.training.samples import Samples, worker_context

_ENDLESS = range(2**62)


class _NextEpoch:
    """New pairs for every epoch, which go on from where the model stands after a resume."""

    def __init__(self, model: Any, pairs: int, batch_size: int) -> None:
        self.model, self.pairs, self.batch_size = model, pairs, batch_size

    def __len__(self) -> int:
        return self.pairs

    def __iter__(self) -> Iterator[int]:
        first = self.model.num_batches * self.batch_size
        return iter(range(first, first + self.pairs))


class MBESDataset(BaseDataset):
    """Simulated surveys, or a folder of terrain, of survey lines or of Dotson-east."""

    feature_dimension, num_classes = 0, None

    def __init__(self, option: Any) -> None:
        super().__init__(option)
        recipe = Recipe(procedural_terrains=option.procedural_terrains)
        self.seabeds = training_seabeds(
            load_seabeds(Path(option.dataroot)) if option.reads_dataroot else [], recipe
        )

    def create_dataloaders(self, model: Any, batch_size: int, *others: Any, **named: Any) -> None:
        """Pairs are prepared for one network, which is first known here."""
        option, (training, held_out) = self.dataset_opt, self.seabeds
        self.used_properties.update(model.properties())
        self.train_dataset = Samples(training, model.config, option.seed, _ENDLESS)
        self.train_sampler = _NextEpoch(model, option.pairs_per_epoch, batch_size)
        indices = range(option.validation_pairs)
        self.val_dataset = Samples(held_out, model.config, option.seed + 1, indices, by_protocol=True)
        self.val_dataset.has_labels = True  # type: ignore[attr-defined]  # Or validation is skipped.
        super().create_dataloaders(model, batch_size, *others, **named)
        for loader in (self.train_dataloader, self.val_dataloader):
            if loader.num_workers:
                loader.multiprocessing_context = worker_context()

    @staticmethod
    def _get_collate_function(*_: Any) -> Callable[..., Batch]:
        return Batch.from_data_list

    def get_tracker(self, wandb_log: bool, tensorboard_log: bool) -> RegistrationTracker:
        return RegistrationTracker("train", wandb_log, tensorboard_log)

    def __repr__(self) -> str:
        return (
            f"MBESDataset({len(self.seabeds[0])} seabeds for training, {len(self.seabeds[1])} for validation)"
        )
