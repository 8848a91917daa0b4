"""Fitting when to refuse, and the covariance's scale, on pairs whose answer is known."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from joblib import Parallel, delayed
from rich.console import Console
from rich.progress import track
from scipy.optimize import minimize
from scipy.spatial.transform import Rotation

from tp3d_apredator.calibration import ERRORS, QUESTIONS, Calibration, chance_of, shipped_calibration
from tp3d_apredator.data.seabeds import Seabed
from tp3d_apredator.evaluation.metrics import is_recalled, pose_errors
from tp3d_apredator.models.apredator import APredator
from tp3d_apredator.pose.polish import polish
from tp3d_apredator.pose.refine import FREE_AXES
from tp3d_apredator.registration import TooFarApart, attempts
from tp3d_apredator.threads import one_thread
from tp3d_apredator.training.examples import Example, make_example

PAIRS = 2000
_DECEIT_COST = 6.0  # A false fit among dunes or on a plain weighs as much as this many other pairs.
_MISLABELLED = (
    0.002  # The chance of a label that no measurement bears out, as when luck finds the right dune.
)
_WRONG_SHARE = 0.003  # Of the pairs that have no right answer, at most this many may be accepted.
_LEAST_CHANCES = 0.6, 0.95
_COVERED = 0.96  # Of the answers, at least this many lie within three deviations on every axis.
_TAIL = 8  # Errors follow Student's t with this many degrees of freedom.
_BATCH = 20


class Outcome(NamedTuple):
    """The likeliest hypothesis in one view of an example."""

    example: int
    deceives: bool
    measurements: dict[str, float]
    is_right: bool
    error: np.ndarray | None = None  # Of a right one after its polish, if it has four degrees of freedom.
    sources: np.ndarray | None = None  # (len(ERRORS), 4, 4), its covariance from each.


def calibrate(
    folder: Path, seabeds: Sequence[Seabed], pairs: int = PAIRS, workers: int = 0
) -> dict[str, int]:
    """Calibrate the model in ``folder``, on generated seabeds and on these. Returns how it then does."""
    model = APredator.from_pretrained(folder)
    batches = np.array_split(range(pairs), -(-pairs // _BATCH))
    done = Parallel(max(workers, 1), return_as="generator")(
        delayed(collect)(model, seabeds, b) for b in batches
    )
    shown = track(done, "calibrating", len(batches), console=Console(stderr=True))
    outcomes = [outcome for batch in shown for outcome in batch]
    calibration = fit_calibration(shipped_calibration(), outcomes, min(pairs / PAIRS, 1))
    calibration.save(folder)
    accepted = [o.is_right for o in outcomes if _chance(calibration, o) >= calibration.least_chance]
    return {"pairs": pairs, "right": sum(accepted), "wrong": len(accepted) - sum(accepted)}


@one_thread()
def collect(model: APredator, seabeds: Sequence[Seabed], indices: Sequence[int]) -> list[Outcome]:
    outcomes = []
    for index in map(int, indices):
        with suppress(TooFarApart):
            outcomes += _outcomes(model, make_example(seabeds, index), index)
    return outcomes


def _outcomes(model: APredator, example: Example, index: int) -> list[Outcome]:
    """One for each view, until a clear and right answer. They do not depend on the model's calibration."""
    pair, outcomes = example.pair, []
    for view, verdict in attempts(model, pair.source, pair.target, **example.options):
        for best in verdict.places[:1]:
            is_right = is_recalled(*pose_errors(view.in_world(best.motion), pair.target_from_source))
            is_right &= "disjoint" not in example.kind
            outcomes.append(Outcome(index, example.deceives, verdict.measurements, is_right))
            if is_right and "dof" not in example.options:
                motion, errors, _ = polish(best, verdict.pair, view)
                truth = (
                    np.linalg.inv(view.world_from_target) @ pair.target_from_source @ view.world_from_source
                )
                turn = Rotation.from_matrix(motion[:3, :3] @ truth[:3, :3].T).as_rotvec()
                error, free = np.append(motion[:3, 3] - truth[:3, 3] / view.unit, turn), FREE_AXES[4]
                sources = np.array(
                    [errors.get(name, np.zeros((6, 6)))[np.ix_(free, free)] for name in ERRORS]
                )
                outcomes[-1] = outcomes[-1]._replace(error=error[free], sources=sources)
            if is_right and (best.is_exact or best.evidence > 150):
                return outcomes
    return outcomes


def fit_calibration(start: Calibration, outcomes: list[Outcome], trust: float) -> Calibration:
    """Every number is drawn towards ``start``, the more as ``trust`` in the outcomes falls from one."""
    if not outcomes:
        return start
    fitted = _fit_threshold(_fit_odds(start, outcomes, trust), outcomes, trust)
    answers = [o for o in outcomes if o.error is not None and _chance(fitted, o) >= fitted.least_chance]
    return _fit_errors(fitted, answers, trust) if answers else fitted


def _chance(calibration: Calibration, outcome: Outcome) -> float:
    return chance_of(*calibration.log_odds(outcome.measurements).values())


def _fit_odds(start: Calibration, outcomes: list[Outcome], trust: float) -> Calibration:
    """A logistic model for each question, in which no measurement may count the wrong way."""
    terms = [(question, name) for question, names in QUESTIONS.items() for name in ("intercept", *names)]
    design = torch.tensor([[o.measurements.get(name, 1.0) for _, name in terms] for o in outcomes]).double()
    asked = torch.tensor([[owner == question for question in QUESTIONS] for owner, _ in terms])
    right = torch.tensor([outcome.is_right for outcome in outcomes])
    costs = torch.tensor([_DECEIT_COST if o.deceives and not o.is_right else 1.0 for o in outcomes])
    before = np.array([start.weights[question][name] for question, name in terms])

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights = torch.tensor(values, requires_grad=True)
        chances = torch.sigmoid(-torch.logsumexp(-design @ (weights[:, None] * asked), dim=1))
        total = -(costs * (torch.where(right, chances, 1 - chances) + _MISLABELLED).log()).sum()
        total = total + (weights - torch.from_numpy(before)).square().sum() / (2 * trust)
        return total.item(), torch.autograd.grad(total, weights)[0].numpy()

    bounds = [(None if name == "intercept" else 0, None) for _, name in terms]
    best = minimize(loss, before, jac=True, method="L-BFGS-B", bounds=bounds).x.round(3).tolist()
    fitted = dict(zip(terms, best, strict=True))
    return replace(
        start, weights={q: {name: fitted[q, name] for name in start.weights[q]} for q in QUESTIONS}
    )


def _fit_threshold(start: Calibration, outcomes: list[Outcome], trust: float) -> Calibration:
    # Sorted, so that each example keeps the chance of its most convincing wrong view.
    wrong = dict(sorted((o.example, _chance(start, o)) for o in outcomes if not o.is_right))
    least = np.clip(np.quantile([0, *wrong.values()], 1 - _WRONG_SHARE), *_LEAST_CHANCES)
    return replace(start, least_chance=round(float(trust * least + (1 - trust) * start.least_chance), 3))


def _fit_errors(start: Calibration, answers: list[Outcome], trust: float) -> Calibration:
    """The likeliest scales of the sources, then all enlarged alike until few errors lie beyond them."""
    errors, sources = np.array([o.error for o in answers]), np.array([o.sources for o in answers])
    before = np.log([start.error_scales[name] for name in ERRORS])

    def covariances(logs: np.ndarray) -> np.ndarray:
        return np.einsum("k,nkij->nij", np.exp(2 * logs), sources)

    def loss(logs: np.ndarray) -> float:
        scaled = covariances(logs)
        squares = np.einsum("ni,ni->n", errors, np.linalg.solve(scaled, errors[..., None])[..., 0])
        surprises = np.linalg.slogdet(scaled)[1] + (_TAIL + 4) * np.log1p(squares / _TAIL)
        return float(surprises.sum() + np.square(logs - before).sum()) / 2

    logs = minimize(loss, before, method="L-BFGS-B").x
    worst = (np.abs(errors) / np.sqrt(np.einsum("nii->ni", covariances(logs)))).max(axis=1)
    logs = trust * (logs + np.log(np.quantile(worst, _COVERED) / 3)) + (1 - trust) * before
    return replace(start, error_scales=dict(zip(ERRORS, np.exp(logs).round(3).tolist(), strict=True)))
