"""Recall, RRE, RTE and feature-match recall, by the paper's pipeline."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch_points3d.metrics.base_tracker import BaseTracker

from tp3d_apredator.evaluation.metrics import (
    MAX_ROTATION_ERROR,
    MAX_TRANSLATION_ERROR,
    is_recalled,
    pose_errors,
)
from tp3d_apredator.evaluation.published import one_way_matches, ransac_pose
from tp3d_apredator.geometry.transforms import move
from tp3d_apredator.training.samples import radii_for

LEAST_INLIER_RATIO = 0.05  # For a pair's features to count as matched.


class RegistrationTracker(BaseTracker):
    """Training tracks only losses. Errors are means over the recalled pairs, or the limits if none is."""

    def reset(self, stage: str = "train") -> None:
        super().reset(stage)
        self._errors: list[tuple[float, float]] = []
        self._inlier_ratios: list[float] = []

    def track(self, model: Any, **options: Any) -> None:
        super().track(model, **options)
        if self._stage == "train":
            return
        for labels, descriptions in zip(model.get_input().labels, model.get_output(), strict=True):
            rng, truth = np.random.default_rng(0), labels.target_from_source
            matches = one_way_matches(descriptions[0], descriptions[1], rng)
            gaps = np.linalg.norm(move(matches.source, truth) - matches.target, axis=1)
            self._inlier_ratios.append(float(np.mean(gaps < radii_for(model.config).matched)))
            pose = ransac_pose(matches, model.config.voxel, rng)
            if pose is not None and is_recalled(*(errors := pose_errors(pose, truth))):
                self._errors.append(errors)

    def get_metrics(self, verbose: bool = False) -> dict[str, Any]:
        metrics = super().get_metrics(verbose)
        if ratios := self._inlier_ratios:
            rre, rte = np.mean(self._errors or [(MAX_ROTATION_ERROR, MAX_TRANSLATION_ERROR)], axis=0)
            figures = {
                "recall": len(self._errors) / len(ratios),
                "rre": rre,
                "rte": rte,
                "feature_match_recall": np.mean(np.array(ratios) > LEAST_INLIER_RATIO),
                "inlier_ratio": np.mean(ratios),
            }
            metrics |= {f"{self._stage}_{name}": value for name, value in figures.items()}
        return {name: float(value) for name, value in metrics.items()}

    @property
    def metric_func(self) -> dict[str, Callable[..., Any]]:
        return {"loss": min, "recall": max, "rre": min, "rte": min, "inlier_ratio": max}
