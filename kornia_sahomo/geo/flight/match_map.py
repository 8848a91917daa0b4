"""Ties between a frame and the map: from the search, or measured where its camera says that it lies.

Ties are (N, 8): the frame's pixel, the reference's, and the covariance of the latter.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import expit

from kornia_sahomo import geometry
from kornia_sahomo.geo.areas import areas_for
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
from kornia_sahomo.search.hypothesis import Hypothesis
from kornia_sahomo.search.iherm import measure_cells
from kornia_sahomo.search.matches import Matches
from kornia_sahomo.search.refine import refine
from kornia_sahomo.search.score import score

GUESS, NEARBY, ANYWHERE = range(3)  # how far a search goes
_BINS = 12  # along each side. IHERM's cells share their errors over about that much of a view.
_COARSE, _FINE = 128, 384  # px across the views
_SEARCHED = 512  # px across the view that is searched for
_UPRIGHT = 0.96  # the cosine of a tilt that the search overlooks
_TRUSTED = 0.9  # at wrong places a quarter of IHERM's cells pass 0.5, and next to none this
_FLAT = 2.0  # deviations within which four fifths of the cells lie, if one homography explains a frame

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


def _search(site: Site, frame: Frame, efforts: range) -> Fix:
    """First as its metadata would have it, and last as it is, since they may be wrong."""
    metadata, tags, fix = frame.metadata, frame.metadata.tags, Fix(effort=efforts[-1])
    nearby, anywhere = areas_for(metadata, site.reference, site.near, site.radius)
    areas = nearby * (NEARBY in efforts)
    told = camera_from_metadata(metadata, site) if GUESS in efforts and site.near is None else None
    tilted = tags.rotation is not None and tags.rotation[2, 2] > -_UPRIGHT
    corrected = tilted or tags.lens.values[3:].any()
    if told or (areas and tags.camera and np.linalg.det(metadata.ground_from_picture) > 0):
        if told:
            camera, surface = told[0], site.surface_under(*told)
        else:
            rotation = rotation_from_angles(0, 0, 0) if tags.rotation is None else tags.rotation
            camera, surface = Pinhole(tags.lens, np.zeros(3), rotation, 1.0), Surface()
        if view := LevelView.of(camera, surface, _SEARCHED, overhead=True):
            # Retrieval goes by the frame's own resolution.
            shrunk = geometry.scaling(_SEARCHED / np.sqrt(np.prod(metadata.size)))
            query = QueryImage(metadata.size, tags, picture=view.render(frame), picture_from_frame=shrunk)
            guess = told and site.reference.pixels_from(told[1]) @ view.ground_from_view @ shrunk
            found = site.search.find(query, areas, guess)
            fix = _fix(
                site, found, lambda x: view.to_frame(geometry.transform(shrunk, x)), metadata.size, fix
            )
            areas = []
    if ANYWHERE in efforts:
        areas = (nearby if corrected else areas) + anywhere
    if areas and fix.status == "refused":
        fix = _fix(site, site.search.find(frame.query(), areas), None, metadata.size, fix)
    return fix


def _fix(site: Site, found: Found, to_frame: Mapping | None, size: geometry.Size, nothing: Fix) -> Fix:
    """`to_frame` is from the query's pixels, if they are not the frame's."""
    verdict, picture_from_query = found.verdict, found.picture_from_frame
    if not verdict.fitting:
        return Fix("refused", verdict.result.reason, ANYWHERE) if found.hopeless else nothing
    middle = verdict.fitting[0].template.outline.mean(axis=0, keepdims=True)
    fits = np.concatenate([geometry.transform(x.homography, middle) for x in verdict.fitting])
    if verdict.result.reason == AMBIGUOUS:
        reason = "the frame is ambiguous: it fits more than one place about equally well"
        return Fix("ambiguous", reason, ANYWHERE, verdict.result.probability, fits)
    # A place whose corners no homography can fix may still be the right place, for a camera.
    place, error = verdict.finished or verdict.fitting[0], verdict.result.corner_error
    assert place.cells
    cells = [place.cells.mapped(np.linalg.inv(picture_from_query), np.eye(3))]
    ties, homography = _pooled(cells, to_frame or (lambda x: x), size), place.homography @ picture_from_query
    if error is not None and to_frame is None and _is_flat(place):
        return Fix(
            "placed",
            "",
            ANYWHERE,
            verdict.result.probability,
            fits,
            homography / homography[2, 2],
            error,
            ties,
        )
    chance = choose(site.search.model.calibration, list(verdict.ranked)).result.probability
    return Fix("placed", "", ANYWHERE, chance, fits, ties=ties)


def _is_flat(place: Hypothesis) -> bool:
    assert place.cells
    template, target, information, trust = (x.numpy() for x in place.cells[:4])
    gaps = target - geometry.transform(place.homography, template)
    misfits = np.vecdot(gaps, np.matvec(information, gaps)) / trust.clip(1e-6)
    return bool(np.mean((misfits < _FLAT**2) & (trust > 0.5)) > 0.8)


def _pooled(measured: list[Matches], to_frame: Mapping, size: geometry.Size) -> np.ndarray:
    """The most precise of the trusted cells in each part of the frame."""
    template, target, information, trust = (
        np.concatenate([matches[index].numpy() for matches in measured]) for index in range(4)
    )
    trusted = np.flatnonzero(trust > _TRUSTED)
    merit = np.linalg.det(information[trusted]) * trust[trusted] ** 8
    best = trusted[np.argsort(-merit, kind="stable")]
    pixels = to_frame(template[best])
    bins = (pixels / size * _BINS).clip(0, _BINS - 1).astype(int) @ [1, _BINS]
    first = np.unique(bins, return_index=True)[1]
    information = information[best[first]]
    information += 1e-4 * np.trace(information, axis1=1, axis2=2)[:, None, None] * np.eye(2)
    return np.hstack([pixels[first], target[best[first]], inverted(information).reshape(-1, 4)])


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
    footprint = side_of(camera) * abs(np.linalg.det(reference_from_ground)) ** 0.5
    side = float(np.clip(1.4 * footprint, 1.25 * _COARSE, _FINE))
    result = {"ties": np.zeros((0, 8)), "probability": 0.0, "probes": np.zeros((0, 5))}
    if not (view := LevelView.of(camera, terrain.plus(relief), side, False, site.reference.mirrored)):
        return result
    result["probes"] = np.column_stack([view.probes, terrain.heights(view.probes[:, 2:])])
    model = site.search.model
    with site.search.inference():
        template = site.search.pyramid(view.render(frame))
        place = site.search.window(template, reference_from_ground @ view.ground_from_view, 1.5 * side)
        if not place:
            return result
        if not known:
            # The neighbours have chosen among look-alikes, so only its resemblance is in question.
            if not (checked := refine(model, place, "homography")):
                return result
            result["probability"] = float(expit(model.calibration.answer("resembles", score(checked, []))))
            if result["probability"] < model.calibration.least_probability:
                return result
            place = replace(place, homography=checked.homography)
        measured = [measure_cells(model, place, x).cells for x in (_COARSE, side * place.overlap)]
    return result | {"ties": _pooled([x for x in measured if x], view.to_frame, camera.size)}
