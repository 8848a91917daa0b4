"""A model on disk: a folder with `config.json` and `model.safetensors`, as on the Hugging Face Hub."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING

from safetensors import SafetensorError
from safetensors.torch import load_file, save

from kornia_sahomo.config import SAHomoConfig
from kornia_sahomo.errors import InputError
from kornia_sahomo.io.files import whole_file

if TYPE_CHECKING:
    from torch import nn

    from kornia_sahomo.models.network import Network

SHIPPED = Path(__file__).parents[1] / "weights"
SCOUT = SHIPPED / "scout.safetensors"
CONFIG, WEIGHTS = "config.json", "model.safetensors"


def save_weights(module: nn.Module, path: Path) -> None:
    with whole_file(path) as draft:
        draft.write_bytes(save({name: value.contiguous() for name, value in module.state_dict().items()}))


def save_network(network: Network, folder: Path) -> None:
    with whole_file(folder / CONFIG) as config:
        config.write_text(json.dumps(network.config.to_dict(), indent=2) + "\n")
        save_weights(network, folder / WEIGHTS)


def read_config(folder: Path) -> SAHomoConfig:
    try:
        return SAHomoConfig.from_dict(json.loads((folder / CONFIG).read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"cannot read {folder / CONFIG}: {error}") from error


def load_weights(network: Network, folder: Path) -> None:
    """Load strictly: a missing, extra or misshapen tensor is an error."""
    try:
        network.load_state_dict(load_file(folder / WEIGHTS))
    except (OSError, SafetensorError, RuntimeError) as error:
        raise InputError(f"cannot load {folder / WEIGHTS}: {' '.join(str(error).split())[:200]}") from error


def find_model(folder_or_hub_id: str | os.PathLike[str]) -> Path:
    """A local folder as it is, or an `owner/name` repository of the Hugging Face Hub, downloaded."""
    if Path(folder_or_hub_id).is_dir():
        return Path(folder_or_hub_id)
    if not isinstance(folder_or_hub_id, str):
        raise InputError(f"{folder_or_hub_id} is not a folder")
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(folder_or_hub_id, allow_patterns=[CONFIG, WEIGHTS]))
    except (OSError, ValueError) as error:
        raise InputError(
            f"{folder_or_hub_id} is neither a folder nor a reachable Hugging Face model"
        ) from error
