"""Every number that separates accepting from refusing, or scales a predicted error.

`sahomo calibrate` fits them, and they are stored beside the weights as `calibration.json`.
"""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from scipy.special import expit

FORMAT_VERSION = 2
# The two questions that a place must pass, and the measurements (see `search.score`) that answer each.
QUESTIONS = {
    "resembles": (
        *("sharpness", "confirmed", "copied", "likeness"),
        *("overlap", "pixels", "isotropy", "regularity"),
    ),
    "stands out": ("lead", "exactness", "margin", "uniqueness"),
}
DEVIATIONS = (  # see `search.fit`
    *("noise", "jackknife"),
    *("noise across sensors", "jackknife across sensors", "bias across sensors", "bias by unlikeness"),
    "disagreement",
)


@dataclass(frozen=True)
class Calibration:
    # A question's log-odds are its intercept plus, for each measurement, a rising curve through these points.
    intercepts: dict[str, float]
    knots: dict[str, list[float]]
    log_odds: dict[str, list[float]]
    # The predicted error is the root of a sum of squares: of each kind of deviation, times its scale.
    error_scales: dict[str, float]
    error_spread: float  # the scale of the logistic law of log(error / predicted error)
    # An answer is right within this share of the wide image's side: between like images, and unlike ones.
    tolerance: list[float]
    least_tolerance: float  # px
    least_prior: float  # a log; retrieval passes on as few places from a large reference as from a small one
    least_probability: float  # that the place is right
    least_precision: float  # the chance that its corners are within the tolerance

    def answer(self, question: str, measurements: dict[str, float]) -> float:
        curves = (np.interp(measurements[x], self.knots[x], self.log_odds[x]) for x in QUESTIONS[question])
        return self.intercepts[question] + float(sum(curves))

    def log_odds_of(self, measurements: dict[str, float], prior: float) -> float:
        """The odds against add up, so that no amount of resemblance makes up for a look-alike."""
        resembles, stands_out = (self.answer(question, measurements) for question in QUESTIONS)
        return float(-np.logaddexp(-resembles - prior, -stands_out))

    def error_of(self, deviations: dict[str, float]) -> float:
        return float(np.linalg.norm([self.error_scales[name] * x for name, x in deviations.items()]))

    def tolerance_of(self, unlikeness: float, side: float) -> float:
        return max(float(np.interp(unlikeness, (0.1, 0.4), self.tolerance)) * side, self.least_tolerance)

    def chance_within(self, tolerance: float, predicted_error: float) -> float:
        median = predicted_error * np.sinc(self.error_spread)  # the prediction is the law's mean
        return float(np.nan_to_num(expit(np.log(tolerance / median) / self.error_spread)))

    def to_dict(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **asdict(self)}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Calibration:
        values = dict(stored)
        if (version := values.pop("format_version", None)) not in range(1, FORMAT_VERSION + 1):
            raise ValueError(f"it has format version {version}, and this release reads 1-{FORMAT_VERSION}")
        if version == 1:  # one limit served both, and the disagreement was not measured
            values["least_precision"] = values["least_probability"]
            values["error_scales"] = values["error_scales"] | {"disagreement": 1.0}
        calibration = cls(**values)
        # Using the numbers now names a damaged file, where later it would stop a search.
        calibration.log_odds_of({name: 0.0 for names in QUESTIONS.values() for name in names}, 0.0)
        calibration.chance_within(
            calibration.least_tolerance, calibration.error_of(dict.fromkeys(DEVIATIONS, 1.0))
        )
        return calibration
