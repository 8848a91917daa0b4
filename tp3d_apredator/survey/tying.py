"""Finding a survey's ties: register the overlaps, solve, try again what the solution brought closer."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from pathlib import Path

import numpy as np
from scipy.spatial import cKDTree

from tp3d_apredator.survey.clouds import Measured
from tp3d_apredator.survey.measure import register_pair
from tp3d_apredator.survey.overlaps import Pair, find_pairs
from tp3d_apredator.survey.patches import measure_patches
from tp3d_apredator.survey.solve import solve
from tp3d_apredator.survey.ties import CONTRADICTED, Ties
from tp3d_apredator.survey.track import Piece, Track
from tp3d_apredator.survey.workers import Workers

# Lengths are in swath widths.
_REACH, _WIDE_REACH, _RETRY_REACH, _PATCH_MARGIN = 0.4, 1.5, 0.25, 0.01
_RETRY_AFTER = 0.03  # A refused pair is tried again once the solve has moved its sides this far apart.
_ROUNDS, _PATCH_ROUNDS = 6, 2
_WIDE_PARTNERS, _WIDE_TRIES = 2, 3  # Legs for each leg, and pairs for each of those. Such pairs are slow.
# On a plain, roll and refraction can match by chance. A weaker answer needs another pair to confirm it.
_SURE_EVIDENCE = 150.0
_CONFIRMING_RANGE, _STRAIN = 3.0, 0.05
_EXPECTED = 0.02  # A search over the whole reach rarely ends this near the right place by chance.
_WORTH_SOLVING = 1.05  # The growth in ties that may bring still more into place.
_NO_OFFSET = np.full(3, np.nan), np.full((2, 2), np.nan), np.nan
_UNCONFIRMED = "the evidence is weak, and no other pair confirms it"


@dataclass
class _Attempt:
    pair: Pair
    result: Measured
    gap: np.ndarray  # The source's correction less the targets', at the time.
    doubt: str = _UNCONFIRMED

    @property
    def is_trusted(self) -> bool:
        return bool(self.result.ties) and not self.doubt


class TieFinder:
    """``register`` and ``polish`` take a source piece, target pieces and a reach."""

    def __init__(self, track: Track, workers: Workers, weights: Path | None = None) -> None:
        self.track, self.workers = track, workers
        self.register: Callable[..., Measured] = partial(register_pair, weights=weights)
        self.polish: Callable[..., Measured] = measure_patches
        self.corrections = np.zeros((len(track.line), 4))
        self.groups = np.full(len(track.legs), -1)
        self.attempts: list[list[_Attempt]] = [[] for _ in track.submaps]  # By source.
        self.legs, self.widths = track.submap_legs, track.submap_widths

    def find(self, max_shift: float | None = None) -> Ties:
        self.search(max_shift)
        return self.refine()

    def search(self, max_shift: float | None = None) -> None:
        """Register the pairs, in rounds, until one brings no new tie."""
        reaches = _REACH * self.widths if max_shift is None else np.full(len(self.widths), max_shift)
        may_widen, gained = max_shift is None, self._try("registering", self._pairs(reaches), reaches)
        for number in range(2, _ROUNDS + 1):
            if gained:
                near = np.minimum(_RETRY_REACH * self.widths, reaches)
                gained = self._try(f"registering, round {number}", self._worth_retrying(near), near)
            elif may_widen:
                wide, may_widen = _WIDE_REACH * self.widths, False
                gained = self._try("searching further", self._between_groups(wide), wide)

    def refine(self) -> Ties:
        """Replace each trusted pair's tie by those of its patches, and list the overlaps that have none."""
        trusted = [attempt for attempt in self._all() if attempt.is_trusted]
        for number in range(1, _PATCH_ROUNDS + 1):
            if number > 1:
                self.corrections = solve(self.track, _ties(trusted)).corrections
            pairs = [attempt.pair for attempt in trusted]
            results = self._measure(
                f"refining, pass {number}", self.polish, pairs, _PATCH_MARGIN * self.widths
            )
            for attempt, result in zip(trusted, results, strict=True):
                attempt.result = result if result.ties else attempt.result
        for attempt in trusted:  # A guess that no patch bore out is refused after all.
            attempt.doubt = attempt.result.reason
        return _ties([attempt for attempt in trusted if attempt.is_trusted] + self._refusals())

    def _all(self) -> list[_Attempt]:
        return [attempt for attempts in self.attempts for attempt in attempts]

    def _pairs(self, reaches: np.ndarray) -> list[Pair]:
        """The pairs within reach that have no trusted tie yet."""
        pairs = find_pairs(self.track, self.corrections, reaches)
        return [pair for pair in pairs if not any(attempt.is_trusted for attempt in self._earlier(pair))]

    def _earlier(self, pair: Pair) -> list[_Attempt]:
        return [a for a in self.attempts[pair.source] if set(a.pair.targets).intersection(pair.targets)]

    def _pings(self, pair: Pair) -> np.ndarray:
        """The first ping of the source, and of the middle target."""
        return self.track.submap_starts[[pair.source, pair.targets[len(pair.targets) // 2]]]

    def _gap(self, pair: Pair) -> np.ndarray:
        pings = self._pings(pair)
        gap: np.ndarray = self.corrections[pings[0], :2] - self.corrections[pings[1], :2]
        return gap

    def _worth_retrying(self, reaches: np.ndarray) -> list[Pair]:
        return [
            pair
            for pair in self._pairs(reaches)
            if all(
                np.hypot(*(self._gap(attempt.pair) - attempt.gap)) > _RETRY_AFTER * self.widths[pair.source]
                for attempt in self._earlier(pair)
            )
        ]

    def _between_groups(self, reaches: np.ndarray) -> list[Pair]:
        """For each leg, a few pairs with the nearest legs that no chain of ties joins it to."""
        middles = np.array([submap.origin[:2] for submap in self.track.submaps]).reshape(-1, 2)
        by_legs: dict[tuple[int, int], list[tuple[float, Pair]]] = defaultdict(list)
        for pair in self._pairs(reaches):
            own, other = self.legs[[pair.source, pair.targets.start]]
            if self.groups[own] < 0 or self.groups[own] != self.groups[other]:
                distance = np.hypot(*(middles[pair.targets] - middles[pair.source]).T).min()
                by_legs[own, other].append((distance, pair))
        ranked = {legs: sorted(pairs, key=itemgetter(0))[:_WIDE_TRIES] for legs, pairs in by_legs.items()}
        chosen, partners = [], Counter[int]()
        for legs in sorted(ranked, key=lambda legs: ranked[legs][0][0]):
            if min(partners[leg] for leg in legs) < _WIDE_PARTNERS:
                partners.update(legs)
                chosen += [pair for _, pair in ranked[legs]]
        return chosen

    def _measure(
        self, stage: str, method: Callable[..., Measured], pairs: list[Pair], reaches: np.ndarray
    ) -> list[Measured]:
        piece: Callable[[int], Piece] = partial(self.track.piece, corrections=self.corrections)
        jobs = {
            f"{source} {targets.start}-{targets.stop}": (
                piece(source),
                list(map(piece, targets)),
                reaches[source],
            )
            for source, targets, _ in pairs
        }
        return [Measured(*result) for result in self.workers.remembered(stage, method, jobs)]

    def _try(self, stage: str, pairs: list[Pair], reaches: np.ndarray) -> bool:
        """Whether that gave more ties to trust."""
        before = sum(attempt.is_trusted for attempt in self._all())
        results = self._measure(stage, self.register, pairs, reaches)
        for pair, result in zip(pairs, results, strict=True):
            for earlier in self._earlier(pair) if result.ties else ():  # No overlap may count twice.
                earlier.result = Measured([], earlier.result.reason or earlier.doubt)
            self.attempts[pair.source].append(_Attempt(pair, result, self._gap(pair)))
        if any(result.ties for result in results):
            self._judge([attempt for attempt in self._all() if attempt.result.ties])
        return sum(attempt.is_trusted for attempt in self._all()) > before

    def _judge(self, answered: list[_Attempt]) -> None:
        """Solve from the sure answers, then add the weak or refused ones that lie where those put them."""
        ties = _ties(answered)
        sources, passed = np.array([(a.pair.source, not a.result.reason) for a in answered]).T
        use = np.array([a.result.evidence > _SURE_EVIDENCE or a.is_trusted for a in answered])
        use[passed > 0] |= self._confirmed(ties.take(passed > 0), sources[passed > 0])
        for _ in range(_ROUNDS):
            solution, used = solve(self.track, ties._replace(use=use)), use
            own, other = solution.groups[self.track.leg[[ties.source, ties.target]]]
            is_expected = np.hypot(*solution.misses[:, :2].T) < _EXPECTED * self.widths[sources]
            use = used | (is_expected & (own == other) & (own >= 0))
            if use.sum() <= _WORTH_SOLVING * used.sum():
                break
        self.corrections, self.groups = solution.corrections, solution.groups
        for attempt, was_used, is_kept in zip(answered, used, solution.kept | (use & ~used), strict=True):
            doubt = attempt.result.reason or (CONTRADICTED if was_used else _UNCONFIRMED)
            attempt.doubt = "" if is_kept else doubt

    def _confirmed(self, ties: Ties, sources: np.ndarray) -> np.ndarray:
        """Whether another submap nearby found the same two legs as far apart."""
        a, b = cKDTree(ties.place).query_pairs(_CONFIRMING_RANGE * self.track.width, output_type="ndarray").T
        legs = self.track.leg[np.column_stack([ties.source, ties.target])]
        deviations = np.sqrt(np.trace(ties.covariance, axis1=1, axis2=2))
        apart = np.hypot(*(ties.place[a] - ties.place[b]).T)
        allowed = _STRAIN * apart + np.hypot(deviations[a], deviations[b])
        agree = np.hypot(*(ties.offset[a] - ties.offset[b])[:, :2].T) < allowed
        agree &= (legs[a] == legs[b]).all(axis=1) & (sources[a] != sources[b])
        return np.isin(np.arange(len(legs)), [a[agree], b[agree]])

    def _refusals(self) -> list[_Attempt]:
        """The last word on each overlap that gave no tie to trust."""
        refusals = []
        for pair in self._pairs(0 * self.widths):
            for last in self._earlier(pair)[-1:]:
                x, y, _, ping = pair.near.mean(axis=0)
                pings = self._pings(pair)
                blank = [pings[0] + round(ping), pings[1], (x, y), *_NO_OFFSET]
                result = last.result._replace(ties=[blank]) if last.result.reason else last.result
                refusals.append(_Attempt(pair, result, last.gap, result.reason or last.doubt))
        return refusals


def _ties(attempts: list[_Attempt]) -> Ties:
    in_order = enumerate(attempts, 1)
    return Ties.from_rows(
        [(pair, *tie, a.is_trusted, a.doubt) for pair, a in in_order for tie in a.result.ties]
    )
