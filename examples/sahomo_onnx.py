"""Both networks in onnxruntime, with OpenCV's RANSAC between them. Needs the `onnx` extra."""

import tempfile

import cv2
import numpy as np
from onnxruntime import InferenceSession
from skimage import data

from kornia_sahomo import SAHomo, export_onnx

with tempfile.TemporaryDirectory() as folder:
    sdbm, iherm = map(InferenceSession, export_onnx(SAHomo(), folder, template=(128, 128), search=(288, 288)))

search = data.camera()[50:338, 100:388] / np.float32(255)
template = search[40:168, 90:218]

keypoints, matches, _ = sdbm.run(None, {"template": template[None, None], "search": search[None, None]})
homography = cv2.findHomography(keypoints, matches[0], cv2.RANSAC, 6.0)[0]
for _ in range(2):
    warped, valid = (
        cv2.warpPerspective(image, np.linalg.inv(homography), (128, 128))[None, None]
        for image in (search, np.ones_like(search))
    )
    _, update = iherm.run(None, {"template": template[None, None], "warped": warped, "valid": valid})
    homography = homography @ update[0]
print("the template's corner is at", (homography[:2, 2] / homography[2, 2]).round().astype(int).tolist())
