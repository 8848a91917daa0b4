"""The paper's measures: rotation error (RRE), translation error (RTE) and registration recall."""

import numpy as np
from scipy.spatial.transform import Rotation

MAX_ROTATION_ERROR, MAX_TRANSLATION_ERROR = 5.0, 10.0  # Degrees and metres.


def pose_errors(estimate: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    """RRE in degrees and RTE in metres: the size of inverse(truth) x estimate."""
    error = np.linalg.inv(truth) @ estimate
    return float(np.degrees(Rotation.from_matrix(error[:3, :3]).magnitude())), float(
        np.linalg.norm(error[:3, 3])
    )


def is_recalled(rotation_error: float, translation_error: float) -> bool:
    return rotation_error <= MAX_ROTATION_ERROR and translation_error <= MAX_TRANSLATION_ERROR


def wilson_interval(hits: int, count: int) -> tuple[float, float]:
    """The 95 % interval of a share."""
    z = 1.96
    half = z * np.sqrt(hits * (count - hits) / count + z * z / 4)
    return float((hits + z * z / 2 - half) / (count + z * z)), float(
        (hits + z * z / 2 + half) / (count + z * z)
    )
