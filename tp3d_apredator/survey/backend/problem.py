"""A survey's horizontal or vertical problem as a pose graph, and the parts of its answer that hold up."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy import sparse

from tp3d_apredator.survey.backend import biases
from tp3d_apredator.survey.backend.biases import APPLIED, NONE_FOUND, OFF, UNDETERMINED, Bias, Term, effect
from tp3d_apredator.survey.backend.pose_graph import Fit, SplinePoseGraph
from tp3d_apredator.survey.backend.priors import DriftPrior
from tp3d_apredator.survey.corrections import COLUMNS, DZ, YAW, jacobians
from tp3d_apredator.survey.ties import Ties
from tp3d_apredator.survey.track import Track

_FOLDS = 5
_NOTICEABLE = 3.0  # Drift is plain if the offsets' mean square is this many times what the fit leaves,
_FORESEEN = 0.7  # and borne out if it leaves this share of that of the ties left out.
_MATTERS = 8.0  # Log evidence.
_CHANGED = 3.5  # Deviations from the commonest depth difference against a reference.
_NIL = 1e-9  # The deviation of an unknown that is switched off.


class Problem:
    """The unknowns are the splines' knots, each leg's own offset, and the ``terms``."""

    def __init__(
        self,
        track: Track,
        ties: Ties,
        axes: list[int],
        is_free: np.ndarray,
        terms: list[Term],
        offsets: np.ndarray,
    ) -> None:
        self.track, self.ties, self.axes, self.terms, self.is_vertical = (
            track,
            ties,
            axes,
            terms,
            axes == [DZ],
        )
        knots = np.flatnonzero(track.basis.T @ ~is_free == 0)
        # A turn counts as the shift that it gives the swath's edge.
        splines = dict.fromkeys(axes, track.width) | ({} if self.is_vertical else {YAW: 2.0})
        columns = [
            sparse.kron(track.basis[:, knots], size * np.eye(COLUMNS)[:, [c]], "coo")
            for c, size in splines.items()
        ]
        legs = [np.arange(leg.start, leg.stop) for leg in track.legs if is_free[leg].all()]
        columns += [effect(track, pings, {axis: track.width}) for pings in legs for axis in axes]
        first = len(knots) * len(splines) + len(legs) * len(axes)
        self.of_term = [
            slice(a, b) for a, b in pairwise(first + np.cumsum([0, *(len(t.effects) for t in terms)]))
        ]
        self.spread = sparse.csr_array(sparse.hstack(columns + [e for term in terms for e in term.effects]))
        self.drift, self.applied = slice(0, first), np.ones(self.spread.shape[1], bool)
        _, self.pairs, counts = np.unique(ties.pair, return_inverse=True, return_counts=True)
        self.graph = SplinePoseGraph(
            self._design(),
            offsets[:, axes] / track.width,
            (ties.sigma_z[:, None, None] ** 2 if self.is_vertical else ties.covariance) / track.width**2,
            counts[self.pairs],
            lambda *gap: track.knot_path(*gap)[knots] / track.width,
            len(knots),
            np.ones(self.spread.shape[1] - first),
        )
        self._is_still = False
        self.biases: list[Bias] = []
        self.unresolved: list[Bias] = []

    def learn(self, start: DriftPrior | None) -> None:
        self.prior, self.weights = self.graph.learn(start)
        on_reference = self.track.is_reference[self.ties.source] | self.track.is_reference[self.ties.target]
        if self.is_vertical and on_reference.sum() >= _FOLDS:
            self._leave_changes_out(on_reference)

    def relinearise(self, exact: np.ndarray) -> None:
        self.graph.offsets = self.graph.offsets + exact[:, self.axes] / self.track.width - self._fit().misses

    def corrections(self) -> np.ndarray:
        spread: np.ndarray = self.spread @ (self._fit().values * self.applied)
        return spread.reshape(-1, COLUMNS)

    def validate(self, may_drift: bool) -> np.ndarray:
        """Keep only what the ties bear out. Return how much more each misses by when its pair is left out."""
        count = self.pairs.max() + 1
        self.folds = np.random.default_rng(0).permutation(count)[self.pairs] % _FOLDS
        self._choose_terms()
        fit, misses = self._fit(), self._held_out(self.prior)
        still = _stilled(self.prior)
        unmoved = self._held_out(still)
        before, after, inside = (
            self.weights @ self.graph.squares(m, self.prior) for m in (unmoved, misses, fit.misses)
        )
        gain = fit.evidence - self.graph.fit(still, self.weights).evidence
        is_plain = before > _NOTICEABLE * inside and gain > _MATTERS
        if count < 2 * _FOLDS:  # Too few pairs to leave some out, so the check soundings must decide.
            drifts = gain > 0
        else:  # Splines can chase an error across the swath, but not foresee it.
            drifts = after < _FORESEEN * before or (is_plain and not self.is_vertical)
        if self.is_vertical:
            self.biases += self._tides(fit, (APPLIED if drifts else NONE_FOUND) if may_drift else OFF)
        self.applied[self.drift] = drifts and may_drift
        if not drifts:
            self._is_still, misses = True, unmoved
        more: np.ndarray = (misses - self._fit().misses) * self.track.width
        return more

    def _fit(self) -> Fit:
        return self.graph.fit(_stilled(self.prior) if self._is_still else self.prior, self.weights)

    def _without_folds(self, prior: DriftPrior) -> list[Fit]:
        return [self.graph.fit(prior, self.weights * (self.folds != fold)) for fold in np.unique(self.folds)]

    def _held_out(self, prior: DriftPrior) -> np.ndarray:
        """Each tie's miss when a fifth of the pairs, its own among them, are left out."""
        misses = np.array([fit.misses for fit in self._without_folds(prior)])
        return misses[self.folds, np.arange(len(self.folds))]

    def _choose_terms(self) -> None:
        if not self.terms:
            return
        fit, unknowns = self._fit(), np.arange(self.drift.stop, len(self.applied))
        covariance = fit.covariance(sparse.eye_array(len(self.applied), format="csr")[unknowns])
        formal = np.zeros(len(self.applied))
        formal[unknowns] = np.sqrt(covariance.diagonal())
        # The ties of a pair share errors, which the jackknife sees and the covariance does not.
        folds = np.array([fold.values for fold in self._without_folds(self.prior)])
        scattered = np.maximum(formal, np.sqrt((len(folds) - 1) * folds.var(axis=0)))
        firsts = np.array([own.start for own in self.of_term]) - self.drift.stop
        correlations = covariance[np.ix_(firsts, firsts)] / np.outer(*[formal[unknowns][firsts]] * 2)

        # A jump rests on the few pairs around it, so leaving those out says nothing.
        sigmas = [
            (formal if t.name == "jumps" else scattered)[own]
            for t, own in zip(self.terms, self.of_term, strict=True)
        ]
        estimates = [fit.values[own] for own in self.of_term]
        statuses = biases.judge(self.terms, estimates, sigmas, self.prior.slack)
        matters = self._keep(statuses, APPLIED, UNDETERMINED) > self._keep(statuses, APPLIED) + _MATTERS
        if matters and self.is_vertical:  # They stay in the solve, or the tide would be blamed for them.
            self._keep(statuses, APPLIED, UNDETERMINED)
        elif matters:  # Whatever their cause, they are errors of position, which the drift can take up.
            self.learn(self.prior)
        values = self._fit().values
        for index, (term, own, status) in enumerate(zip(self.terms, self.of_term, statuses, strict=True)):
            self.applied[own] = status == APPLIED
            rivals = biases.rivals_of(
                index, self.terms, correlations[index], "tide" if self.is_vertical else "drift"
            )
            estimate = values[own] if status == APPLIED else estimates[index]
            self.biases += [biases.describe(term, estimate, sigmas[index], status, rivals)] * bool(term.name)
        self.unresolved = [
            b for b in self.biases if b.status == UNDETERMINED and (matters or b.name == "jumps")
        ]

    def _keep(self, statuses: list[str], *wanted: str) -> float:
        """Switch the other terms off, and return the evidence."""
        sizes = [1.0 if status in wanted else _NIL for status in statuses]
        self.graph.term_sizes = np.repeat(sizes, [len(term.effects) for term in self.terms])
        return self._fit().evidence

    def _tides(self, fit: Fit, status: str) -> list[Bias]:
        """Each line's mean dz. Ties cannot see the level that all share, unless a line is held still."""
        track = self.track
        tied = np.isin(track.leg, track.leg[[self.ties.source, self.ties.target]])
        sections = [section for section in track.sections if tied[section.start]]
        lengths = np.array([section.stop - section.start for section in sections])
        rows = np.repeat(np.arange(len(sections)), lengths), COLUMNS * np.flatnonzero(tied) + DZ
        average = sparse.csr_array(
            (np.repeat(1 / lengths, lengths), rows), (len(sections), self.spread.shape[0])
        )
        means = average @ self.spread
        moves = means.count_nonzero(axis=1) > 0
        centring = np.eye(len(sections)) - moves.all() * lengths / lengths.sum()
        sigmas = np.sqrt((centring @ fit.covariance(means) @ centring.T).diagonal().clip(0))
        return [
            Bias("tide", track.label(section), float(value), float(sigma), "", status)
            for section, value, sigma, is_free in zip(
                sections, means @ fit.values, sigmas, moves, strict=True
            )
            if is_free
        ]

    def _leave_changes_out(self, on_reference: np.ndarray) -> None:
        """Fit the survey to itself. Where it then stands off the reference oddly, the seabed changed."""
        misses = self.graph.fit(self.prior, self.weights * ~on_reference).misses[:, 0]
        ordered = np.sort(misses[on_reference])
        lows, highs = ordered[: (len(ordered) + 1) // 2], ordered[len(ordered) // 2 :]
        densest = np.argmin(highs - lows)
        scatter = np.hypot(0.74 * (highs - lows)[densest], np.sqrt(self.graph.covariances[:, 0, 0]))
        has_changed = on_reference & (np.abs(misses - (highs + lows)[densest] / 2) > _CHANGED * scatter)
        self.graph.allowed = ~has_changed
        self.prior, self.weights = self.graph.learn(self.prior)

    def _design(self) -> sparse.csr_array:
        """How the unknowns close each offset: by moving its source onward, or its target back."""
        ties, count = self.ties, len(self.ties.pair) * len(self.axes)
        ends = []
        for points, pings in (
            (ties.place, ties.source),
            (ties.place + np.nan_to_num(ties.offset), ties.target),
        ):
            moves = jacobians(points, self.track.poses[pings])
            moves[:, DZ] -= np.einsum("ti,tic->tc", ties.slope, moves[:, :2])
            columns = np.repeat(COLUMNS * pings, len(self.axes))[:, None] + np.arange(COLUMNS)
            entries = moves[:, self.axes].ravel(), columns.ravel(), COLUMNS * np.arange(count + 1)
            ends.append(sparse.csr_array(entries, (count, self.spread.shape[0])))
        design = sparse.csr_array((ends[0] - ends[1]) @ self.spread / self.track.width)
        design.eliminate_zeros()
        return design


def _stilled(prior: DriftPrior) -> DriftPrior:
    return replace(prior, shift=_NIL, turn=_NIL, offset=_NIL)
