"""Fitting a model's calibration on generated pairs from images that it was not trained on."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from rich.console import Console
from rich.progress import track
from scipy.optimize import minimize, minimize_scalar
from scipy.special import softmax
from scipy.stats import logistic
from torch.nn.utils.rnn import pad_sequence

from kornia_sahomo import geometry
from kornia_sahomo.calibration import QUESTIONS, Calibration
from kornia_sahomo.data.sources import Source
from kornia_sahomo.grey import luma
from kornia_sahomo.io.images import Picture
from kornia_sahomo.io.outputs import Outputs
from kornia_sahomo.io.weights import CALIBRATION, encode_json
from kornia_sahomo.sahomo import SAHomo
from kornia_sahomo.search.hypothesis import Hypothesis
from kornia_sahomo.threads import by_tasks, in_parallel
from kornia_sahomo.training.batches import Batches
from kornia_sahomo.training.examples import RIVALLED, Example, make_example
from kornia_sahomo.training.recipe import Recipe

PAIRS = 1000
# Each fit is drawn towards the calibration that it starts from, so that a few pairs change little.
_ODDS_DEVIATION, _SCALE_DEVIATION = 0.7, 0.7
_CLEAR_MAJORITY = 0.58  # of the area, below which neither of two motions is the answer
_MISLABELLED = 0.002  # the chance of a label that no measurement bears out, as where a scene is symmetric
_ELSEWHERE_COST = 6.0  # of a map with no right place: real ones are larger, and tempt more often
_WRONG_SHARE = 0.01  # of the places, and of the corners, accepted here, where half the pairs deceive


class Outcome(NamedTuple):
    kind: str
    measurements: list[dict[str, float]]  # of each place found
    priors: list[float]
    right: list[bool]
    deviations: dict[str, float] | None = None  # of the answer, if it is at a right place
    error: float = 0.0
    tolerance: float = np.inf


def _outcome(model: SAHomo, example: Example) -> Outcome:
    verdict = model.align(
        Picture(luma(example.template)[0, 0].numpy()), Picture(luma(example.search)[0, 0].numpy())
    )

    def oriented(place: Hypothesis, truth: np.ndarray) -> np.ndarray:
        return np.linalg.inv(truth) if place.swapped else truth

    def followed(place: Hypothesis) -> int | None:
        gaps = [place.distance(oriented(place, truth)) for truth, _ in example.motions]
        return (
            int(np.argmin(gaps))
            if min(gaps, default=np.inf) < example.tolerance + 1 / place.shared_side
            else None
        )

    # A motion that the search never met cannot be told from something in the way.
    motions = [followed(scored.hypothesis) for scored in verdict.ranked]
    areas = {index: example.motions[index][1] for index in motions if index is not None}
    right = [index is not None and areas[index] >= _CLEAR_MAJORITY * sum(areas.values()) for index in motions]
    found = Outcome(
        example.kind, [x.measurements for x in verdict.ranked], [x.prior for x in verdict.ranked], right
    )
    if (answer := verdict.finished) is None or motions[0] is None:
        return found
    truth = oriented(answer, example.motions[motions[0]][0])
    error = geometry.corner_distance(answer.homography, truth, answer.template.size)
    assert answer.blocks
    tolerance = model.calibration.tolerance_of(answer.blocks.unlikeness, answer.search.side)
    return found._replace(deviations=verdict.deviations, error=error, tolerance=tolerance)


def collect(model: SAHomo, sources: list[Source], indices: range) -> list[Outcome]:
    batches = Batches(sources, Recipe())
    with by_tasks():
        shown = track(indices, "calibrating", console=Console(stderr=True))
        return in_parallel(lambda index: _outcome(model, make_example(batches, index)), shown)


def _fit_odds(start: Calibration, outcomes: list[Outcome]) -> Calibration:
    """A conditional logit over each pair's places and there being none, whose curves only rise."""
    outcomes = [outcome for outcome in outcomes if outcome.priors]
    if not outcomes:
        return start
    names = list(start.knots)
    before = np.concatenate(
        [[start.intercepts[x] for x in QUESTIONS], *(np.diff(start.log_odds[x]) for x in names)]
    )
    owners = [*QUESTIONS, *(name for name in names for _ in start.knots[name][1:])]
    asked = torch.tensor([[x in (question, *QUESTIONS[question]) for question in QUESTIONS] for x in owners])

    def ramps(values: dict[str, float]) -> np.ndarray:
        parts = (
            ((values[x] - np.array(start.knots[x][:-1])) / np.diff(start.knots[x])).clip(0, 1) for x in names
        )
        return np.concatenate([np.ones(len(QUESTIONS)), *parts])

    def padded(rows: Iterable[ArrayLike], fill: float) -> torch.Tensor:
        return pad_sequence([torch.tensor(np.array(row, float)) for row in rows], True, fill)

    design = padded((list(map(ramps, x.measurements)) for x in outcomes), 0)
    priors = padded((x.priors for x in outcomes), -1e3)
    right = padded(([not any(x.right), *x.right] for x in outcomes), 0)
    # A repeat or a second motion does resemble the template, so those pairs teach the other question only.
    rivalled = torch.tensor([x.kind in RIVALLED for x in outcomes])[:, None]
    resembled = design @ (torch.from_numpy(before) * asked[:, 0])

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        rises = torch.tensor(values, requires_grad=True)
        resembles, stands_out = (design @ (rises[:, None] * asked)).unbind(dim=-1)
        resembles = torch.where(rivalled, resembled, resembles)
        chances = F.pad(-torch.logaddexp(-resembles - priors, -stands_out), (1, 0)).softmax(dim=1)
        total = ((rises - torch.from_numpy(before)) / _ODDS_DEVIATION).square().sum() / 2
        total = total - ((chances * right).sum(dim=1) + _MISLABELLED).log().sum()
        return total.item(), torch.autograd.grad(total, rises)[0].numpy()

    bounds = [(None if owner in QUESTIONS else 0, None) for owner in owners]
    rises = minimize(loss, before, jac=True, method="L-BFGS-B", bounds=bounds).x.round(3)
    owned = np.array(owners)
    curves = {name: np.cumsum([0, *rises[owned == name]]).round(3).tolist() for name in names}
    return replace(start, intercepts=dict(zip(QUESTIONS, rises.tolist(), strict=False)), log_odds=curves)


def _fit_least_prior(start: Calibration, outcomes: list[Outcome]) -> Calibration:
    """On maps, which have more places than retrieval passes on."""
    maps = [x for x in outcomes if x.kind == "map" and x.priors]

    def loss(prior: float) -> float:
        total = ((prior - start.least_prior) / _ODDS_DEVIATION) ** 2 / 2
        for x in maps:
            chances = softmax([0, *(start.log_odds_of(values, prior) for values in x.measurements)])
            cost = 1 if any(x.right) else _ELSEWHERE_COST
            total -= cost * np.log(chances @ [not any(x.right), *x.right] + _MISLABELLED)
        return total

    return replace(start, least_prior=round(float(minimize_scalar(loss, bounds=(-9, 0)).x), 2))


def _fit_errors(start: Calibration, outcomes: list[Outcome]) -> Calibration:
    """The likeliest scales, for a predicted error that is the mean of the true one."""
    rows = [[x.error, *(x.deviations[name] for name in start.error_scales)] for x in outcomes if x.deviations]
    table = np.reshape(rows, (-1, 1 + len(start.error_scales)))
    before = np.log([start.error_spread, *start.error_scales.values()])

    def loss(logs: np.ndarray) -> float:
        spread, *scales = np.exp(logs)
        ratios = np.log(table[:, 0] / np.linalg.norm(table[:, 1:] * scales, axis=1))
        likelihood = logistic.logpdf(ratios, np.log(np.sinc(spread)), spread).sum()
        return float(np.square((logs - before) / _SCALE_DEVIATION).sum() / 2 - likelihood)

    best = np.exp(minimize(loss, before, bounds=[(-3, -0.3)] + [(-6, 4)] * (len(before) - 1)).x).round(4)
    scales = dict(zip(start.error_scales, best[1:].tolist(), strict=True))
    return replace(start, error_spread=float(best[0]), error_scales=scales)


def _least(chances: list[float], failures: ArrayLike, before: float) -> float:
    """The chance down to which answers may be accepted, until the wrong share of them fails."""
    order = np.argsort(chances)[::-1]
    shares = np.cumsum(np.take(failures, order)) / np.arange(1, len(order) + 1)
    allowed = np.flatnonzero(shares <= _WRONG_SHARE)
    if not len(allowed) or allowed[-1] < 1 / _WRONG_SHARE:
        return before
    return float(np.clip(chances[order[allowed[-1]]], 0.8, 0.95).round(3))


def fit_calibration(start: Calibration, outcomes: list[Outcome]) -> Calibration:
    fitted = _fit_errors(_fit_least_prior(_fit_odds(start, outcomes), outcomes), outcomes)
    odds = (
        [0, *map(fitted.log_odds_of, x.measurements, x.priors, strict=True)] for x in outcomes if x.priors
    )
    placed = [softmax(x)[1:].max() for x in odds]
    # Some places are mislabelled, so their failures are the expected ones. The corners' are counted,
    # because the logistic law overstates them.
    precise = [
        fitted.chance_within(x.tolerance, fitted.error_of(x.deviations)) for x in outcomes if x.deviations
    ]
    too_far = [x.error > x.tolerance for x in outcomes if x.deviations]
    return replace(
        fitted,
        least_probability=_least(placed, 1 - np.array(placed), start.least_probability),
        least_precision=_least(precise, too_far, start.least_precision),
    )


def calibrate(folder: Path, sources: list[Source], pairs: int = PAIRS) -> Calibration:
    """Fit the model in `folder` on pairs made from `sources`, and write the result beside its weights."""
    model = SAHomo.from_pretrained(folder).to("cuda" if torch.cuda.is_available() else "cpu")
    outputs = Outputs(folder, [CALIBRATION])
    calibration = fit_calibration(model.calibration, collect(model, sources, range(pairs)) if pairs else [])
    outputs.write(CALIBRATION, encode_json(calibration))
    return calibration
