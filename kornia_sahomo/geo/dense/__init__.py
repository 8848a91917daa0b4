"""Dense refinement of two images that are roughly aligned. It does not import torch, which takes seconds."""

from typing import Literal

Resampling = Literal["nearest", "bilinear", "cubic", "lanczos"]
