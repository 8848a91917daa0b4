"""Invented sensors: what colour images might look like through something other than a camera.

Everything takes (B, C, H, W) batches, so that a GPU does not wait for its data.
"""

from math import pi

import torch
import torch.nn.functional as F
from torch import Tensor

from kornia_sahomo.data.chance import Chance
from kornia_sahomo.grey import LUMA
from kornia_sahomo.models.extractor import standardise

_BLUR_REACH = 5  # px
_MATERIALS = 6


def _blur(images: Tensor, sigma: Tensor) -> Tensor:
    """A Gaussian of each image's own width."""
    taps = torch.arange(-_BLUR_REACH, _BLUR_REACH + 1, device=images.device)
    kernels = (-((taps / sigma) ** 2) / 2).softmax(dim=-1).repeat_interleave(images.shape[1], dim=0)
    planes = F.pad(images, (_BLUR_REACH,) * 4, mode="replicate").flatten(0, 1)[None]
    for kernel in (kernels, kernels.mT):
        planes = F.conv2d(planes, kernel, groups=len(kernel))
    return planes.reshape(images.shape)


def _band(chance: Chance, rgb: Tensor, colourfulness: float = 1.5) -> Tensor:
    """Brightness plus a random colour difference, as when leaves glow in near infrared."""
    weights = chance.normal(rgb, colourfulness, 3)
    weights -= weights.mean(dim=1, keepdim=True)
    for channel, share in enumerate(LUMA.tolist()):
        weights[:, channel] += share
    return (rgb * weights).sum(dim=1, keepdim=True)


def regions(chance: Chance, rgb: Tensor) -> Tensor:
    """A soft mask whose border follows the outlines of things in the picture."""
    level = standardise(_blur(_band(chance, rgb, 2.5), chance.uniform(rgb, 0.6, 2.0)))
    level += chance.uniform(rgb, 0, 0.5) * chance.field(rgb, 4) + chance.normal(rgb, 0.6)
    return (level * chance.uniform(rgb, 1.5, 6) + 0.5).clamp(0, 1)


def _emissive(chance: Chance, rgb: Tensor) -> Tensor:
    """Each region has its own level and its own texture, perhaps inverted, as in a thermal image."""
    lowest_gain = torch.where(chance.happens(rgb, 0.3), 0.2, -0.9)

    def material() -> Tensor:
        gain = lowest_gain + (1 - lowest_gain) * chance.uniform(rgb, 0, 1)
        return gain * standardise(_band(chance, rgb, 1.2)) + chance.normal(rgb, 0.8)

    image = material()
    for probability in (1.0, 0.7, 0.4):
        image = image.lerp(material(), regions(chance, rgb) * chance.happens(rgb, probability))
    return image + chance.uniform(rgb, 0, 0.5) * chance.field(rgb, 5)


def _segmented(chance: Chance, rgb: Tensor) -> Tensor:
    """Pixels join the most alike of a few others, and each group is one material with faint texture."""
    smooth = _blur(rgb, chance.log_uniform(rgb, 0.5, 2.5))
    traits = [standardise(_band(chance, smooth, colourfulness)) for colourfulness in (0.3, 3.0, 3.0)]
    pixels = torch.cat([*traits, chance.field(rgb, 3)], dim=1).flatten(2)
    chosen = (chance.uniform(rgb, 0, pixels.shape[-1] - 1, _MATERIALS)).long().view(-1, 1, _MATERIALS)
    centres = pixels.take_along_dim(chosen, dim=-1).mT
    closeness = (centres @ pixels - centres.square().sum(dim=-1, keepdim=True) / 2).unflatten(
        -1, rgb.shape[2:]
    )
    shares = (closeness * chance.log_uniform(rgb, 2, 20)).softmax(dim=1)
    level, gain = ((shares * chance.normal(rgb, 1, _MATERIALS)).sum(dim=1, keepdim=True) for _ in range(2))
    return level + chance.log_uniform(rgb, 0.1, 1.5) * gain * standardise(_band(chance, rgb, 0.5))


def _folded(chance: Chance, rgb: Tensor) -> Tensor:
    """A tone curve that rises and falls, and drifts across the image."""
    level = standardise(_band(chance, rgb, 1.0)) * chance.uniform(rgb, 0.5, 1.6)
    return (level + chance.uniform(rgb, 0, 2 * pi) + chance.uniform(rgb, 0, 1) * chance.field(rgb, 3)).sin()


def _outlined(chance: Chance, rgb: Tensor) -> Tensor:
    """Edges and roughness stand out, as in radar or on a map."""
    image = standardise(_band(chance, rgb, 1.0))
    rough = (image - _blur(image, chance.uniform(rgb, 0.8, 2.5))).abs().sqrt()
    rough = standardise(_blur(rough, chance.uniform(rgb, 0.5, 1.5)))
    return rough * chance.normal(rgb, 1).sign() + chance.normal(rgb, 0.6) * image


_SENSORS = {_band: 0.14, _emissive: 0.38, _segmented: 0.28, _folded: 0.12, _outlined: 0.08}


def elsewhere(rgb: Tensor) -> Tensor:
    """For each image, one that has nothing to do with it."""
    return rgb.roll(1, dims=0).mT.flip(-1)


def invent_modality(chance: Chance, rgb: Tensor) -> Tensor:
    """Square RGB images in [0, 1] to the grey images of random sensors."""
    counts = chance.host.multinomial(len(rgb), list(_SENSORS.values())).tolist()
    parts = zip(_SENSORS, rgb.split(counts), strict=True)
    image = standardise(torch.cat([sensor(chance, part) for sensor, part in parts if len(part)]))
    # Structure that the other sensor does not see, such as paint or warm spots.
    unseen = elsewhere(rgb)
    clutter = torch.where(
        chance.happens(rgb, 0.4), 2 * regions(chance, unseen), standardise(_band(chance, unseen))
    )
    strength = chance.normal(rgb, 0.7) * chance.happens(rgb, 0.55)
    image += strength * clutter * (chance.field(rgb, 4) + 0.5).clamp(0, 1)
    return (0.5 + chance.uniform(rgb, 0.08, 0.3) * standardise(image)).clamp(0, 1)


def camera(chance: Chance, rgb: Tensor) -> Tensor:
    """Square RGB images in [0, 1] to grey, now and then with shadows or glare."""
    grey, unseen = _band(chance, rgb, 0.15), elsewhere(rgb)
    shadow = regions(chance, unseen) * chance.uniform(rgb, 0.2, 0.8) * chance.happens(rgb, 0.12)
    glare = chance.field(rgb, 4).relu().square() * chance.uniform(rgb, 0, 0.6) * chance.happens(rgb, 0.12)
    return (grey * (1 - shadow) + glare).clamp(0, 1)


def degrade(chance: Chance, grey: Tensor) -> Tensor:
    """Random exposure, noise, speckle, blur and sharpening."""
    grey = grey ** chance.normal(grey, 0.3).exp()
    grey = (grey * (1 + chance.uniform(grey, 0, 1.2) * chance.happens(grey, 0.15))).clamp_max(1)
    grain = chance.noise(*grey.shape)
    speckle = chance.uniform(grey, 0.05, 0.35) * chance.happens(grey, 0.06)
    grey = grey + (speckle * grey + chance.log_uniform(grey, 0.001, 0.03)) * grain
    blurred = _blur(grey, chance.log_uniform(grey, 0.5, 2.2))
    sharpening = chance.uniform(grey, -1.5, 0) * chance.happens(grey, 0.15)
    grey = grey.lerp(blurred, torch.where(chance.happens(grey, 0.35), 1.0, sharpening))
    # Inference stretches each image over [0, 1], which leaves a crop of it anywhere from faint to full.
    grey = grey * chance.log_uniform(grey, 0.4, 1.8)
    return grey + chance.log_uniform(grey, 0.0005, 0.006) * grain.flip(-1)
