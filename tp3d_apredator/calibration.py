"""Every number that separates accepting from refusing, or scales the covariance.

``apredator calibrate`` fits them, and they are stored beside the weights as ``calibration.json``.
"""

import json
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

import numpy as np

from tp3d_apredator.errors import InputError
from tp3d_apredator.io.files import whole_file

CALIBRATION_FILE, CALIBRATION_VERSION = "calibration.json", 1
# What an answer must pass, and the measurements (see ``pose.score``) that speak to each question.
QUESTIONS = {
    "shared": ("evidence", "broad shape", "fine fit", "broad fit", "bounds", "precision"),
    "fixed": ("hold", "precision", "irregularity", "fine fit", "broad fit", "roughness", "least contrast"),
    "unrivalled": ("lead", "lead among equals"),
    "distinct": ("distinctness",),
    "irregular": ("irregularity", "fine fit", "precision", "area", "contrast", "least contrast"),
    "natural": ("roughness", "isotropy", "variety", "steepness", "evidence", "broad fit", "least contrast"),
}
ERRORS = "surface noise", "ball noise", "blocks", "bending", "cover"  # See ``pose.polish``.


@dataclass(frozen=True)
class Calibration:
    # A question's log-odds are its ``intercept`` plus each measurement times its weight.
    weights: dict[str, dict[str, float]]
    least_chance: float  # Of being right, for an answer to be given.
    error_scales: dict[str, float]  # Of each source's deviations.

    def log_odds(self, measurements: dict[str, float]) -> dict[str, float]:
        return {
            question: self.weights[question]["intercept"]
            + sum(self.weights[question][name] * measurements[name] for name in names)
            for question, names in QUESTIONS.items()
        }

    def covariance(self, errors: dict[str, np.ndarray]) -> np.ndarray:
        return np.sum([self.error_scales[name] ** 2 * error for name, error in errors.items()], axis=0)

    def save(self, folder: Path) -> None:
        with whole_file(folder / CALIBRATION_FILE) as path:
            path.write_text(json.dumps({"version": CALIBRATION_VERSION, **asdict(self)}, indent=2) + "\n")


def chance_of(*log_odds: float) -> float:
    """Of passing every question. The odds against add up, so no amount of evidence makes up for a rival."""
    return float(np.exp(-np.logaddexp.reduce([0.0, *np.negative(log_odds)])))


@cache
def shipped_calibration() -> Calibration:
    return _read(Path(__file__).with_name("weights") / CALIBRATION_FILE)


def read_calibration(folder: Path) -> Calibration:
    """The folder's own, or else the shipped one."""
    path = folder / CALIBRATION_FILE
    return _read(path) if path.exists() else shipped_calibration()


def _read(path: Path) -> Calibration:
    try:
        stored = dict(json.loads(path.read_bytes()))
        if (version := stored["version"]) == CALIBRATION_VERSION:
            weights = {
                question: {name: _finite(stored["weights"][question][name]) for name in ("intercept", *names)}
                for question, names in QUESTIONS.items()
            }
            scales = {name: _finite(stored["error_scales"][name]) for name in ERRORS}
            return Calibration(weights, _finite(stored["least_chance"]), scales)
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"{path} is damaged; delete it and run `apredator calibrate`") from error
    raise InputError(f"{path} has version {version}; expected {CALIBRATION_VERSION}")


def _finite(value: float) -> float:
    return float(np.asarray_chkfinite(float(value)))
