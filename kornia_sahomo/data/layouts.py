"""How public data sets lay out their pairs, as rules on file names."""

import json
import re
from pathlib import Path

import cv2
import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.errors import InputError

# On "folder/name": the search image, and the template that is pixel-aligned with it.
_ALIGNED = (
    (r"a/(.+)", r"b/\1"),
    (r"rgb/(.+)", r"nir/\1"),
    (r"(.*/.+)_rgb(\.\w+)", r"\1_nir\2"),  # EPFL's RGB-NIR scenes
    (r"(\w+img)/(.+)", r"\1r/\2"),  # DroneVehicle
    (r"(\w+)_input/(.+)", r"\1_template_original/\2"),  # GoogleMap
)
# The search image, its template, and the file that holds their homography.
_GIVEN = (
    (r"(\w+)_input/(.+)(\.\w+)", r"\1_template/\2\3", r"\1_label/\2_label.txt"),  # GoogleEarth
    (r"(.*)/(\d+)(\.\w+)", r"\1/1\3", r"\1/H_1_\2"),  # HPatches
)
_SPLIT = re.compile(r"(train|val|test)(idation|imgr?|\d{4}\w*)?", re.IGNORECASE)
_FRAMED, _FRAME = (712, 840), 100  # DroneVehicle's images have a white frame
_CORNERS = "top_left", "top_right", "bottom_right", "bottom_left"


def partners(path: Path) -> list[tuple[Path, ...]]:
    """Each (template,) or (template, truth) on disk that goes with a search image, the aligned first."""
    name = f"{path.parent.name}/{path.name}"
    named = [
        tuple(path.parent.parent / found.expand(other) for other in others)
        for pattern, *others in (*_ALIGNED, *_GIVEN)
        if (found := re.fullmatch(pattern, name))
    ]
    return [paths for paths in named if all(other.is_file() for other in paths)]


def split_of(relative: Path) -> str | None:
    """`train`, `val` or `test`, where a folder on the way is named so."""
    matches = (_SPLIT.fullmatch(part) for part in relative.parent.parts)
    return next((found[1].lower() for found in matches if found), None)


def unframed(image: np.ndarray, path: Path) -> np.ndarray:
    framed = image.shape[:2] == _FRAMED and path.parent.name.endswith(("img", "imgr"))
    return image[_FRAME:-_FRAME, _FRAME:-_FRAME] if framed else image


def read_truth(path: Path, template: geometry.Size) -> np.ndarray:
    """`search_from_template`, from a matrix or from the places of the template's corners."""
    try:
        if not is_label(path):
            return np.loadtxt(path).reshape(3, 3)
        places = {
            key: value for entry in json.loads(path.read_bytes())["location"] for key, value in entry.items()
        }
        corners = np.array([[places[f"{corner}_{axis}"] for axis in "uv"] for corner in _CORNERS], np.float32)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} holds no homography: {error}") from error
    return cv2.getPerspectiveTransform(geometry.corners(template).astype(np.float32), corners)


def is_label(truth: Path) -> bool:
    """Whether it is GoogleEarth's kind, whose search images have a margin that its protocol cuts off."""
    return truth.name.endswith("_label.txt")
