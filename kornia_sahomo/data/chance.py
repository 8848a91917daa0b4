"""Random values for batches of images, drawn on the images' own device."""

from math import log

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


class Chance:
    """Each draw has one value for each image of `like`, shaped to broadcast over (B, C, H, W)."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self.generator = torch.Generator(device).manual_seed(seed)
        self.host = np.random.default_rng(seed)  # for choices that would stall a GPU

    def noise(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.generator.device)

    def normal(self, like: Tensor, deviation: float, channels: int = 1) -> Tensor:
        return deviation * self.noise(len(like), channels, 1, 1)

    def uniform(self, like: Tensor, low: float, high: float, channels: int = 1) -> Tensor:
        return like.new_empty(len(like), channels, 1, 1).uniform_(low, high, generator=self.generator)

    def log_uniform(self, like: Tensor, low: float, high: float) -> Tensor:
        return self.uniform(like, log(low), log(high)).exp()

    def happens(self, like: Tensor, probability: float) -> Tensor:
        return self.uniform(like, 0, 1) < probability

    def field(self, like: Tensor, knots: int) -> Tensor:
        """Noise that varies smoothly over each image."""
        return F.interpolate(self.noise(len(like), 1, knots, knots), like.shape[-2:], mode="bilinear")
