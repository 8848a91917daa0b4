"""Ties between a frame and the map: from the search, or measured where its camera says that it lies.

Ties are (N, 8): the frame's pixel, the reference's, and the covariance of the latter.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial import KDTree
from scipy.special import expit

from kornia_sahomo import geometry
from kornia_sahomo.geo.areas import Area, areas_for
from kornia_sahomo.geo.camera import Camera, Pinhole, inverted, pixel_grid, rotation_from_angles, side_of
from kornia_sahomo.geo.earth import Ground
from kornia_sahomo.geo.flight.frames import Frame
from kornia_sahomo.geo.flight.initialise import camera_from_metadata
from kornia_sahomo.geo.flight.site import Site
from kornia_sahomo.geo.flight.store import Arrays
from kornia_sahomo.geo.flight.views import LevelView
from kornia_sahomo.geo.map_search import Found
from kornia_sahomo.geo.query import QueryImage
from kornia_sahomo.geo.terrain import Grid, Surface
from kornia_sahomo.search.decide import AMBIGUOUS, choose
from kornia_sahomo.search.hypothesis import GOOD, Hypothesis
from kornia_sahomo.search.iherm import measure_cells
from kornia_sahomo.search.matches import Matches
from kornia_sahomo.search.refine import refine, settle
from kornia_sahomo.search.score import score
from kornia_sahomo.threads import by_tasks

# How far a search goes: where the metadata point, around its position, everywhere, and as if it were tilted.
GUESS, NEARBY, ANYWHERE, TILTED, SETTLED = range(5)
_APART, _LEAST_BINS = 30, 6  # px of a view over which IHERM's cells share their errors; along each side
_COARSE, _FINE = 128, 384  # px across the views
_SEARCHED = 448  # px across the view that is searched for
_USUAL_TILT = 35  # degrees towards the top of the frame; the search bridges about 15 either way
_UPRIGHT = 0.96  # the cosine of a tilt that the search overlooks
_TRUSTED = 0.9  # at wrong places a quarter of IHERM's cells pass 0.5, and next to none this
_LEVEL = 1.0, 0.6  # px that cells and blocks depart from a homography on flat ground, even across sensors
_UNEXPLAINED = 0.15  # of the blocks, in a copy
_AT_CORNERS = 3  # how much further than the rest of a frame its corners stray from a homography

type Mapping = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Fix:
    """What the search made of a frame."""

    status: str = "refused"
    reason: str = ""
    effort: int = -1  # how far it has gone
    probability: float = np.nan
    fits: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))  # the reference's pixels
    homography: np.ndarray = field(default_factory=lambda: np.eye(3))
    flat_error: float = np.nan  # px of the reference, if that homography explains the whole frame
    ties: np.ndarray = field(default_factory=lambda: np.zeros((0, 8)))

    def __bool__(self) -> bool:
        return self.status == "placed"


def search(site: Site, frame: Frame, efforts: range) -> Fix:
    return Fix(
        **frame.store.remembered(f"{frame.key}-fix", efforts, lambda: vars(_search(site, frame, efforts)))
    )


@by_tasks()
def _search(site: Site, frame: Frame, efforts: range) -> Fix:
    """First as its metadata would have it, and last as it is, since they may be wrong."""
    metadata, tags, fix = frame.metadata, frame.metadata.tags, Fix(effort=efforts[-1])
    nearby, anywhere = areas_for(metadata, site.reference, site.near, site.radius)
    areas, rotation = nearby * (NEARBY in efforts), tags.rotation
    told = camera_from_metadata(metadata, site) if GUESS in efforts and site.near is None else None
    aloft = not metadata.georeferenced and np.linalg.det(metadata.ground_from_picture) > 0
    tilted = rotation is not None and rotation[2, 2] > -_UPRIGHT

    def levelled(camera: Camera, ground: Ground | None, areas: list[Area]) -> Fix:
        surface = site.surface_under(camera, ground) if ground else Surface()
        if not (view := LevelView.of(camera, surface, _SEARCHED, overhead=True)):
            return fix
        # Retrieval chooses its octaves by the frame's size, which the view has changed.
        shrunk = geometry.scaling(_SEARCHED / np.sqrt(np.prod(metadata.size)))
        query = QueryImage(metadata.size, tags, picture=view.render(frame), picture_from_frame=shrunk)
        guess = site.reference.pixels_from(ground) @ view.ground_from_view @ shrunk if ground else None
        found = site.search.find(query, areas, guess)
        return _fix(site, found, lambda x: view.to_frame(geometry.transform(shrunk, x)), metadata.size, fix)

    def assumed(tilt: float, rotation: np.ndarray | None = None) -> Pinhole:
        return Pinhole(
            tags.lens, np.zeros(3), rotation_from_angles(0, tilt, 0) if rotation is None else rotation, 1
        )

    if told or (areas and aloft and tags.camera):
        camera, ground = told or (assumed(0, rotation), None)
        fix, areas = levelled(camera, ground, areas), []
    if ANYWHERE in efforts:
        areas = (nearby if tilted or tags.lens.values[3:].any() else areas) + anywhere
    if areas and fix.effort < SETTLED:
        fix = _fix(site, site.search.find(frame.query(), areas), None, metadata.size, fix)
    if TILTED in efforts and fix.effort < SETTLED and aloft and not tilted:
        fix = levelled(assumed(_USUAL_TILT), None, nearby)
    return fix


def _fix(site: Site, found: Found, to_frame: Mapping | None, size: geometry.Size, nothing: Fix) -> Fix:
    """`to_frame` is from the query's pixels, if they are not the frame's."""
    verdict, picture_from_query = found.verdict, found.picture_from_frame
    # Where the metadata point, a place that is only likely is kept, for its neighbours' to bear out.
    likely = nothing.effort == GUESS and verdict.result.probability > 0.5
    places = verdict.fitting or [x.hypothesis for x in verdict.ranked[: int(likely)]]
    if not places:
        return Fix("refused", verdict.result.reason, SETTLED) if found.hopeless else nothing
    middle = places[0].template.outline.mean(axis=0, keepdims=True)
    fits = np.concatenate([geometry.transform(x.homography, middle) for x in places])
    if verdict.result.reason == AMBIGUOUS:
        reason = "the frame is ambiguous: it fits more than one place about equally well"
        return Fix("ambiguous", reason, SETTLED, verdict.result.probability, fits)
    # A place whose corners no homography can fix may still be the right place, for a camera.
    place, error = verdict.finished or places[0], verdict.result.corner_error
    chance, flat = verdict.result.probability, {}
    if error is not None and to_frame is None and (misfit := _misfit(place)) < np.inf:
        homography = place.homography @ picture_from_query
        flat = {
            "homography": homography / homography[2, 2],
            "flat_error": np.hypot(error, _AT_CORNERS * misfit),
        }
    else:
        chance = choose(site.search.model.calibration, list(verdict.ranked)).result.probability
        with site.search.inference():
            place = settle(site.search.model, place, "homography")
    assert place.cells
    cells = place.cells.mapped(np.linalg.inv(picture_from_query), np.eye(3))
    ties = _pooled([cells], to_frame or (lambda x: x), size, place.cells_side)
    status, effort = ("placed", SETTLED) if verdict.fitting else ("refused", GUESS)
    return Fix(status, "", effort, chance, fits, ties=ties, **flat)


def _misfit(place: Hypothesis) -> float:
    """Pixels by which the ground departs from the homography: what blocks side by side share, unlike noise.

    It is infinite if that is worth a camera. Unless the two are copies, IHERM is asked too: it sees further.
    """
    assert place.cells and place.blocks
    pixel, agreement = max(1, place.zoom), place.blocks.agreement
    if (agreement <= GOOD).sum() > _UNEXPLAINED * np.isfinite(agreement).sum():
        template, target, _, trust = (x.numpy() for x in place.cells[:4])
        gaps = target - geometry.transform(place.homography, template)
        departure = np.average(np.vecdot(gaps, gaps), weights=trust + 1e-9) ** 0.5
        if departure > _LEVEL[0] * max(pixel, place.shared_side / place.cells_side):
            return np.inf
    template, target, information, _ = (x.numpy() for x in place.blocks.matches[:4])
    gaps = target - geometry.transform(place.homography, template)
    beside = KDTree(template).query(template, 4)[1][:, 1:]
    # The weakest direction, since an edge alone says nothing along itself.
    weights = np.linalg.eigvalsh(information)[:, 0]
    weights = weights.clip(max=np.percentile(weights, 75))
    weights = np.minimum(weights[:, None], weights[beside]) + 1e-12
    misfit = max(0, np.average(np.vecdot(gaps[:, None], gaps[beside]), weights=weights)) ** 0.5
    return misfit if misfit < _LEVEL[1] * pixel else np.inf


def _pooled(measured: list[Matches], to_frame: Mapping, size: geometry.Size, side: float) -> np.ndarray:
    """The most precise of the trusted cells in each part of the frame, which was seen `side` px across."""
    template, target, information, trust = (
        np.concatenate([np.asarray(matches[index]) for matches in measured]) for index in range(4)
    )
    trusted = np.flatnonzero(trust > _TRUSTED)
    merit = np.linalg.det(information[trusted]) * trust[trusted] ** 8
    best = trusted[np.argsort(-merit, kind="stable")]
    pixels = to_frame(template[best])
    count = max(_LEAST_BINS, int(side / _APART))
    bins = (pixels / size * count).clip(0, count - 1).astype(int) @ [1, count]
    first = np.unique(bins, return_index=True)[1]
    information = information[best[first]]
    information += 1e-4 * np.trace(information, axis1=1, axis2=2)[:, None, None] * np.eye(2)
    return np.hstack([pixels[first], target[best[first]], inverted(information).reshape(-1, 4)])


def view_side(site: Site, camera: Camera, ground: Ground) -> float:
    """Pixels across the view in which a frame is tied."""
    footprint = side_of(camera) * abs(np.linalg.det(site.reference.pixels_from(ground))) ** 0.5
    return float(np.clip(1.4 * footprint, 1.25 * _COARSE, _FINE))


def tie(site: Site, frame: Frame, camera: Camera, ground: Ground, relief: Grid, known: bool) -> Arrays:
    """`ties`; the `probability` that the map shows this ground, unless that is `known`; and `probes`.

    Those are pixels with their place on the DEM, (N, 5), to tell later whether the camera has moved.
    """
    inputs = ground, known, relief.values.tobytes(), camera.rays(pixel_grid(camera.size, 3)).at(1).tobytes()
    return frame.store.remembered(
        f"{frame.key}-ties", inputs, lambda: _tie(site, frame, camera, ground, relief, known)
    )


def _tie(site: Site, frame: Frame, camera: Camera, ground: Ground, relief: Grid, known: bool) -> Arrays:
    terrain, reference_from_ground = site.surface_under(camera, ground), site.reference.pixels_from(ground)
    side = view_side(site, camera, ground)
    result: Arrays = {"ties": np.zeros((0, 8)), "probability": 0.0, "probes": np.zeros((0, 5))}
    if not (view := LevelView.of(camera, terrain.plus(relief), side, False, site.reference.mirrored)):
        return result
    result["probes"] = np.column_stack([view.probes, terrain.heights(view.probes[:, 2:])])
    model = site.search.model
    with site.search.inference():
        template = site.search.pyramid(view.render(frame))
        place = site.search.window(template, reference_from_ground @ view.ground_from_view, 1.5 * side)
        if not place:
            return result
        measured = []
        if not known:
            # The neighbours have chosen among look-alikes, so only its resemblance is in question.
            if not (checked := refine(model, place, "homography")):
                return result
            result["probability"] = float(expit(model.calibration.answer("resembles", score(checked, []))))
            if result["probability"] < model.calibration.least_probability:
                return result
            place, measured = place.at(checked.homography), [checked.cells]
        elif side > 2 * _COARSE:  # a fine view does not reach far
            measured = [measure_cells(model, place, _COARSE).cells]
        measured.append(measure_cells(model, place, side * place.overlap).cells)
    return result | {"ties": _pooled([x for x in measured if x], view.to_frame, camera.size, side)}
