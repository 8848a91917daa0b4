"""A survey's horizontal or vertical problem as a pose graph, and the parts of its answer that hold up."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.spatial import cKDTree

from tp3d_apredator.survey.backend import biases
from tp3d_apredator.survey.backend.biases import APPLIED, NONE_FOUND, OFF, UNDETERMINED, Bias, Term, effect
from tp3d_apredator.survey.backend.pose_graph import Fit, SplinePoseGraph
from tp3d_apredator.survey.backend.priors import DriftPrior
from tp3d_apredator.survey.corrections import COLUMNS, DZ, ROLL, YAW, jacobians
from tp3d_apredator.survey.ties import Ties, densest_half
from tp3d_apredator.survey.track import Track

_FOLDS = 5
_NOTICEABLE = 3.0  # Drift is plain if the offsets' mean square is this many times what the fit leaves,
_FORESEEN = 0.7  # and borne out if it leaves this share of that of the ties left out.
_CHANGED = 3.5  # Deviations from the offset that is expected against a reference.
_FRINGE = 9  # A tie and those around it.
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
        self.track, self.ties, self.axes, self.terms = track, ties, axes, terms
        self.is_vertical = axes == [DZ]
        self.on_reference = track.is_reference[ties.source] | track.is_reference[ties.target]
        knots = np.flatnonzero(track.basis.T @ ~is_free == 0)
        # A turn counts as the shift that it gives the swath's edge.
        basis = track.basis[:, knots]
        turn = (ROLL, 2.0 * basis * track.is_swath[:, None]) if self.is_vertical else (YAW, 2.0 * basis)
        splines = [*((axis, track.width * basis) for axis in axes), turn]
        columns = [sparse.kron(spline, np.eye(COLUMNS)[:, [column]], "coo") for column, spline in splines]
        legs = [np.arange(leg.start, leg.stop) for leg in track.legs if is_free[leg].all()]
        legs += [np.flatnonzero(is_free)] * (has_reference := bool(self.on_reference.any()))
        columns += [effect(track, pings, {axis: track.width}) for pings in legs for axis in axes]
        first = len(knots) * len(splines) + len(legs) * len(axes)
        self.of_term = [
            slice(a, b) for a, b in pairwise(first + np.cumsum([0, *(len(t.effects) for t in terms)]))
        ]
        self.spread = sparse.csr_array(sparse.hstack(columns + [e for term in terms for e in term.effects]))
        self.drift, self.applied = slice(0, first), np.ones(self.spread.shape[1], bool)
        if self.is_vertical:  # The swell's roll is known only where passes overlap.
            self.applied[len(knots) : 2 * len(knots)] = False
        _, self.pairs, counts = np.unique(ties.pair, return_inverse=True, return_counts=True)
        self.graph = SplinePoseGraph(
            self._design(),
            offsets[:, axes] / track.width,
            (ties.sigma_z[:, None, None] ** 2 if self.is_vertical else ties.covariance) / track.width**2,
            counts[self.pairs],
            lambda *gap: track.knot_path(*gap)[knots] / track.width,
            len(knots),
            np.ones(self.spread.shape[1] - first),
            has_reference,
        )
        self._is_still = False
        self.biases: list[Bias] = []
        self.unresolved: list[Bias] = []

    def learn(self, known: DriftPrior | None, is_rough: bool) -> None:
        self.prior, self.weights = (
            (known, self.graph.weigh(known)) if known else self.graph.learn(None, is_rough)
        )
        if self.on_reference.sum() >= _FOLDS:
            self._leave_changes_out()

    def relinearise(self, exact: np.ndarray) -> None:
        self.graph.offsets = self.graph.offsets + exact[:, self.axes] / self.track.width - self._fit().misses

    def corrections(self) -> np.ndarray:
        spread: np.ndarray = self.spread @ (self._fit().values * self.applied)
        return spread.reshape(-1, COLUMNS)

    def depth_errors(self) -> np.ndarray:
        """The deviation that the positions, as solved, add to each tie's dz on its slope."""
        errors = self.graph.errors(self._fit())
        variances = np.mean(np.einsum("ti,tid->td", self.ties.slope, errors) ** 2, axis=1)
        variances += self.prior.slack**2 * np.sum(self.ties.slope**2, axis=1)
        deviations: np.ndarray = np.sqrt(variances) * self.track.width
        return deviations

    def validate(self, may_drift: bool) -> np.ndarray:
        """Keep only what the ties bear out. Return how much more each misses by when its pair is left out."""
        count = self.pairs.max() + 1
        self.folds = np.random.default_rng(0).permutation(count)[self.pairs] % _FOLDS
        self._choose_terms()
        fit, misses = self._fit(), self._held_out(self.prior)
        still = self._stilled()
        unmoved = self._held_out(still)
        before, after, inside = (
            self.weights @ self.graph.squares(m, self.prior) for m in (unmoved, misses, fit.misses)
        )
        gain = fit.evidence - self.graph.fit(still, self.weights).evidence
        is_plain = before > _NOTICEABLE * inside and gain > biases.MATTERS
        if count < 2 * _FOLDS:  # Too few pairs to leave some out, so the check soundings must decide.
            drifts = gain > 0
        else:  # Splines can chase an error across the swath, but not foresee it.
            drifts = after < _FORESEEN * before or (is_plain and not self.is_vertical)
        if self.is_vertical:
            self.biases += self._tides(fit, (APPLIED if drifts else NONE_FOUND) if may_drift else OFF)
        self.applied[self.drift] &= drifts and may_drift
        if not drifts:
            self._is_still, misses = True, unmoved
        more: np.ndarray = (misses - self._fit().misses) * self.track.width
        return more

    def _fit(self) -> Fit:
        return self.graph.fit(self._stilled() if self._is_still else self.prior, self.weights)

    def _stilled(self) -> DriftPrior:
        turn = self.prior.turn if self.is_vertical else _NIL
        return replace(self.prior, shift=_NIL, turn=turn, offset=_NIL, common=_NIL)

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

        # Errors that follow the beam's angle or the slope do not average out, however many ties there are.
        floor = densest_half(fit.misses.ravel())[1]
        # A jump rests on the few pairs around it, so leaving those out says nothing.
        sigmas = [
            np.maximum((formal if t.name == "jumps" else scattered)[own], floor / t.reach)
            for t, own in zip(self.terms, self.of_term, strict=True)
        ]
        estimates = [fit.values[own] for own in self.of_term]
        statuses = biases.judge(self.terms, estimates, sigmas)
        matters = self._keep(statuses, APPLIED, UNDETERMINED) > self._keep(statuses, APPLIED) + biases.MATTERS
        if matters and self.is_vertical:  # They stay in the solve, or the tide would be blamed for them.
            self._keep(statuses, APPLIED, UNDETERMINED)
        elif matters:  # Whatever their cause, they are errors of position, which the drift can take up.
            self.prior, self.weights = self.graph.learn(self.prior)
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

    def _leave_changes_out(self) -> None:
        """Fit the survey to itself. Where it then stands off the reference oddly, the seabed changed."""
        graph, ties, track = self.graph, self.ties, self.track
        misses = graph.fit(self.prior, self.weights * ~self.on_reference).misses
        misses *= np.where(track.is_reference[ties.source], -1, 1)[:, None]
        legs = track.leg[np.minimum(ties.source, ties.target)]
        groups = track.groups(ties.take(~self.on_reference))[legs]
        groups = np.where(groups < 0, -1 - legs, groups)  # A leg that meets no other is a group of its own.
        scatters = np.zeros(graph.covariances.shape)
        for group in np.unique(groups[self.on_reference]):
            rows = self.on_reference & (groups == group)
            telling = rows if self.is_vertical else ties.firm(rows, track.width)
            usual, spreads = np.transpose([densest_half(column) for column in misses[telling].T])
            misses[rows], scatters[rows] = misses[rows] - usual, np.diag(spreads**2)
        graph.allowed = self._is_expected(misses, scatters)
        self.prior, self.weights = graph.learn(self.prior)
        # The survey's own bends also stand out, but the unchanged seabed leaves room for them.
        errors = graph.errors(fit := self._fit())
        graph.allowed |= self._is_expected(fit.misses, errors @ errors.mT / errors.shape[2])
        self.weights = graph.weigh(self.prior)

    def _is_expected(self, misses: np.ndarray, scatters: np.ndarray) -> np.ndarray:
        errors = self.graph.covariances + scatters + self.prior.slack**2 * np.eye(len(self.axes))
        squares = np.einsum("ti,tij,tj->t", misses, np.linalg.inv(errors), misses)[self.on_reference]
        places, is_expected = self.ties.place[self.on_reference, :2], ~self.on_reference
        # A change has a fringe, and a lone false tie is left to the robust solve.
        nearest = cKDTree(places).query(places, min(_FRINGE, len(places)))[1]
        is_expected[self.on_reference] = np.sum(squares[nearest] > _CHANGED**2, axis=1) < 2
        return is_expected

    def _design(self) -> sparse.csr_array:
        """How the unknowns close each offset: by moving its source onward, or its target back."""
        ties, count = self.ties, len(self.ties.pair) * len(self.axes)
        ends = []
        for points, pings in (
            (ties.place, ties.source),
            (ties.place + np.nan_to_num(ties.offset), ties.target),
        ):
            moves = jacobians(points, self.track.poses[pings])
            columns = np.repeat(COLUMNS * pings, len(self.axes))[:, None] + np.arange(COLUMNS)
            entries = moves[:, self.axes].ravel(), columns.ravel(), COLUMNS * np.arange(count + 1)
            ends.append(sparse.csr_array(entries, (count, self.spread.shape[0])))
        design = sparse.csr_array((ends[0] - ends[1]) @ self.spread / self.track.width)
        design.eliminate_zeros()
        return design
