"""A model on disk: a folder with `config.json` and `model.safetensors`, as on the Hugging Face Hub."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING

from safetensors import SafetensorError
from safetensors.torch import load_file, save

from kornia_sahomo.calibration import Calibration
from kornia_sahomo.config import SAHomoConfig
from kornia_sahomo.errors import InputError
from kornia_sahomo.io.files import whole_file

if TYPE_CHECKING:
    from torch import Tensor

    from kornia_sahomo.models.network import Network

SHIPPED = Path(__file__).parents[1] / "weights"
CONFIG, WEIGHTS, CALIBRATION = "config.json", "model.safetensors", "calibration.json"


def encode_json(record: SAHomoConfig | Calibration) -> bytes:
    return json.dumps(record.to_dict(), indent=2).encode() + b"\n"


def save_network(network: Network, folder: Path) -> None:
    with whole_file(folder / CONFIG) as config, whole_file(folder / WEIGHTS) as weights:
        config.write_bytes(encode_json(network.config))
        weights.write_bytes(save({name: value.contiguous() for name, value in network.state_dict().items()}))


def add_descriptor(network: Network, state: dict[str, Tensor], prefix: str = "", *_: object) -> None:
    """Give the shipped descriptor to a `state_dict` that was stored before networks had their own."""
    if network.descriptor and not any(name.startswith(f"{prefix}descriptor.") for name in state):
        shipped = load_file(SHIPPED / WEIGHTS)
        state |= {prefix + name: value for name, value in shipped.items() if name.startswith("descriptor.")}


def read_config(folder: Path) -> SAHomoConfig:
    try:
        return SAHomoConfig.from_dict(json.loads((folder / CONFIG).read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"cannot read {folder / CONFIG}: {error}") from error


def save_calibration(calibration: Calibration, folder: Path) -> None:
    with whole_file(folder / CALIBRATION) as draft:
        draft.write_bytes(encode_json(calibration))


def read_calibration(folder: Path) -> Calibration:
    """The shipped one, for weights that were saved without."""
    path = (folder if (folder / CALIBRATION).exists() else SHIPPED) / CALIBRATION
    try:
        return Calibration.from_dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise InputError(f"cannot read {path}: {error}") from error


def load_weights(network: Network, folder: Path) -> None:
    """Load strictly: a missing, extra or misshapen tensor is an error."""
    try:
        state = load_file(folder / WEIGHTS)
        add_descriptor(network, state)
        network.load_state_dict(state)
    except (OSError, SafetensorError, RuntimeError) as error:
        raise InputError(f"cannot load {folder / WEIGHTS}: {' '.join(str(error).split())[:200]}") from error


def find_model(folder_or_hub_id: str | os.PathLike[str]) -> Path:
    """A local folder as it is, or an `owner/name` repository of the Hugging Face Hub, downloaded."""
    if Path(folder_or_hub_id).is_dir():
        return Path(folder_or_hub_id)
    if not isinstance(folder_or_hub_id, str):
        raise InputError(f"{folder_or_hub_id} is not a folder")
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import HTTPError

    try:
        return Path(snapshot_download(folder_or_hub_id, allow_patterns=[CONFIG, WEIGHTS, CALIBRATION]))
    except (OSError, ValueError, HTTPError) as error:
        raise InputError(
            f"{folder_or_hub_id} is neither a folder nor a reachable Hugging Face model"
        ) from error
