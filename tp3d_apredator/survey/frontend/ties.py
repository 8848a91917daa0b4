"""Finding a survey's ties: register the overlaps, solve, try again what the solution brought closer."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from pathlib import Path

import numpy as np
from scipy.spatial import cKDTree

from tp3d_apredator.survey.backend.biases import SENSOR_TERMS
from tp3d_apredator.survey.backend.solve import remaining, solve
from tp3d_apredator.survey.corrections import COLUMNS, DX, DY, DZ, K2, K4, KH, ROLL, YAW, uncorrect
from tp3d_apredator.survey.frontend.clouds import Measured
from tp3d_apredator.survey.frontend.loop_closures import register_pair
from tp3d_apredator.survey.frontend.overlaps import REACH, Pair, find_pairs
from tp3d_apredator.survey.frontend.patches import measure_patches
from tp3d_apredator.survey.ties import CONTRADICTED, UNCLOSED, Ties
from tp3d_apredator.survey.track import Piece, Track
from tp3d_apredator.survey.workers import Workers

# Lengths are in swath widths.
_WIDE_REACH, _RETRY_REACH, _PATCH_MARGIN = 1.5, 0.25, 0.01
_RETRY_AFTER = 0.03  # A refused pair is tried again once the solve has moved its sides this far apart.
_ROUNDS, _PATCH_ROUNDS = 6, 5
_ENOUGH_CLOSED = 0.6  # Of the first pairs tried. If fewer are, the swaths are levelled.
_LEVELS = [DZ, ROLL, K2, K4, KH]
_SETTLED = 1.0  # In soundings' spacings. Once a solve moves the ties less, one more pass is enough.
_TILTS = 0.01, 0.001  # That roll and refraction leave between two passes: at first, and once solved for.
_WIDE_PARTNERS, _WIDE_TRIES = 2, 3  # Legs for each leg, and pairs for each of those. Such pairs are slow.
# On a plain, roll and refraction can match by chance. A weaker answer needs another pair to confirm it.
_SURE_EVIDENCE = 150.0
_CONFIRMING_RANGE, _STRAIN = 3.0, 0.05
_EXPECTED = 0.02  # A search over the whole reach rarely ends this near the right place by chance.
_WORTH_SOLVING = 1.05  # The growth in ties that may bring still more into place.
_NO_OFFSET = np.full(3, np.nan), np.full((2, 2), np.nan), np.zeros(2), np.nan
_UNCONFIRMED = "the evidence is weak, and no other pair confirms it"


@dataclass
class _Attempt:
    pair: Pair
    result: Measured  # Its ties are as recorded: with a place and an offset for the two corrected points.
    gap: np.ndarray  # The source's correction less the targets', at the time.
    doubt: str = _UNCONFIRMED

    @property
    def is_trusted(self) -> bool:
        return bool(self.result.ties) and not self.doubt


class TieFinder:
    """``register`` and ``polish`` may be replaced by functions of the same arguments."""

    def __init__(self, track: Track, workers: Workers, weights: Path | None = None) -> None:
        self.track, self.workers = track, workers
        self.register: Callable[..., Measured] = partial(register_pair, weights=weights)
        self.polish: Callable[..., Measured] = measure_patches
        self.corrections = track.no_corrections()
        self.groups = np.full(len(track.legs), -1)
        self.attempts: list[list[_Attempt]] = [[] for _ in track.submaps]  # By source.
        self.legs, self.widths = track.submap_legs, track.submap_widths

    def find(self, max_shift: float | None = None) -> Ties:
        self.search(max_shift)
        return self.refine()

    def search(self, max_shift: float | None = None) -> None:
        """Close loops with ``register``, in rounds, until one brings no new tie."""
        reaches = REACH * self.widths if max_shift is None else np.full(len(self.widths), max_shift)
        gained = self._try("registering", [p for p in self._pairs(reaches) if p.source % 2 == 0], reaches)
        if sum(attempt.is_trusted for attempt in self._all()) < _ENOUGH_CLOSED * len(self._all()):
            self._level()
        gained |= self._try("registering the rest", self._worth_trying(reaches), reaches)
        may_widen = max_shift is None
        for number in range(2, _ROUNDS + 1):
            if gained:
                near = np.minimum(_RETRY_REACH * self.widths, reaches)
                gained = self._try(f"registering, round {number}", self._worth_trying(near), near)
            elif may_widen:
                wide, may_widen = _WIDE_REACH * self.widths, False
                gained = self._try("searching further", self._between_groups(wide), wide)

    def refine(self) -> Ties:
        """Tie the patches of every overlap between joined legs, and list the overlaps with no tie."""
        # A guess that no patch bears out is refused after all.
        for attempt in self._all():
            attempt.doubt = attempt.result.reason or attempt.doubt
        closures, is_last = [attempt for attempt in self._all() if attempt.is_trusted], False
        if not (self.groups >= 0).any():  # On a plain, nothing shows that the passes overlap at all.
            return _ties(closures + self._refusals(closures))
        spacing = max(self.track.width / 200, *(line.spacing for line in self.track.lines))
        solution = None
        for number in range(1, _PATCH_ROUNDS + 1):
            tied = self._patches(f"refining, pass {number}", _TILTS[number > 1], closures)
            if is_last or number == _PATCH_ROUNDS or not tied:
                break
            solution = solve(self.track, ties := _ties(tied), start=solution)
            moves = (solution.misses - remaining(self.track, ties, self.corrections))[
                ties.placing(self.track.width)
            ]
            self._adopt(solution.corrections, list(range(COLUMNS)))
            is_last = not len(moves) or np.quantile(np.hypot(*moves[:, :2].T), 0.9) < _SETTLED * spacing
        ties = _ties(tied + self._refusals([a for a in tied if self._is_joined(a.pair)]))
        own, other = self.groups[self.track.leg[[ties.source, ties.target]]]
        return ties._replace(note=np.where(ties.use & ((own != other) | (own < 0)), UNCLOSED, ties.note))

    def _patches(self, stage: str, tilt: float, closures: list[_Attempt]) -> list[_Attempt]:
        """The ties of the overlaps' patches, and the closures of those that have none."""
        pairs = [
            pair
            for pair in find_pairs(self.track, self.corrections, 0 * self.widths)
            if self._is_joined(pair) or not self.track.is_reference[self._pings(pair)[1]]
        ]
        methods = [partial(self.polish, tilt=tilt, is_joined=self._is_joined(pair)) for pair in pairs]
        results = self._measure(stage, methods, pairs, _PATCH_MARGIN * self.widths)
        tied = [_Attempt(p, r, self._gap(p), "") for p, r in zip(pairs, results, strict=True) if r.ties]
        overlaps = _overlaps(tied)
        return tied + [closure for closure in closures if not _is_among(closure.pair, overlaps)]

    def _level(self) -> None:
        """Roll and refraction hide gentle relief from ``register``, but they can be solved for first."""
        closures = [attempt for attempt in self._all() if attempt.is_trusted]
        tied = self._patches("levelling", _TILTS[0], closures)
        self._adopt(solve(self.track, _ties(tied)).corrections, _LEVELS)
        for attempt in self._all() if self.corrections[:, ROLL].any() else ():
            attempt.gap = np.full(2, np.inf)

    def _adopt(self, corrections: np.ndarray, columns: list[int]) -> None:
        """Of dz, only each leg's mean: ties measured on a false ripple of the tide would bear it out."""
        self.corrections[:, columns] = corrections[:, columns]
        for leg in self.track.legs:
            self.corrections[leg, DZ] = self.corrections[leg, DZ].mean()

    def _is_joined(self, pair: Pair) -> bool:
        own, other = self.groups[self.legs[[pair.source, pair.targets.start]]]
        return bool(own == other >= 0)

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

    def _worth_trying(self, reaches: np.ndarray) -> list[Pair]:
        """The pairs that are new or have been moved, unless closures nearby already bring them together."""
        is_tied = np.zeros(len(self.widths), bool)
        for attempt in (attempt for attempt in self._all() if attempt.is_trusted):
            targets = attempt.pair.targets
            target = np.searchsorted(self.track.submap_starts[targets], attempt.result.ties[0][1], "right")
            is_tied[[attempt.pair.source, targets[max(int(target) - 1, 0)]]] = True
        is_near, adjoins = is_tied.copy(), np.diff(self.track.submap_runs) == 0
        is_near[1:] |= is_tied[:-1] & adjoins
        is_near[:-1] |= is_tied[1:] & adjoins
        return [
            pair
            for pair in self._pairs(reaches)
            if not (
                self._is_joined(pair) and is_near[[pair.source, pair.targets[len(pair.targets) // 2]]].all()
            )
            and all(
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
            if not self._is_joined(pair):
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
        self, stage: str, methods: Sequence[Callable[..., Measured]], pairs: list[Pair], reaches: np.ndarray
    ) -> list[Measured]:
        piece: Callable[[int], Piece] = partial(self.track.piece, corrections=self.corrections)
        jobs = {
            f"{source} {targets.start}-{targets.stop}": partial(
                method, piece(source), list(map(piece, targets)), reaches[source]
            )
            for method, (source, targets, _) in zip(methods, pairs, strict=True)
        }
        return [self._as_recorded(Measured(*result)) for result in self.workers.remembered(stage, jobs)]

    def _as_recorded(self, result: Measured) -> Measured:
        if not result.ties:
            return result
        source, target, here, there, covariance, slope, sigma = map(np.array, zip(*result.ties, strict=True))
        here, there = (
            uncorrect(points, self.track.poses[pings], self.corrections[pings])
            for points, pings in ((here, source), (there, target))
        )
        there[np.isnan(sigma), 2] = np.nan
        columns = source, target, here, there - here, covariance, slope, sigma
        return result._replace(ties=[list(tie) for tie in zip(*columns, strict=True)])

    def _try(self, stage: str, pairs: list[Pair], reaches: np.ndarray) -> bool:
        """Whether that gave more ties to trust."""
        before = sum(attempt.is_trusted for attempt in self._all())
        results = self._measure(stage, [self.register] * len(pairs), pairs, reaches)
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
            solution, used = solve(self.track, ties._replace(use=use), without=SENSOR_TERMS), use
            own, other = solution.groups[self.track.leg[[ties.source, ties.target]]]
            is_expected = np.hypot(*solution.misses[:, :2].T) < _EXPECTED * self.widths[sources]
            use = used | (is_expected & (own == other) & (own >= 0))
            if use.sum() <= _WORTH_SOLVING * used.sum():
                break
        columns = [DX, DY, YAW] if self.corrections[:, ROLL].any() else [DX, DY, DZ, YAW]
        self._adopt(solution.corrections, columns)
        self.groups = solution.groups
        for attempt, was_used, is_kept in zip(answered, used, solution.kept | (use & ~used), strict=True):
            doubt = attempt.result.reason or (CONTRADICTED if was_used else _UNCONFIRMED)
            attempt.doubt = "" if is_kept else doubt

    def _confirmed(self, ties: Ties, sources: np.ndarray) -> np.ndarray:
        """Whether another submap nearby found the same two legs as far apart."""
        a, b = (
            cKDTree(ties.place[:, :2])
            .query_pairs(_CONFIRMING_RANGE * self.track.width, output_type="ndarray")
            .T
        )
        legs = self.track.leg[np.column_stack([ties.source, ties.target])]
        apart = np.hypot(*(ties.place[a] - ties.place[b])[:, :2].T)
        allowed = _STRAIN * apart + np.hypot(ties.deviations[a], ties.deviations[b])
        agree = np.hypot(*(ties.offset[a] - ties.offset[b])[:, :2].T) < allowed
        agree &= (legs[a] == legs[b]).all(axis=1) & (sources[a] != sources[b])
        return np.isin(np.arange(len(legs)), [a[agree], b[agree]])

    def _refusals(self, tied: list[_Attempt]) -> list[_Attempt]:
        """The last word on each overlap that gave no tie to trust."""
        refusals, overlaps = [], _overlaps(tied)
        for pair in find_pairs(self.track, self.corrections, 0 * self.widths):
            for last in self._earlier(pair)[-1:] if not _is_among(pair, overlaps) else ():
                *place, ping = pair.near.mean(axis=0)
                pings = self._pings(pair)
                blank = [pings[0] + round(ping), pings[1], place, *_NO_OFFSET]
                result = last.result._replace(ties=[blank]) if last.result.reason else last.result
                refusals.append(_Attempt(pair, result, last.gap, result.reason or last.doubt))
        return refusals


def _overlaps(attempts: list[_Attempt]) -> set[tuple[int, int]]:
    return {(a.pair.source, target) for a in attempts for target in a.pair.targets}


def _is_among(pair: Pair, overlaps: set[tuple[int, int]]) -> bool:
    return any((pair.source, target) in overlaps for target in pair.targets)


def _ties(attempts: list[_Attempt]) -> Ties:
    in_order = enumerate(attempts, 1)
    return Ties.from_rows(
        [(pair, *tie, a.is_trusted, a.doubt) for pair, a in in_order for tie in a.result.ties]
    )
