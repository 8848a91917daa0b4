"""A loss on SAHomo's homography trains what comes before it: here, a shift of the search image."""

import torch
from kornia.geometry import transform_points, translate
from skimage import data

from kornia_sahomo import SAHomo

scene = torch.from_numpy(data.camera())[None, None] / 255
template, middle = scene[..., 100:300, 150:350], torch.tensor([[[100.0, 100.0]]])
wanted = torch.tensor([256.0, 196.0])  # the template's middle starts at (250, 200)

model, shift = SAHomo(), torch.zeros(1, 2, requires_grad=True)
optimizer = torch.optim.SGD([shift], lr=0.4)
for _ in range(6):
    homography = model({"image0": template, "image1": translate(scene, shift)})["homography"]
    loss = (transform_points(homography, middle) - wanted).square().sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("learned a shift of", shift.detach()[0].round().int().tolist())
