"""The peers, each a function from two RGB arrays to `search_from_template` or None."""

import cv2
import numpy as np

from kornia_sahomo import HomographyResult, geometry


def grey(image):
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def sift(template, search):
    detector = cv2.SIFT_create(enable_precise_upscale=True)
    (points0, descriptors0), (points1, descriptors1) = (
        detector.detectAndCompute(grey(image), None) for image in (template, search)
    )
    if min(len(points0), len(points1)) < 4:
        return None
    nearest = cv2.BFMatcher().knnMatch(descriptors0, descriptors1, k=2)
    good = [best for best, second in nearest if best.distance < 0.8 * second.distance]
    if len(good) < 4:
        return None
    source = np.float32([points0[match.queryIdx].pt for match in good])
    target = np.float32([points1[match.trainIdx].pt for match in good])
    return cv2.findHomography(source, target, cv2.USAC_MAGSAC, 3.0)[0]


def sift_ecc(template, search):
    """SIFT, then ECC with the template shrunk to the search image's resolution."""
    start, size = sift(template, search), geometry.size_of(template)
    if start is None or not geometry.is_proper(start, size):
        return start
    zoom = min(1.0, geometry.magnification(start, size))
    small = max(16, round(size[0] * zoom)), max(16, round(size[1] * zoom))
    shrunk = cv2.resize(grey(template), small, interpolation=cv2.INTER_AREA)
    shrunk_from_template = geometry.resizing(size, small)
    warp = start @ np.linalg.inv(shrunk_from_template)
    criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-6
    # No extra smoothing: on validation pairs it was twice as accurate as the default of 5.
    try:
        _, warp = cv2.findTransformECC(
            shrunk, grey(search), np.float32(warp / warp[2, 2]), cv2.MOTION_HOMOGRAPHY, criteria, None, 1
        )
    except cv2.error:
        return start
    return warp @ shrunk_from_template


def as_method(estimator):
    def method(template, search):
        homography = estimator(template, search)
        return HomographyResult(homography is not None, homography=homography)

    return method
