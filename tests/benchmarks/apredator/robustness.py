"""The same pairs as users might bring them, with no option changed; and the covariance's calibration.

python -m tests.benchmarks.apredator.robustness [SONAR_FOLDER]   # without it, the tables of the saved rows
"""

from dataclasses import replace
from itertools import product

import numpy as np
from scipy.spatial.transform import Rotation

from tests.benchmarks.apredator.recall import seabed_groups
from tests.benchmarks.apredator.rows import print_table, saved_rows
from tp3d_apredator import register
from tp3d_apredator.data.pairs import JITTER, Protocol
from tp3d_apredator.data.seabeds import protocol_pair
from tp3d_apredator.data.simulator import Clutter
from tp3d_apredator.evaluation.cases import terrain_cases
from tp3d_apredator.evaluation.scoring import registration_method, score, summarise
from tp3d_apredator.geometry.transforms import move, rigid, yaw_of

FRAMES = {
    "as it is": np.eye(4),
    "scaled by 0.02": np.diag([0.02, 0.02, 0.02, 1]),
    "in UTM": rigid(shift=(500_000, 6_500_000, -900)),
    "z positive down": rigid(shift=(0, 0, 900)) @ np.diag([1, 1, -1, 1.0]),
}


def in_frame(frame):
    def method(source, target, max_shift, max_yaw):
        found = register(move(source, frame), move(target, frame), max_shift * frame[0, 0], max_yaw).transform
        return None if found is None else np.linalg.inv(frame) @ found @ frame

    return method


def with_spikes(cloud, rng):
    cloud, hit = cloud.copy(), rng.random(len(cloud)) < 0.02
    cloud[hit, 2] += rng.normal(0, 10, hit.sum())
    return cloud


def variants(case, whole, rng):
    """Each variant's name, method and pair. ``whole`` is the same pair before thinning and noise."""
    pair, plain = case.pair, registration_method()
    yield from ((name, in_frame(frame), pair) for name, frame in FRAMES.items())
    spiked = replace(pair, source=with_spikes(pair.source, rng), target=with_spikes(pair.target, rng))
    yield "2 % spikes", plain, spiked
    dense = rng.choice(whole.source, 4 * len(pair.target))
    yield "source 4x as dense", plain, replace(pair, source=dense + rng.normal(0, JITTER, dense.shape))
    yield "source a quarter as dense", plain, replace(pair, source=pair.source[::4])
    tilt, middle = np.eye(4), pair.source.mean(axis=0)
    tilt[:3, :3] = Rotation.from_euler("xy", rng.choice([-3, 3], 2), degrees=True).as_matrix()
    tilt = rigid(shift=middle) @ tilt @ rigid(shift=-middle)
    truth = pair.target_from_source @ np.linalg.inv(tilt)
    yield (
        "dof=6, 3 degrees of roll and pitch",
        lambda *clouds, **bounds: register(*clouds, dof=6, **bounds).transform,
        replace(pair, source=move(pair.source, tilt), target_from_source=truth),
    )


def worst_deviations(pair):
    """Of the truth from the answer, on the worst of the four axes, by the answer's own covariance."""
    result, truth = register(pair.source, pair.target), pair.target_from_source
    if not result.success:
        return {}
    error = [*move(result.middle, result.transform - truth), yaw_of(result.transform @ np.linalg.inv(truth))]
    deviations = np.abs(error) / np.sqrt(np.diag(result.covariance))
    return {"deviations": deviations.max(), "horizontal": np.hypot(*error[:2]), "vertical": abs(error[2])}


def measure(folder):
    rng = np.random.default_rng(0)
    for group, terrains in seabed_groups(folder).items():
        count = 30 if group == "real terrain" else 10
        wholes = terrain_cases(terrains, "10%", count, protocol=Protocol(points=10**6, jitter=0.0))
        for case, whole in zip(terrain_cases(terrains, "10%", count), wholes, strict=True):
            for name, method, pair in variants(case, whole.pair, rng):
                yield {"group": group, "variant": name, **score(method, replace(case, pair=pair))}
        for index, cover in product(range(3 * count), ("bare", "with weed, trees or fish")):
            protocol = Protocol(clutter=None if cover == "bare" else Clutter.random(rng))
            pair = protocol_pair(terrains[index % len(terrains)], None, protocol, rng)
            yield {"group": group, "cover": cover, **worst_deviations(pair)}


if __name__ == "__main__":
    rows = saved_rows("robustness", measure)
    print_table(summarise(rows.dropna(subset="variant"), ["variant"]).drop(columns=["refused", "seconds"]))
    columns = {
        "pairs": ("cover", "size"),
        "answered": ("deviations", "count"),
        "within three deviations": ("deviations", lambda deviations: (deviations < 3).sum()),
        "median horizontal m": ("horizontal", "median"),
        "median vertical m": ("vertical", "median"),
    }
    print_table(rows.groupby("cover").agg(**columns).round(3).reset_index())
