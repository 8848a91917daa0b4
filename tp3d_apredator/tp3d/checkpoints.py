"""From a torch-points3d checkpoint to weights that ``register`` loads. It needs no torch-points3d."""

from pathlib import Path
from pickle import UnpicklingError

import torch

from tp3d_apredator.config import APredatorConfig
from tp3d_apredator.errors import InputError
from tp3d_apredator.models.apredator import APredator

CONFIG_KEY = "apredator"  # Among the checkpoint's dataset properties.
_PREFIX = "learner.model."


def model_in(checkpoint: Path, which: str = "latest") -> APredator:
    """The ``latest`` weights, or the best on validation by a metric, such as ``best_recall``."""
    try:
        stored = torch.load(checkpoint, map_location="cpu", weights_only=True)
        config, states = stored["dataset_properties"][CONFIG_KEY], stored["models"]
    except (RuntimeError, EOFError, UnpicklingError, LookupError, TypeError) as error:
        raise InputError(f"{checkpoint} is not a torch-points3d checkpoint of A-Predator") from error
    if which not in states:
        raise InputError(f"{checkpoint} holds no weights named {which}; choose from {', '.join(states)}")
    model = APredator(APredatorConfig.from_dict(config))
    model.load_state_dict(
        {
            name.removeprefix(_PREFIX): value
            for name, value in states[which].items()
            if name.startswith(_PREFIX)
        }
    )
    return model.eval()
