"""From measurements to the chance of being right, a predicted error, and an answer or a refusal."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import logit, softmax

from kornia_sahomo import geometry
from kornia_sahomo.calibration import DEVIATIONS, Calibration
from kornia_sahomo.geometry import Motion
from kornia_sahomo.pyramid import Pyramid
from kornia_sahomo.result import HomographyResult
from kornia_sahomo.search.fit import Fit, fit_step, spread
from kornia_sahomo.search.hypothesis import Hypothesis
from kornia_sahomo.search.matches import agreeing

NO_MATCH = "no part of the search image matches the template well enough"
AMBIGUOUS = "the template fits more than one place about equally well"
_SMALLEST_SIDE = 24
_UNLIKE = 0.08  # the unlikeness about which two images cease to be copies of one picture


class Scored(NamedTuple):
    hypothesis: Hypothesis
    measurements: dict[str, float]
    prior: float  # the log of its chance before anything was measured

    def log_odds(self, calibration: Calibration) -> float:
        return calibration.log_odds_of(self.measurements, self.prior)

    def resemblance(self, calibration: Calibration) -> float:
        return calibration.answer("resembles", self.measurements) + self.prior


@dataclass(frozen=True)
class Verdict:
    """The result, and what `locate`, the gradient and `calibrate` need of how it was reached."""

    result: HomographyResult
    ranked: tuple[Scored, ...] = ()
    fitting: tuple[Hypothesis, ...] = ()  # those that would be accepted if they had no rival
    finished: Hypothesis | None = None
    deviations: dict[str, float] | None = None  # of the close-up's corners


def doubt_about_image(image: Pyramid, name: str) -> str:
    if min(image.size) < _SMALLEST_SIDE:
        return f"the {name} is too small: each side needs {_SMALLEST_SIDE} px or more"
    return "" if image.pixels.amax() > 0 else f"the {name} is blank"


def choose(calibration: Calibration, scored: list[Scored]) -> Verdict:
    """At most one place is right, so they share their chance with each other and with there being none."""
    ranked = tuple(sorted(scored, key=lambda x: -x.log_odds(calibration)))
    chance = float(softmax([*(x.log_odds(calibration) for x in ranked), 0.0])[0]) if ranked else 0.0
    if chance >= calibration.least_probability:
        return Verdict(HomographyResult(True, probability=chance), ranked, (ranked[0].hypothesis,))
    least = logit(calibration.least_probability)
    fitting = tuple(x.hypothesis for x in ranked if x.resemblance(calibration) > least)
    reason, fitting = (AMBIGUOUS, fitting) if len(fitting) > 1 else (NO_MATCH, ())
    return Verdict(HomographyResult(False, reason, probability=chance), ranked, fitting)


def _possible_answers(finished: Hypothesis, fit: Fit, motion: Motion) -> dict[str, np.ndarray]:
    """Blocks reach a pixel or two, so over relief they bear out any start. Cells see further."""
    assert finished.cells
    alone = fit_step(torch.from_numpy(finished.homography), [finished.cells], motion)
    theirs = alone.homography().numpy()
    jackknife = alone.deviations()["jackknife"] @ np.linalg.inv(theirs) @ finished.homography
    return fit.deviations() | {"cells": theirs[None], "cells' jackknife": jackknife}


def _deviations(
    place: Hypothesis, homography: np.ndarray, kinds: dict[str, np.ndarray], points: np.ndarray
) -> dict[str, float]:
    assert place.blocks
    names = "noise", "jackknife", "bias", "cells", "cells' jackknife"
    noise, jackknife, bias, disagreement, among_cells = (spread(homography, kinds[x], points) for x in names)
    # No fit sees two sensors' misalignment where it is itself a homography. It grows with the field of view.
    unlike, field = place.blocks.unlikeness, min(place.search.side, 6 * place.shared_side)
    bias, other = bias * field / 100, unlike**3 / (unlike**3 + _UNLIKE**3)
    across = noise * unlike**0.5, among_cells * other, bias * other, bias * unlike, disagreement * other
    return dict(zip(DEVIATIONS, (noise, jackknife, *across), strict=True))


def conclude(
    calibration: Calibration, verdict: Verdict, motion: Motion, finished: Hypothesis, fit: Fit | None
) -> Verdict:
    """The chosen place is right only if its corners are near enough, too."""
    assert finished.blocks and finished.cells
    homography, size = finished.homography, finished.template.size
    tolerance = calibration.tolerance_of(finished.blocks.unlikeness, finished.search.side)
    reason = f"the images match, but share too little detail to fix the corners within {tolerance:.0f} px"
    if fit is None or not len(finished.cells.search):
        return replace(verdict, result=HomographyResult(False, reason))
    kinds = _possible_answers(finished, fit, motion)
    low, high = finished.shared.min(axis=0), finished.shared.max(axis=0)
    # Drawn in if the close-up mostly lies outside, as a panorama's neighbour does.
    near = geometry.corners(size).clip(low - (high - low) / 2, high + (high - low) / 2)
    error = calibration.error_of(_deviations(finished, homography, kinds, near))
    precise = calibration.chance_within(tolerance, error)
    chance = verdict.result.probability * precise
    deviations = _deviations(finished, homography, kinds, geometry.corners(size))
    verdict = replace(verdict, finished=finished, deviations=deviations)
    if precise < calibration.least_precision:
        return replace(verdict, result=HomographyResult(False, reason, probability=chance))
    ours, theirs, confidence = agreeing([finished.blocks.matches, finished.cells], homography)
    if finished.swapped:
        homography, ours, theirs = np.linalg.inv(homography), theirs, ours
        kinds = {name: np.linalg.inv(x) for name, x in kinds.items()}
        deviations = _deviations(finished, homography, kinds, finished.search.outline)
    error = calibration.error_of(deviations)
    return replace(
        verdict, result=HomographyResult(True, "", homography, error, ours, theirs, confidence, chance)
    )
