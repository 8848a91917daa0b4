from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from kornia.color import rgb_to_grayscale

from kornia_sahomo import SAHomo, export_onnx
from kornia_sahomo.export import Coarse, Fine
from tests.sahomo.scenes import as_batch, photo, small_paper_config


@pytest.mark.parametrize("paper", [False, True])
def test_onnxruntime_agrees_with_torch(tmp_path, paper):
    torch.manual_seed(0)
    model = SAHomo(
        replace(small_paper_config(), refiner_scales=2, refiner_iterations=1) if paper else None
    ).eval()
    (rows, columns), wide = ((96, 96), 96) if paper else ((64, 80), 120)
    grey = rgb_to_grayscale(as_batch(photo("astronaut")))[..., 60:, 160:]
    template, valid = grey[..., 20 : 20 + rows, 30 : 30 + columns], torch.ones(1, 1, rows, columns)
    valid[..., :9] = 0
    inputs = (
        (template, grey[..., :wide, :wide]),
        (template, grey[..., 18 : 18 + rows, 27 : 27 + columns], valid),
    )
    paths = export_onnx(model, tmp_path, (rows, columns), (wide, wide))
    for path, stage, images in zip(paths, (Coarse(model), Fine(model)), inputs, strict=True):
        feed = {name: image.numpy() for name, image in zip(stage.inputs, images, strict=True)}
        found = onnxruntime.InferenceSession(path).run(stage.outputs, feed)
        with torch.no_grad():
            for actual, wanted in zip(found, stage(*images), strict=True):
                np.testing.assert_allclose(actual, wanted, atol=5e-3)
    assert paper or np.abs(found[0] - (3, 2)).mean() < 0.5
