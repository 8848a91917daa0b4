import json
from unittest.mock import Mock

import pytest
import torch
from huggingface_hub.utils import httpx
from safetensors.torch import save_file

from kornia_sahomo import InputError, SAHomo, SAHomoConfig
from kornia_sahomo.io.weights import SHIPPED, WEIGHTS
from tests.sahomo.scenes import CONFIG_VERSION_1, small_paper_config


@pytest.mark.parametrize("config", [SAHomoConfig(), SAHomoConfig.large(), small_paper_config()])
def test_a_saved_model_loads_whole(config, tmp_path):
    model = SAHomo(config)
    model.save_pretrained(tmp_path)
    loaded = SAHomo.from_pretrained(str(tmp_path))
    assert loaded.config == config
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)


def test_the_shipped_model_is_the_default_config_and_small():
    assert SAHomo().config == SAHomoConfig()
    assert (SHIPPED / WEIGHTS).stat().st_size < 12e6


def test_a_version_1_model_loads_whole(tmp_path):
    SAHomo().save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(CONFIG_VERSION_1))
    assert SAHomo.from_pretrained(tmp_path).config == SAHomoConfig()


def test_weights_from_before_the_descriptor_open_with_the_shipped_one(tmp_path):
    old = {
        name: value.contiguous() for name, value in SAHomo().state_dict().items() if "descriptor" not in name
    }
    SAHomo().save_pretrained(tmp_path)
    save_file(old, tmp_path / WEIGHTS)
    parent = torch.nn.Sequential(SAHomo(SAHomoConfig()))
    parent.load_state_dict({f"0.{name}": value for name, value in old.items()})
    for model in (SAHomo.from_pretrained(tmp_path), parent[0]):
        torch.testing.assert_close(model.state_dict(), SAHomo().state_dict())


def test_a_dropped_download_is_bad_input(monkeypatch):
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", Mock(side_effect=httpx.RemoteProtocolError("cut"))
    )
    with pytest.raises(InputError, match="reachable"):
        SAHomo.from_pretrained("owner/model")


def test_a_hub_id_is_downloaded(monkeypatch):
    asked = []
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda name, **_: asked.append(name) or SHIPPED)
    assert SAHomo.from_pretrained("owner/model").config == SAHomoConfig()
    assert asked == ["owner/model"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "format version 99"),
        ({"colour": 1}, "colour"),
        ({"head_width": 8}, "cannot load"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(change, message, tmp_path):
    SAHomo().save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(SAHomoConfig().to_dict() | change))
    with pytest.raises(InputError, match=message):
        SAHomo.from_pretrained(tmp_path)
