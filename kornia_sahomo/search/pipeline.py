"""Propose, refine, score, decide."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from kornia_sahomo import geometry
from kornia_sahomo.calibration import Calibration
from kornia_sahomo.errors import InputError
from kornia_sahomo.geometry import Motion
from kornia_sahomo.models.network import Network
from kornia_sahomo.pyramid import Pyramid
from kornia_sahomo.result import HomographyResult
from kornia_sahomo.search.decide import Scored, Verdict, choose, conclude, doubt_about_image
from kornia_sahomo.search.hypothesis import EXACT, Hypothesis, distinct
from kornia_sahomo.search.propose import pair_rounds
from kornia_sahomo.search.refine import finish, refine
from kornia_sahomo.search.repeats import walk_lattice
from kornia_sahomo.search.score import lead, score
from kornia_sahomo.search.shortlist import Round
from kornia_sahomo.threads import in_parallel

_SAME_PLACE, _SAME_PLACE_ALIKE = 0.06, 0.005  # of the shared region's side
_WALKS, _WORTH_A_WALK = 3, 2.8  # leaders in a row that are set against their look-alikes, from this sharpness
_UNLIKE = 0.5  # a mismatch
_NEAR_ODDS = 5.0  # a difference of log-odds
_INITIAL_ERROR = 0.03  # of that side: how far out a caller's rough answer usually is


@dataclass
class HypothesisSearch:
    network: Network
    calibration: Calibration
    area: float  # search pixels that the template could be anywhere in
    motion: Motion = "homography"
    initial: np.ndarray | None = None

    def run(self, rounds: Iterable[Round]) -> Verdict:
        """Rounds of proposals come cheapest first, and the search stops at the first that settles it."""
        verdict, walked = choose(self.calibration, []), list[Hypothesis]()
        for propose, thorough in rounds:
            verdict = self._examine(verdict, propose([x.hypothesis for x in verdict.ranked]))
            for _ in range(_WALKS if verdict.ranked else 0):
                leader = verdict.ranked[0].hypothesis
                if leader.sharpness < _WORTH_A_WALK or leader.is_near(walked, _SAME_PLACE_ALIKE):
                    break
                walked.append(leader)
                verdict = self._examine(verdict, walk_lattice(leader))
            exact = EXACT * (3 if len(verdict.ranked) == 1 else 1)  # look-alikes come nearer than that
            best = verdict.fitting[0].mismatch if verdict.fitting else np.nan
            # Across sensors no exact place will settle a tie, and more rounds only refine one side further.
            if best < exact or (thorough and (verdict.result or best > _UNLIKE)):
                break
        if not verdict.result:
            return verdict
        finished = finish(self.network, verdict.fitting[0], self.motion)
        return conclude(self.calibration, verdict, self.motion, *finished)

    def _examine(self, verdict: Verdict, proposals: list[Hypothesis]) -> Verdict:
        """Refine what is new, keep the best of each place, score them against each other, and decide."""
        known = [x.hypothesis for x in verdict.ranked]
        new = distinct(proposals, _SAME_PLACE_ALIKE, known)
        refined = list(filter(None, in_parallel(lambda x: refine(self.network, x, self.motion), new)))
        if not refined:
            return verdict
        odds = {x: self._scored(x, {}).resemblance(self.calibration) for x in known + refined}
        places: list[Hypothesis] = []
        for x in sorted(odds, key=lambda x: np.log(x.mismatch) - odds[x]):
            alike = bool(x.blocks and x.blocks.alike)
            # A small footprint has few pixels to tell two places apart by.
            near = _SAME_PLACE_ALIKE * min(2.5, x.search.side / x.shared_side) if alike else _SAME_PLACE
            if not x.is_near(places, near, visibly=alike):
                places.append(x)
        others = {x: {y: odds[y] for y in places if y is not x} for x in places}
        return choose(self.calibration, [self._scored(x, others[x], odds[x]) for x in places])

    def _scored(self, hypothesis: Hypothesis, others: dict[Hypothesis, float], odds: float = 0.0) -> Scored:
        """Each of the other places comes with its log-odds of resembling the template."""
        rivals = list(others)
        if self.initial is None:
            area = hypothesis.search.side**2 if hypothesis.swapped else self.area
            places = area / (hypothesis.template.side * hypothesis.zoom) ** 2
            prior = max(-np.log1p(places), self.calibration.least_prior)
        else:
            own = hypothesis.distance(self.initial)
            prior = 2 - 2 * np.log1p((own / _INITIAL_ERROR) ** 2)
            # The caller has chosen among places that look the same.
            rivals = [x for x in rivals if x.distance(self.initial) < 2 * own or _is_better(x, hypothesis)]
        # A place that resembles the template only as chance would cannot take the lead from a likelier one.
        likely = [x for x in rivals if others[x] > min(0, odds - _NEAR_ODDS)]
        return Scored(hypothesis, score(hypothesis, rivals, likely), float(prior))


def _is_better(first: Hypothesis, second: Hypothesis) -> bool:
    return lead(first, second) > 1 or first.mismatch < second.mismatch / 3


def align(
    network: Network,
    calibration: Calibration,
    template: Pyramid,
    search: Pyramid,
    motion: Motion = "homography",
    initial: ArrayLike | None = None,
) -> Verdict:
    """One pair. The caller sets the threads and the evaluation mode."""
    if motion not in get_args(Motion):
        raise InputError(f"the motion must be one of {', '.join(get_args(Motion))}, not {motion!r}")
    if initial is not None:
        initial = np.array(initial, float)
        if initial.shape != (3, 3) or not geometry.is_proper(initial, template.size):
            raise InputError("initial must be a (3, 3) homography that neither mirrors nor collapses")
    if doubt := doubt_about_image(template, "template") or doubt_about_image(search, "search image"):
        return Verdict(HomographyResult(False, doubt))
    rounds = pair_rounds(network, template, search, motion, initial)
    verdict = HypothesisSearch(network, calibration, search.side**2, motion, initial).run(rounds)
    if (found := verdict.result.homography) is None:
        return verdict
    exact = geometry.nearest_motion(found, motion, template.outline)
    return replace(verdict, result=replace(verdict.result, homography=exact))
