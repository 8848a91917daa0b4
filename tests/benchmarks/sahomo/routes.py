"""Each way into SA-Homo against the direct call, on one pair.

python -m tests.benchmarks.sahomo.routes
"""

import tempfile
import timeit

import numpy as np
import torch
from kornia.color import rgb_to_grayscale
from kornia.contrib import ImageStitcher
from kornia.tracking import HomographyTracker
from onnxruntime import InferenceSession, SessionOptions

from kornia_sahomo import SAHomo, SAHomoMatcher, estimate_homography, export_onnx
from kornia_sahomo.export import Coarse, Fine
from kornia_sahomo.models.precision import inference
from tests.sahomo.scenes import as_batch, photo


def main():
    left, right = (
        np.ascontiguousarray(part) for part in (photo("motorcycle")[:, :520], photo("motorcycle")[:, 180:700])
    )
    data = {"image0": rgb_to_grayscale(as_batch(left)), "image1": rgb_to_grayscale(as_batch(right))}
    model, learner, matcher = SAHomo(), SAHomo().train(), SAHomoMatcher()
    stitcher, tracker = ImageStitcher(matcher), HomographyTracker(matcher, matcher)
    tracker.set_target(data["image0"])
    routes = {
        "`estimate_homography`": lambda: estimate_homography(left, right),
        "`SAHomo`": lambda: model(data),
        "`SAHomo`, with the backward pass": lambda: learner(data)["homography"].sum().backward(),
        "`SAHomoMatcher`": lambda: matcher(data),
        "`HomographyTracker`, a frame": lambda: tracker(data["image1"]),
        "`ImageStitcher`": lambda: stitcher(as_batch(left), as_batch(right)),
    }
    options = SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as folder:
        sessions = [InferenceSession(path, options) for path in export_onnx(model, folder)]
    for name, stage, session in zip(("SDBM", "IHERM"), (Coarse(model), Fine(model)), sessions, strict=True):
        feed = {entry.name: torch.rand(entry.shape).numpy() for entry in session.get_inputs()}
        images = [torch.from_numpy(image) for image in feed.values()]
        routes[f"{name} in torch"] = inference(model)(lambda stage=stage, images=images: stage(*images))
        routes[f"{name} in onnxruntime"] = lambda session=session, feed=feed: session.run(None, feed)
    for name, route in routes.items():
        print(f"| {name} | {1000 * np.median(timeit.repeat(route, number=1, repeat=15)):.0f} |")


if __name__ == "__main__":
    main()
