"""The public module."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from kornia_sahomo.config import SAHomoConfig
from kornia_sahomo.errors import InputError
from kornia_sahomo.geometry import Motion
from kornia_sahomo.grey import luma, stretched
from kornia_sahomo.io import weights
from kornia_sahomo.io.images import Picture
from kornia_sahomo.models.network import Network
from kornia_sahomo.models.precision import evaluation
from kornia_sahomo.pyramid import Pyramid
from kornia_sahomo.search.decide import Verdict
from kornia_sahomo.search.pipeline import align
from kornia_sahomo.search.refine import tracked
from kornia_sahomo.threads import by_tasks, in_parallel


def _pyramid(image: Tensor, mask: Tensor | None, weight: Tensor) -> Pyramid:
    """Of a (C, H, W) image, in the type that the network's coordinates take."""
    grey = luma(image.to(torch.promote_types(image.dtype, torch.float32)))[0]
    shown = None if mask is None else mask.reshape(grey.shape).to(grey.device) != 0
    if not grey.detach().sum().isfinite():
        shown = grey.isfinite() & (True if shown is None else shown)
    shown = None if shown is None or shown.all() else shown
    grey = stretched(grey, shown).to(weight.device, torch.promote_types(weight.dtype, torch.float32))
    return Pyramid.of_grey(grey, None if shown is None else shown.to(weight.device))


def _check(data: dict[str, Tensor]) -> None:
    templates, searches = data["image0"], data["image1"]
    if any(
        x.ndim != 4 or x.shape[1] not in (1, 3) or len(x) != len(templates) or 0 in x.shape[2:]
        for x in (templates, searches)
    ):
        raise InputError(
            "image0 and image1 must both be (B, 1 or 3, H, W) with the same B, "
            f"not {tuple(templates.shape)} and {tuple(searches.shape)}"
        )
    for side, (count, _, *size) in enumerate((templates.shape, searches.shape)):
        if (masks := data.get(f"mask{side}")) is not None and list(masks.shape) not in (
            [count, *size],
            [count, 1, *size],
        ):
            raise InputError(f"mask{side} must be (B, H, W), like image{side}, not {tuple(masks.shape)}")
    if "initial" in data and data["initial"].shape != (len(templates), 3, 3):
        raise InputError(f"initial must be (B, 3, 3), not {tuple(data['initial'].shape)}")


class SAHomo(Network):
    """Finds the homography from each template to its search image.

    `SAHomo()` has the shipped weights; `SAHomo(config)` is untrained. `forward` gives the same values
    in either mode. Its homography has gradients in training mode, or when an image requires them.
    `stages` is the plain pass of both networks that training uses.

    Input: `image0` (templates) and `image1` (search images), each (B, 1 or 3, H, W) in [0, 1].
    The two may differ in size and in channels. `mask0` and `mask1`, each (B, H, W), are optional
    and zero where pixels are to be left out. So is `initial`, (B, 3, 3) rough answers.

    Output:
        - `homography` (B, 3, 3): template pixels to search pixels; the identity where refused.
        - `success`, `probability` and `corner_error`, each (B,). The last is infinite where refused.
        - `keypoints0`, `keypoints1` (N, 2), `confidence` (N,) and `batch_indexes` (N,): measured
          matches that agree with the homography. A refused pair has none.
    """

    def __init__(self, config: SAHomoConfig | None = None) -> None:
        # Weights that are about to be overwritten should not advance the caller's random numbers.
        with torch.random.fork_rng(devices=[], enabled=config is None):
            super().__init__(config or weights.read_config(weights.SHIPPED))
        self.calibration = weights.read_calibration(weights.SHIPPED)
        self.register_load_state_dict_pre_hook(weights.add_descriptor)
        if config is None:
            weights.load_weights(self, weights.SHIPPED)
            self.eval()

    @classmethod
    def from_pretrained(cls, folder_or_hub_id: str | os.PathLike[str]) -> Self:
        """Load what `save_pretrained` or `sahomo train` wrote, from a folder or the Hugging Face Hub."""
        folder = weights.find_model(folder_or_hub_id)
        with torch.random.fork_rng(devices=[]):
            model = cls(weights.read_config(folder))
        weights.load_weights(model, folder)
        model.calibration = weights.read_calibration(folder)
        return model.eval()

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        weights.save_network(self, Path(folder))
        weights.save_calibration(self.calibration, Path(folder))

    def align(
        self,
        template: Picture,
        search: Picture,
        motion: Motion = "homography",
        initial: ArrayLike | None = None,
    ) -> Verdict:
        """One pair of pictures that have been read."""
        weight = next(self.parameters())
        with by_tasks(), torch.inference_mode(), evaluation(self):
            first, second = in_parallel(lambda picture: Pyramid.of(picture, weight), [template, search])
            return align(self, self.calibration, first, second, motion, initial)

    def forward(self, data: dict[str, Tensor], motion: Motion = "homography") -> dict[str, Tensor]:
        _check(data)
        images, weight = (data["image0"], data["image1"]), next(self.parameters())
        like = images[0].new_zeros((), dtype=torch.promote_types(images[0].dtype, torch.float32))

        def pair(index: int, detached: bool = True) -> list[Pyramid]:
            masks = (data[name][index] if data.get(name) is not None else None for name in ("mask0", "mask1"))
            sides = (x[index].detach() if detached else x[index] for x in images)
            return [_pyramid(image, mask, weight) for image, mask in zip(sides, masks, strict=True)]

        def search(index: int) -> Verdict:
            initial = data["initial"][index].tolist() if "initial" in data else None
            first, second = pair(index)
            return align(self, self.calibration, first, second, motion, initial)

        def joined(arrays: Iterable[ArrayLike], *shape: int) -> Tensor:
            return like.new_tensor(np.concatenate([np.zeros(0), *map(np.ravel, arrays)])).view(-1, *shape)

        tracks = torch.is_grad_enabled() and (self.training or any(x.requires_grad for x in images))
        with by_tasks(), evaluation(self):
            with torch.inference_mode():
                verdicts = in_parallel(search, list(range(len(images[0]))))
            results = [verdict.result for verdict in verdicts]
            homographies = joined(
                (np.eye(3) if r.homography is None else r.homography for r in results), 3, 3
            )
            if results and tracks:
                # A refusal's gradient is zero and not None, so that `backward` works on a batch of them.
                nothing = sum(x[:0].sum().to(like) for x in (*images, *self.iherm.parameters()))
                changes = [
                    self._zero_with_gradient(x, pair(i, False), motion) for i, x in enumerate(verdicts)
                ]
                homographies = homographies + torch.stack(changes).to(like) + nothing
        counts = torch.tensor([len(result.confidence) for result in results], dtype=torch.long)
        return {
            "homography": homographies,
            "success": joined(r.success for r in results).bool(),
            "probability": joined(r.probability for r in results),
            "corner_error": joined(np.inf if r.corner_error is None else r.corner_error for r in results),
            "keypoints0": joined((r.keypoints0 for r in results), 2),
            "keypoints1": joined((r.keypoints1 for r in results), 2),
            "confidence": joined(r.confidence for r in results),
            "batch_indexes": torch.repeat_interleave(counts).to(like.device),
        }

    def _zero_with_gradient(self, verdict: Verdict, pair: list[Pyramid], motion: Motion) -> Tensor:
        if not verdict.result or verdict.finished is None:
            return torch.zeros(3, 3, dtype=torch.float64)
        template, search = pair[:: -1 if verdict.finished.swapped else 1]
        homography = tracked(self, replace(verdict.finished, template=template, search=search), motion)
        homography = homography.inverse() if verdict.finished.swapped else homography
        homography = homography / homography[2, 2]
        return homography - homography.detach()
