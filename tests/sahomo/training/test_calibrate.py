import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit

from kornia_sahomo import InputError, SAHomo
from kornia_sahomo.io.weights import CALIBRATION
from kornia_sahomo.pyramid import Pyramid
from kornia_sahomo.training.batches import Scene
from kornia_sahomo.training.calibrate import Outcome, _fit_least_prior, fit_calibration
from kornia_sahomo.training.examples import _on_a_map
from tests.sahomo.scenes import photo

SHIPPED = SAHomo().calibration


def test_a_known_law_of_being_right_and_of_errors_is_recovered():
    rng, outcomes = np.random.default_rng(0), []
    usual = {name: knots[-1] for name, knots in SHIPPED.knots.items()}
    for sharpness in rng.uniform(1, 7, 1500):
        deviations = dict.fromkeys(SHIPPED.error_scales, 0.0) | {"noise": rng.uniform(0.1, 2)}
        right, error = rng.random() < expit(2 * (sharpness - 4)), 3 * deviations["noise"] * rng.rayleigh(0.8)
        outcomes.append(Outcome("", [usual | {"sharpness": sharpness}], [-10.0], [right], deviations, error))
    fitted = fit_calibration(SHIPPED, outcomes)
    for sharpness in (3, 4, 5):
        chance = expit(fitted.log_odds_of(usual | {"sharpness": sharpness}, -10))
        assert chance == pytest.approx(expit(2 * (sharpness - 4)), abs=0.08)
    assert fitted.error_scales["noise"] == pytest.approx(3, rel=0.15)


def test_the_least_prior_is_below_the_one_that_maps_bear_out_by_the_cost():
    rng, maps = np.random.default_rng(0), []
    usual = {name: knots[-1] for name, knots in SHIPPED.knots.items()} | {"copied": 0, "likeness": 1}
    for sharpness in rng.uniform(1, 5, 400):
        values = usual | {"sharpness": sharpness}
        maps.append(Outcome("map", [values], [0.0], [rng.random() < expit(SHIPPED.log_odds_of(values, -6))]))
    assert _fit_least_prior(SHIPPED, maps).least_prior == pytest.approx(-6 - np.log(6), abs=0.7)


def test_a_part_of_a_map_lies_where_its_motion_says():
    batches = SimpleNamespace(real_scene=lambda rng: Scene("aligned", *[Pyramid(photo("astronaut"))] * 2))
    example = _on_a_map(np.random.default_rng(2), None, batches)
    ((truth, _),) = example.motions
    there = Pyramid(example.search[0, 0]).view(truth, (192, 192))
    assert np.corrcoef(there.ravel(), example.template[0, 0].ravel())[0, 1] > 0.9


def test_the_corners_limit_follows_their_own_chances_and_not_the_places():
    usual = {name: knots[-1] for name, knots in SHIPPED.knots.items()}
    deviations, rng = dict.fromkeys(SHIPPED.error_scales, 0.0) | {"noise": 1.0}, np.random.default_rng(0)
    errors = SHIPPED.error_of(deviations) * np.exp(rng.logistic(-0.4, 0.46, 500))
    limits = []
    for doubtful in (4, 300):
        tolerances = SHIPPED.error_of(deviations) * np.append(np.linspace(1, 4, doubtful), [1e3] * 500)
        pairs = zip(errors, tolerances, strict=False)
        fitted = fit_calibration(
            SHIPPED, [Outcome("", [usual], [0.0], [True], deviations, *x) for x in pairs]
        )
        limits.append((fitted.least_probability, fitted.least_precision))
    assert limits[0] == (0.95, 0.8) and limits[1][1] > 0.9


def test_a_calibration_of_version_1_keeps_its_one_limit_for_both():
    stored = SHIPPED.to_dict() | {"format_version": 1, "least_probability": 0.87}
    del stored["least_precision"], stored["error_scales"]["disagreement"]
    scales = SHIPPED.error_scales | {"disagreement": 1.0}
    expected = replace(SHIPPED, least_probability=0.87, least_precision=0.87, error_scales=scales)
    assert SHIPPED.from_dict(stored) == expected


def test_no_pairs_change_nothing():
    fitted, usual = fit_calibration(SHIPPED, []), {name: knots[1] for name, knots in SHIPPED.knots.items()}
    assert fitted.log_odds_of(usual, 0) == pytest.approx(SHIPPED.log_odds_of(usual, 0), abs=0.01)
    assert fitted.error_scales == pytest.approx(SHIPPED.error_scales, abs=1e-3)


def test_weights_open_with_their_own_calibration_or_else_the_shipped_one(tmp_path):
    SAHomo().save_pretrained(tmp_path)
    (tmp_path / CALIBRATION).write_text(json.dumps(SHIPPED.to_dict() | {"least_probability": 0.5}))
    assert SAHomo.from_pretrained(tmp_path).calibration.least_probability == 0.5
    for damage in ({"format_version": 3}, {"knots": {}}, {"error_spread": "wide"}):
        (tmp_path / CALIBRATION).write_text(json.dumps(SHIPPED.to_dict() | damage))
        with pytest.raises(InputError, match=CALIBRATION):
            SAHomo.from_pretrained(tmp_path)
    (tmp_path / CALIBRATION).unlink()
    assert SAHomo.from_pretrained(tmp_path).calibration == SHIPPED
