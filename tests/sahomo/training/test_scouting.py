import cv2
import torch
from safetensors.torch import load_file

from kornia_sahomo.io.weights import SCOUT
from kornia_sahomo.models.scout import PATCH, STRIDE, Scout
from kornia_sahomo.training.scouting import train_scout
from tests.sahomo.scenes import as_batch, photo


@torch.no_grad()
def test_a_patch_is_described_alike_alone_in_a_window_and_inverted():
    scout, grey = Scout().eval(), as_batch(photo("astronaut")[:120, 200:300])[:, 1:2]
    scout.load_state_dict(load_file(SCOUT))
    patch, among = grey[..., 2 * STRIDE :, 4 * STRIDE :][..., :PATCH, :PATCH], scout(grey)
    for described in (scout(patch)[0, 0, 0], scout(1 - patch)[0, 0, 0], scout(grey, 2 * STRIDE)[0, 1, 2]):
        torch.testing.assert_close(described, among[0, 2, 4], atol=1e-4, rtol=0)
    assert among[0, 2, 4] @ among[0, 8, 0] < 0.5


def test_training_helps_on_held_out_photos(tmp_path, monkeypatch):
    monkeypatch.setattr("kornia_sahomo.training.scouting._CROPS", 8)
    for name in ("astronaut", "coffee", "motorcycle"):
        cv2.imwrite(str(tmp_path / f"{name}.jpg"), photo(name))
    before, after = (train_scout(tmp_path, tmp_path / "scout.safetensors", steps) for steps in (1, 60))
    assert after > before + 0.05
    Scout().load_state_dict(load_file(tmp_path / "scout.safetensors"))
