"""The search for a motion in one view of a pair: propose, refine, score, decide."""

import numpy as np

from tp3d_apredator.models.apredator import APredator
from tp3d_apredator.pose.consensus import Window
from tp3d_apredator.pose.decide import Verdict, decide
from tp3d_apredator.pose.hypotheses import Hypothesis, ranked, refine_all
from tp3d_apredator.pose.propose import propose, repeats_of
from tp3d_apredator.pose.score import score
from tp3d_apredator.pose.seabed import SurfacePair


def search(model: APredator, clouds: list[np.ndarray], window: Window, dof: int) -> Verdict:
    pair = SurfacePair(clouds)
    hypotheses: list[Hypothesis] = []
    for is_glance, proposals in propose(model, pair, window, dof):
        hypotheses = refine_all(proposals, hypotheses, pair, window, dof)
        if any(hypothesis.is_firm if is_glance else hypothesis.is_exact for hypothesis in hypotheses):
            break
    for best in ranked(hypotheses, pair)[:1]:
        hypotheses = refine_all(repeats_of(best, pair), hypotheses, pair, window, dof)
    places = ranked(hypotheses, pair)
    return decide(places, score(places, pair, window) if places else None, pair, model.calibration)
