"""SAHomoMatcher in Kornia's ImageStitcher."""

import torch
from kornia.contrib import ImageStitcher
from skimage import data

from kornia_sahomo import SAHomoMatcher

photo = torch.from_numpy(data.coffee()).permute(2, 0, 1)[None] / 255
left, right = photo[..., :360], photo[..., 240:]

panorama = ImageStitcher(SAHomoMatcher())(left, right)
print(f"two parts of {left.shape[-1]} px make a panorama of {round(panorama.shape[-1], -1)} px")
