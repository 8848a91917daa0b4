"""The same answers on a GPU."""

from dataclasses import replace

import cv2
import pytest
import torch

from kornia_sahomo import SAHomo, estimate_homography
from kornia_sahomo.training.loop import train
from kornia_sahomo.training.recipe import Recipe
from tests.sahomo.scenes import as_batch, close_up, error_of, photo

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("degrees", [0, 140])
def test_a_close_up_is_placed(dtype, degrees):
    pair = close_up("astronaut", 3, degrees)
    result = estimate_homography(pair.template, pair.search, model=SAHomo().to("cuda", dtype))
    assert error_of(result.homography, pair) < 0.2


def test_a_batch_stays_on_its_device_and_survives_a_refused_pair():
    pair = close_up("astronaut")
    templates = as_batch(pair.template, close_up("coffee").template).cuda()
    out = SAHomo().cuda()({"image0": templates, "image1": as_batch(pair.search, pair.search).cuda()})
    assert all(value.is_cuda for value in out.values())
    assert out["success"].tolist() == [True, False]
    assert error_of(out["homography"][0].cpu(), pair) < 0.2


def test_a_run_resumes_and_its_weights_load_on_the_cpu(tmp_path):
    for name in ("astronaut", "coffee", "chelsea"):
        cv2.imwrite(str(tmp_path / f"{name}.jpg"), photo(name))
    recipe = Recipe(steps=2, batch_size=4, simulated_starts=4)
    assert train(tmp_path, tmp_path / "run", recipe) == 2
    assert train(tmp_path, tmp_path / "run", replace(recipe, steps=4)) == 4
    assert all(value.isfinite().all() for value in SAHomo.from_pretrained(tmp_path / "run").parameters())


def test_the_gradient_is_the_same_as_on_the_cpu():
    pair, gradients = close_up("astronaut"), []
    for device in ("cpu", "cuda"):
        shift = torch.zeros((), device=device, requires_grad=True)
        template, search = (as_batch(image).to(device) for image in pair[1:3])
        moved = template + shift * (template.roll(-1, -1) - template.roll(1, -1)) / 2
        SAHomo().to(device)({"image0": moved, "image1": search})["homography"][0, 0, 2].backward()
        gradients.append(shift.grad.item())
    assert gradients[0] > 0.1
    assert gradients[1] == pytest.approx(gradients[0], rel=0.1)
