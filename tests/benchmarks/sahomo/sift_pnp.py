"""The peer for flights, as an engineer would build it: SIFT, PnP on the DEM, and links to neighbours.

It shares our readers of tags and terrain, and our ray casting, so that only the method differs.
"""

from pathlib import Path

import cv2
import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.geo.camera import Lens, Pinhole
from kornia_sahomo.geo.projection import OnTerrain
from kornia_sahomo.geo.query import open_frame, read_metadata
from kornia_sahomo.geo.reference import Reference
from kornia_sahomo.geo.terrain import Dem, Grid
from kornia_sahomo.grey import to_grey
from kornia_sahomo.io.images import read_picture

LONGEST, FEATURES = 1600, 8000  # px, as in hloc; and about COLMAP's number
LEAST_INLIERS, NEIGHBOURS = 15, 4
LEVEL = Grid(np.zeros((2, 2)), np.eye(3))


class Features:
    def __init__(self, grey, longest=np.inf, most=0):
        scale = min(1, longest / max(grey.shape))
        small = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        found, self.descriptors = cv2.SIFT_create(most, enable_precise_upscale=True).detectAndCompute(
            small, None
        )
        self.points = (np.reshape(cv2.KeyPoint_convert(found), (-1, 2)) + 0.5) / scale - 0.5
        self.index = None

    def matched(self, other):
        """Our pixels and the other's, by the ratio test."""
        if min(len(self.points), len(other.points)) < LEAST_INLIERS:
            return np.zeros((2, 0, 2))
        other.index = other.index or cv2.flann_Index(other.descriptors, {"algorithm": 1, "trees": 4})
        nearest, squares = other.index.knnSearch(self.descriptors, 2, params={"checks": 32})
        good = squares[:, 0] < 0.8**2 * squares[:, 1]
        return self.points[good], other.points[nearest[good, 0]]


def resect(tags, pixels, points):
    """Without a focal length, the best of a few."""
    if len(pixels) < LEAST_INLIERS:
        return None
    size, middle, best = tags.lens.size, np.median(points, axis=0), (LEAST_INLIERS - 1, None)
    lenses = [tags.lens] if tags.camera else [Lens.of(size, x * max(size)) for x in np.geomspace(0.5, 2, 9)]
    for lens in lenses:
        problem = points - middle, pixels, *lens.in_opencv_terms()
        found, turn, shift, inliers = cv2.solvePnPRansac(
            *problem, iterationsCount=2000, reprojectionError=0.004 * max(size), flags=cv2.SOLVEPNP_AP3P
        )
        if found and inliers is not None and len(inliers) > best[0]:
            kept = inliers.ravel()
            turn, shift = cv2.solvePnPRefineLM(problem[0][kept], pixels[kept], *problem[2:], turn, shift)
            rotation = cv2.Rodrigues(turn)[0]
            centre = middle - rotation.T @ shift.ravel()
            if rotation[2, 2] < -0.3 and centre[2] > middle[2]:
                best = len(kept), Pinhole.at(lens, centre, rotation, (middle[2] - centre[2]) / rotation[2, 2])
    return best[1]


def sift_pnp(frames, reference, dem=None):
    """For each frame, something with `to_map`, or None."""
    cv2.setRNGSeed(0)
    base, dem = Reference(Path(reference)), dem and Dem(Path(dem))
    ground = base.ground_at(np.array(base.size) / 2)
    ground_from_reference = np.linalg.inv(base.pixels_from(ground))
    mapped = Features(
        cv2.convertScaleAbs(to_grey(*read_picture(base.read(base.whole))).clip(0, 1), alpha=255)
    )
    tags = [read_metadata(open_frame(path, collar=False)).tags for path in frames]
    features = [Features(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE), LONGEST, FEATURES) for path in frames]
    placed = {}

    def place(index, pixels, points):
        if camera := resect(tags[index], pixels, points):
            placed[index] = OnTerrain(camera, ground, dem or LEVEL)

    for index, own in enumerate(features):
        pixels, targets = own.matched(mapped)
        if len(pixels):
            points = geometry.transform(ground_from_reference, targets)
            heights = dem.around(points, ground).heights(points) if dem else np.zeros(len(points))
            place(index, pixels, np.column_stack([points, heights]))

    positions, tried = np.array([x.position for x in tags]), set()
    while True:
        before = len(placed)
        for index in sorted(set(range(len(frames))) - set(placed)):
            offsets = (positions - positions[index]) * [np.cos(np.radians(positions[index, 1])), 1]
            nearest = (
                np.argsort(np.hypot(*offsets.T))[1 : NEIGHBOURS + 1] if np.isfinite(offsets).all() else []
            )
            for other in (index - 1, index + 1, *nearest):
                if other in placed and index not in placed and (index, other) not in tried:
                    tried.add((index, other))
                    pixels, theirs = features[index].matched(features[other])
                    if len(pixels):
                        place(index, pixels, placed[other].surface.hit(placed[other].camera.rays(theirs)))
        if len(placed) == before:
            return [placed.get(index) for index in range(len(frames))]
