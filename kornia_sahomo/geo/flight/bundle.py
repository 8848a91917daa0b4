"""Bundle adjustment of cameras, lenses and relief, to links between frames and ties to the map.

Each match is a point on the ground whose height is that of the DEM and the relief, give or take. With the
point eliminated, what remains is the gap between its two rays at that height, with the covariance

    measured + excess^2 I + roughness^2 d d^T

where d is how the gap changes with height. Each link, and each frame's ties, has its own excess and
roughness, which are estimated too. So a false link weighs nothing, and trees weigh only across d.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.spatial import KDTree

from kornia_sahomo import geometry
from kornia_sahomo.geo.camera import OWN, SHARED, Camera, Lens, Pinhole, inverted, side_of
from kornia_sahomo.geo.flight.block import MAP, SAMPLES, Block, Posterior
from kornia_sahomo.geo.flight.match_frames import NOISE
from kornia_sahomo.geo.flight.priors import TAILS, camera_priors, shared_priors
from kornia_sahomo.geo.flight.relief import Relief
from kornia_sahomo.geo.flight.site import Site

_MOST_STEPS, _SETTLED = 25, 3e-4  # the latter is a movement of the matches, as a share of a footprint
_BROKEN = 0.03, 0.3  # an excess, and a usual gap, as shares of a footprint
_UNMAPPED = 4.0  # m: the unevenness of the trees and buildings that a DEM may lack
_UNEVEN = 0.02  # of a footprint: the ground's usual unevenness
_ALIKE = 4  # ties side by side that err as one, on a field that has changed or in one shadow
_SHARED = 0.25  # of a tie's error, which others have too: they are of one map, by one network


def adjust(site: Site, block: Block) -> Block:
    problem = _Problem(site, block)
    problem.iterate(_MOST_STEPS)
    if problem.cut_broken():
        problem.iterate(_MOST_STEPS // 3)
    return problem.finished()


def _rows(values: np.ndarray, columns: np.ndarray, width: int) -> sparse.csr_array:
    """From (N, R, K) values, whose R rows share the (N, K) columns."""
    count, rows, each = values.shape
    indices = np.broadcast_to(columns[:, None].astype(np.int32), values.shape).ravel()
    return sparse.csr_array(
        (values.ravel(), indices, each * np.arange(count * rows + 1)), (count * rows, width)
    )


def _leaning(camera: Camera) -> np.ndarray:
    """The derivative of the log of its rays' RMS lean, by its parameters."""
    if not isinstance(camera, Pinhole):
        return np.zeros(OWN + SHARED)
    *aside, above = camera.centre - camera.pivot
    spread = np.vecdot(aside, aside) + side_of(camera) ** 2 / 6
    slopes = np.append(aside / spread, -1 / above) @ camera.centre_by_parameters()
    slopes[3:6] = 0  # the ground moves with a shift or a zoom
    return slopes


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.square(values).sum() / max(len(values), 1)))


class _Problem:
    """The parameters are each camera's own, each lens's, the GPS's offset, and the relief's heights."""

    def __init__(self, site: Site, block: Block) -> None:
        self.site, self.block, self.frames = site, block, list(block.cameras)
        self.cameras = list(block.cameras.values())
        self.relief = Relief.under(self.cameras, block.relief)
        self.lens_keys = sorted({block.lens_of[frame] for frame in self.frames})
        self.lens_index = np.searchsorted(self.lens_keys, [block.lens_of[frame] for frame in self.frames])
        count = len(self.frames)
        self.offset_at = OWN * count + SHARED * len(self.lens_keys)
        self.relief_at, self.width = self.offset_at + 3, self.offset_at + 3 + len(self.relief.keys)
        own, shared = OWN * np.arange(count), OWN * count + SHARED * self.lens_index
        self.columns = np.hstack([own[:, None] + np.arange(OWN), shared[:, None] + np.arange(SHARED)])
        self.sides = np.array([side_of(camera) for camera in self.cameras])
        self.side = float(np.median(self.sides))
        # Matches are smoother than the ground, so a free relief would take the place of a DEM.
        self.most_uneven = _UNMAPPED + 0.1 * site.dem.cell if site.dem else np.inf
        self.unevenness = min(_UNEVEN * self.side, self.most_uneven)
        # Results lie on the DEM itself, so what it lacks must be local, or the cameras would rise with it.
        self.whitening = (
            sparse.eye_array(len(self.relief.keys), format="csr") if site.dem else self.relief.roughness()
        )
        self._gather()
        positions = np.array([(*block.tags[x].position, block.tags[x].altitude) for x in self.frames])
        known = np.isfinite(positions[:, :2]).all(axis=1) & (np.abs(positions[:, 1]) < 90)
        self.gps = np.where(known[:, None], positions, np.nan)
        if known.any():
            self.gps[known, :2] = block.ground.from_earth(positions[known, :2])
        heights = [
            z - x.centre[2]
            for x, z in zip(self.cameras, self.gps[:, 2], strict=True)
            if isinstance(x, Pinhole) and np.isfinite(z)
        ]
        self.offset = np.array([0, 0, np.median(heights) if heights else 0.0])

    def _gather(self) -> None:
        """Every match, as a row of flat arrays."""
        block, index = self.block, {frame: index for index, frame in enumerate(self.frames)} | {MAP: MAP}
        self.keys = [key for key in block.matches if key[0] in index and key[1] in index]
        groups = [block.matches[key] for key in self.keys]
        self.group = np.arange(len(groups)).repeat(list(map(len, groups)))
        self.pairs = np.array([(index[first], index[second]) for first, second in self.keys])
        self.ends = self.pairs[self.group]
        self.pixels = np.concatenate([x[:, :4] for x in groups]).reshape(-1, 2, 2)
        self.tied = self.ends[:, 1] == MAP
        order = np.argsort(self.ends.ravel(), kind="stable")
        bounds = np.searchsorted(self.ends.ravel()[order], np.arange(len(self.frames) + 1))
        self.seen = [np.divmod(x, 2) for x in np.split(order, bounds)[1:-1]]  # each frame's rows, and ends

        ground_from_reference = np.linalg.inv(self.site.reference.pixels_from(block.ground))
        linear, ties = ground_from_reference[:2, :2], [x[:, 4:] for x in groups if x.shape[1] > 4]
        self.measured = np.zeros((len(self.group), 2, 2))
        self.measured[self.tied] = linear @ np.concatenate(ties).reshape(-1, 2, 2) @ linear.T
        self.points = np.zeros((len(self.group), 3))
        for camera, (rows, ends) in zip(self.cameras, self.seen, strict=True):
            if len(rows := rows[ends == 0]):
                surface = self.site.surface_under(camera, block.ground).plus(self.relief.grid_under(camera))
                self.points[rows] = surface.hit(camera.rays(self.pixels[rows, 0]))
        self.points[self.tied, :2] = geometry.transform(ground_from_reference, self.pixels[self.tied, 1])
        self.terrain, self.doubt = np.zeros((2, len(self.group)))
        self._read_terrain()
        self.points[:, 2] = self.terrain + self.relief.at(self.points)
        self.excess, self.roughness = np.zeros(0), np.full(len(groups), self.unevenness / 2)
        self.intact = np.ones(len(groups), bool)

    def _read_terrain(self) -> None:
        for side, (rows, ends) in zip(self.sides, self.seen, strict=True):
            if self.site.dem and len(rows := rows[ends == 0]):
                surface = self.site.dem.around(self.points[rows, :2], self.block.ground)
                self.terrain[rows] = surface.heights(self.points[rows])
                self.doubt[rows] = surface.doubt(self.points[rows], side)

    def _match_rows(self) -> tuple[sparse.csr_array, np.ndarray]:
        """Whitened and weighted. On the way it renews the variances, and moves each point to its rays."""
        count = len(self.group)
        nodes, shares = self.relief.weights(self.points)
        rise = self.terrain + np.vecdot(self.relief.heights[nodes], shares) - self.points[:, 2]
        offsets, leans, measured = np.zeros((count, 2, 2)), np.zeros((count, 2, 2)), self.measured.copy()
        # The gap's derivatives by each end's parameters, and their change with height.
        by, by_height = np.zeros((2, count, 2, 2, OWN + SHARED), np.float32)
        for camera, (rows, ends) in zip(self.cameras, self.seen, strict=True):
            found, by_point, by_parameters = camera.linearise(self.points[rows])
            to_ground, signs = inverted(by_point[..., :2]), (1 - 2 * ends)[:, None, None]
            offsets[rows, ends] = np.matvec(to_ground, self.pixels[rows, ends] - found)
            leans[rows, ends] = lean = -np.matvec(to_ground, by_point[..., 2])
            by[rows, :, ends] = own = -signs * to_ground @ by_parameters
            if isinstance(camera, Pinhole):
                centre = camera.centre_by_parameters()
                at_centre = signs * (centre[:2] - lean[..., None] * centre[2])
                by_height[rows, :, ends] = (own - at_centre) / (
                    self.points[rows, 2:, None] - camera.centre[2]
                )
            noise = ~self.tied[rows] * NOISE**2 * np.prod(camera.size)
            measured[rows] += noise[:, None, None] * to_ground @ to_ground.mT
        parallax = leans[:, 0] - leans[:, 1]
        self.gaps = gaps = offsets[:, 0] - offsets[:, 1] + parallax * rise[:, None]
        # Along d it is taken at the surface, or cameras would gain by lengthening d to shrink the roughness.
        along = parallax / np.hypot(*parallax.T).clip(1e-9)[:, None]
        stretching = np.vecmat(np.float32(along * rise[:, None]), by_height.reshape(count, 2, -1))
        by = np.dstack([by.reshape(count, 2, -1), np.float32(parallax[..., None] * shares[:, None])])
        by[..., :-4] += np.float32(along[..., None]) * stretching[:, None]
        del by_height  # a long flight's take hundreds of megabytes
        information, weights, above = self._weigh(gaps, parallax, measured)

        rise += above.clip(-0.2 * self.side, 0.2 * self.side)
        shift = (offsets + leans * rise[:, None, None]).mean(axis=1) * ~self.tied[:, None]
        self.points += np.column_stack([shift, rise]).clip(-self.side / 2, self.side / 2)
        root = np.linalg.cholesky(information).mT * np.sqrt(weights * self.intact[self.group])[:, None, None]
        columns = np.hstack([*self.columns[self.ends.T], self.relief_at + nodes])
        self.movement = _rows(by[::8], columns[::8], self.width)
        return _rows(root @ by, columns, self.width), np.matvec(root, gaps).ravel()

    def _usual(self, values: np.ndarray) -> np.ndarray:
        """Each group's median."""
        ranked, counts = values[np.lexsort((values, self.group))], np.bincount(self.group)
        return ranked[counts.cumsum() - (counts + 1) // 2]

    def _weigh(self, gaps: np.ndarray, parallax: np.ndarray, measured: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each gap's information and robust weight, and how far its point lies above the surface."""
        if not len(self.excess):  # starting wide lets cameras come from afar
            self.excess = self._usual(np.hypot(*gaps.T)) + 1e-4 * self.side
        outer = parallax[..., None] * parallax[:, None]

        def renewed(deviations: np.ndarray, seen: np.ndarray, room: np.ndarray, prior: float) -> np.ndarray:
            """MacKay's update, with one more observation of `prior`."""
            seen, room = (np.bincount(self.group, x) * deviations**2 for x in (seen, room))
            return np.sqrt((seen * deviations**2 + prior**2) / (room + 1))

        for remaining in (2, 1, 0):
            variances = self.roughness[self.group] ** 2 + self.doubt**2
            excess = self.excess[self.group, None, None] ** 2 * np.eye(2)
            information = inverted(measured + excess + variances[:, None, None] * outer)
            pulls = np.matvec(information, gaps)
            weights, along = (TAILS + 2) / (TAILS + np.vecdot(gaps, pulls)), np.vecdot(parallax, pulls)
            if remaining:
                traces = information[:, 0, 0] + information[:, 1, 1]
                self.excess = renewed(
                    self.excess, weights * np.vecdot(pulls, pulls), traces, 1e-4 * self.side
                )
                room = np.vecdot(parallax, np.matvec(information, parallax))
                self.roughness = renewed(self.roughness, weights * along**2, room, self.unevenness / 3)
        return information, weights, -variances * along

    def _prior_rows(self) -> tuple[sparse.csr_array, np.ndarray]:
        count, cameras = len(self.frames), dict(zip(self.frames, self.cameras, strict=True))
        own, by = camera_priors(self.block, cameras, self.gps - self.offset)
        shared, slopes = shared_priors(self.block, self.lens_keys, self.offset, bool(self.site.dem))
        columns = np.hstack([self.columns, np.tile(self.offset_at + np.arange(3), (count, 1))])
        diagonal = sparse.diags_array(slopes, offsets=OWN * count, shape=(len(slopes), self.width))
        return sparse.vstack([_rows(by, columns, self.width), diagonal], "csr"), np.append(own, shared)

    def iterate(self, most: int) -> None:
        nodes = len(self.relief.keys)
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (nodes, 8))
        whitening = sparse.hstack([sparse.csr_array((nodes, self.relief_at)), self.whitening], "csr")
        nearest = KDTree([camera.pivot[:2] for camera in self.cameras]).query(self.relief.points)[1]
        limits = np.full(self.width, np.inf)  # of a step
        for camera, columns in zip(self.cameras, self.columns, strict=True):
            shift = 0.3 * np.sqrt(np.prod(camera.size)) if isinstance(camera, Pinhole) else 0.2
            limits[columns] = 0.2, 0.2, 0.2, shift, shift, 0.2, 0.1, 0.1, 0.3, 0.05, 0.05, 0.1, 0.1, 0.1
        for count in range(most):
            if count % 4 == 2:
                self._read_terrain()
            self.jacobian = sparse.csr_array((0, 0))  # frees the last
            (matches, gaps), (priors, residuals) = self._match_rows(), self._prior_rows()
            smooth = whitening / self.unevenness
            bumps = self.whitening @ self.relief.heights / self.unevenness
            # Relief is judged by how far it displaces, or a camera would gain by leaning to shrink it.
            leaning = np.array(list(map(_leaning, self.cameras))) * (self.unevenness < self.most_uneven)
            in_proportion = _rows(
                (bumps[:, None] * leaning[nearest])[:, None], self.columns[nearest], self.width
            )
            self.jacobian = sparse.vstack([matches, priors, smooth + in_proportion], "csr")
            del matches
            residual = np.concatenate([gaps, residuals, bumps])
            normal = (self.jacobian.T @ self.jacobian + sparse.diags_array(limits**-2.0)).tocsc()
            self.factors = splu(normal, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
            solved = self.factors.solve(np.column_stack([-(self.jacobian.T @ residual), smooth.T @ signs]))
            self._move(solved[:, 0], limits)
            # MacKay's update again, with Hutchinson's estimate of how many heights the matches decide.
            self.decided = max(0.0, np.vecdot(signs.T, (signs - smooth @ solved[:, 1:]).T).mean())
            squares = np.square(self.whitening @ self.relief.heights).sum() + (1e-3 * self.side) ** 2
            before = self.unevenness
            self.unevenness = min(np.sqrt(squares / (self.decided + 1)), self.most_uneven)
            moved = np.percentile(np.abs(self.movement @ solved[:, 0]), 99) / self.side
            if count > 2 and moved < _SETTLED and abs(np.log(self.unevenness / before)) < 0.15:
                break

    def _move(self, step: np.ndarray, limits: np.ndarray) -> None:
        step = step / np.clip(np.percentile(np.abs(step / limits)[self.columns].max(axis=1), 90), 1, None)
        step, lenses = step.clip(-limits, limits), self.block.lenses
        shared = step[OWN * len(self.frames) : self.offset_at].reshape(-1, SHARED)
        for key, change in zip(self.lens_keys, shared, strict=True):
            lenses[key] = Lens(lenses[key].size, lenses[key].values + change, lenses[key].tangential)
        self.cameras = [
            camera.moved(step[columns[:OWN]], lenses[self.lens_keys[lens]])
            for camera, columns, lens in zip(self.cameras, self.columns, self.lens_index, strict=True)
        ]
        self.offset = self.offset + step[self.offset_at : self.relief_at]
        self.relief = self.relief.moved(step[self.relief_at :])

    def cut_broken(self) -> bool:
        sides = self.sides[self.pairs[:, 0]]
        self.intact = (self.excess < _BROKEN[0] * sides) & (
            self._usual(np.hypot(*self.gaps.T)) < _BROKEN[1] * sides
        )
        return not self.intact.all()

    def finished(self) -> Block:
        """Solving again for residuals that are pure noise draws samples of the estimate's error."""
        block, random = self.block, np.random.default_rng(0)
        deviations = np.ones((self.jacobian.shape[0], 1))
        deviations[np.flatnonzero(self.tied.repeat(2))] = _ALIKE**0.5
        # Without links few heights are measured, so the ground may well be more uneven than it seems.
        unseen = min(_UNEVEN * self.side, self.most_uneven) / np.sqrt(self.decided + (~self.tied).sum() + 1)
        deviations[-len(self.relief.keys) :] = np.hypot(1, unseen / self.unevenness)
        draws = (random.normal(0, deviations, (len(deviations), SAMPLES // 6)) for _ in range(6))
        samples = self.factors.solve(np.hstack([self.jacobian.T @ x for x in draws]))
        heights = self.points[:, 2] - self.terrain - self.relief.at(self.points)
        noises = np.sqrt(np.linalg.eigvalsh(self.measured)[:, 0].clip(0))
        for index, (frame, camera) in enumerate(zip(self.frames, self.cameras, strict=True)):
            rows = self.seen[index][0]
            rows = rows[self.intact[self.group[rows]]]
            ties = rows[self.tied[rows]]
            noise = np.median(noises[ties if len(ties) else self.tied])
            excess = np.hypot(_rms(self.excess[self.group[ties]]), _SHARED * noise)
            # Trees are what the robust fit passes over, and a corner may fall on one.
            roughness = max(_rms(self.roughness[self.group[rows]]), _rms(heights[rows]))
            own, (_, by_point, by) = samples[self.columns[index]], camera.linearise(camera.pivot[None])
            nodes, shares = self.relief.weights(camera.pivot[None])
            pixels = by[0] @ own + by_point[0, :, 2:] * (shares @ samples[self.relief_at + nodes[0]])
            drift = np.hypot(*pixels).mean() / np.sqrt(np.prod(camera.size))
            centre = camera.centre if isinstance(camera, Pinhole) else np.nan
            away = np.hypot(*(centre + self.offset - self.gps[index])[:2]) / self.sides[index]
            block.posteriors[frame] = Posterior(own, excess, roughness, drift, away)
        block.cameras, block.relief = dict(zip(self.frames, self.cameras, strict=True)), self.relief
        block.broken = {key for key, intact in zip(self.keys, self.intact, strict=True) if not intact}
        block.relief_samples, block.gps_offset = samples[self.relief_at :], self.offset
        return block
