import json
from dataclasses import replace

import numpy as np
import pytest

from tests.apredator.seabeds import survey
from tp3d_apredator import APredator, InputError, register
from tp3d_apredator.calibration import ERRORS, QUESTIONS, chance_of, read_calibration, shipped_calibration
from tp3d_apredator.training.calibrate import Outcome, collect, fit_calibration

SHIPPED = shipped_calibration()
NAMES = {name for names in QUESTIONS.values() for name in names}


def outcomes(count, deviation=1.0):
    """Strong fits, which are right if they have no rival, and whose errors have this deviation."""
    rng, sources = np.random.default_rng(0), np.zeros((len(ERRORS), 4, 4))
    sources[ERRORS.index("surface noise")] = np.eye(4)
    for example, lead in enumerate(-rng.random(count) / 2):
        measured = dict.fromkeys(NAMES, 2.0) | {"lead": lead, "lead among equals": lead}
        yield Outcome(example, False, measured, bool(lead > -0.2), rng.normal(0, deviation, 4), sources)


def wrongly_decided(calibration, examples):
    chances = (chance_of(*calibration.log_odds(o.measurements).values()) for o in examples)
    return np.mean(
        [(p >= calibration.least_chance) != o.is_right for p, o in zip(chances, examples, strict=True)]
    )


def test_the_odds_against_add_up():
    assert chance_of(np.log(4), np.log(2)) == pytest.approx(1 / (1 + 1 / 4 + 1 / 2))
    assert chance_of(1e4, -1e4) == 0


def test_the_fit_learns_the_decision_and_the_errors_size():
    examples = list(outcomes(800, deviation=5))
    fitted = fit_calibration(SHIPPED, examples, 1.0)
    assert wrongly_decided(fitted, examples) < 0.2 < 0.5 < wrongly_decided(SHIPPED, examples)
    assert fitted.error_scales["surface noise"] == pytest.approx(5 * 2.57 / 3, rel=0.15)  # Covers 96 %.


def test_a_few_pairs_change_little():
    fitted = fit_calibration(SHIPPED, list(outcomes(4, deviation=5)), 0.002)
    for question in QUESTIONS:
        assert fitted.weights[question] == pytest.approx(SHIPPED.weights[question], abs=0.05)
    assert fitted.error_scales == pytest.approx(SHIPPED.error_scales, rel=0.05)


def test_examples_are_labelled_and_measured():
    found = collect(APredator(), [], range(4))
    assert {o.is_right for o in found} == {False, True} and all(o.measurements.keys() == NAMES for o in found)


def test_a_model_keeps_its_calibration_and_register_obeys_it(tmp_path):
    model, clouds = APredator(), (survey(), survey(west=50))
    model.save_pretrained(tmp_path)
    assert not (tmp_path / "calibration.json").exists() and read_calibration(tmp_path) == SHIPPED
    usual = register(*clouds, 20, 5, model=model)
    model.calibration = replace(SHIPPED, error_scales={k: 2 * x for k, x in SHIPPED.error_scales.items()})
    model.save_pretrained(tmp_path)
    model = APredator.from_pretrained(tmp_path)
    np.testing.assert_allclose(register(*clouds, 20, 5, model=model).covariance, 4 * usual.covariance)
    model.calibration = replace(SHIPPED, least_chance=1.0)
    assert not register(*clouds, 20, 5, model=model)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 2}, "version 2"), ({"weights": {}}, "damaged"), ({"least_chance": np.nan}, "damaged")],
)
def test_an_unusable_file_is_named(tmp_path, change, message):
    SHIPPED.save(tmp_path)
    path = tmp_path / "calibration.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=message):
        read_calibration(tmp_path)
