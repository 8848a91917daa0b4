"""Paste a close-up into a wide image: python examples/sahomo_overlay.py CLOSE WIDE OUT.png"""

import sys
from pathlib import Path

import cv2

from kornia_sahomo import estimate_homography

close_path, wide_path, out_path = sys.argv[1:]
result = estimate_homography(close_path, wide_path)
if result.homography is None:
    sys.exit(result.reason)

wide = cv2.imread(wide_path)
size = wide.shape[1], wide.shape[0]
cv2.warpPerspective(cv2.imread(close_path), result.homography, size, wide, borderMode=cv2.BORDER_TRANSPARENT)
with Path(out_path).open("xb") as out:  # "x" never overwrites
    out.write(cv2.imencode(".png", wide)[1])
