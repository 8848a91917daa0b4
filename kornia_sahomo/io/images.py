"""Images from paths, arrays and tensors."""

import os
import struct
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image

from kornia_sahomo.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

type ImageLike = "str | os.PathLike[str] | np.ndarray | Tensor | Image.Image"

MOST_PIXELS = 1 << 30  # OpenCV's own limit, which it checks on a file's header
# For each EXIF orientation: anticlockwise quarter turns, and whether a mirroring follows.
_UPRIGHT = {
    2: (0, True),
    3: (2, False),
    4: (2, True),
    5: (3, True),
    6: (3, False),
    7: (1, True),
    8: (1, False),
}


class Picture(NamedTuple):
    pixels: np.ndarray  # (H, W) or RGB (H, W, 3), at its own bit depth
    shown: np.ndarray | None = None  # (H, W), false in the gaps; None if there are none


def _decode(path: Path, flags: int) -> tuple[np.ndarray, bytes]:
    """The pixels, and the EXIF block if there is one."""
    try:
        image, kinds, blocks = cv2.imdecodeWithMetadata(np.fromfile(path, np.uint8), flags)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except cv2.error as error:
        raise InputError(f"{path} is empty, damaged or larger than {MOST_PIXELS:,} pixels") from error
    if image is None:
        raise InputError(f"{path} is damaged, or is not an image of one to four bands")
    return image, bytes(dict(zip(np.ravel(kinds), blocks, strict=True)).get(cv2.IMAGE_METADATA_EXIF, b""))


def read_rgb(path: Path) -> np.ndarray:
    """8-bit RGB, turned as its EXIF tag says."""
    return _decode(path, cv2.IMREAD_COLOR_RGB)[0]


def turned_upright(image: np.ndarray, orientation: int) -> np.ndarray:
    turns, mirrored = _UPRIGHT.get(orientation, (0, False))
    return np.rot90(image, turns)[:, :: -1 if mirrored else 1]


def _from_file(path: Path) -> np.ndarray:
    # OpenCV keeps the opacity only in the mode in which it ignores the orientation.
    image, block = _decode(path, cv2.IMREAD_UNCHANGED)
    tags = Image.Exif()
    with suppress(SyntaxError, struct.error):  # viewers show such a file as it is stored
        tags.load(block)
    if image.ndim == 3 and image.shape[2] >= 3:
        image[..., [0, 2]] = image[..., [2, 0]]
    return turned_upright(image, tags.get(ExifTags.Base.Orientation, 1))


def _from_tensor(tensor: Tensor, name: str) -> np.ndarray:
    if tensor.ndim not in (2, 3) or (tensor.ndim == 3 and len(tensor) > 4):
        raise InputError(
            f"the {name} tensor must be (C, H, W) with 1 to 4 channels, not {tuple(tensor.shape)}"
        )
    tensor = tensor.detach().cpu()
    tensor = tensor.float() if tensor.is_floating_point() else tensor
    return (tensor.movedim(0, -1) if tensor.ndim == 3 else tensor).numpy()


def _from_pillow(image: Image.Image, name: str) -> np.ndarray:
    # A palette's indices, or CMYK and the like, are not brightness.
    plain = image.mode in ("1", "L", "RGB", "F") or image.mode.startswith("I")
    try:
        image.load()
        return np.asarray(image if plain else image.convert("RGBA"))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the {name}: {error}") from error


def _bands(image: ImageLike, name: str) -> np.ndarray:
    """(H, W, C), which may be a masked array."""
    if isinstance(image, str | os.PathLike):
        array = _from_file(Path(image))
    elif isinstance(image, Image.Image):
        array = _from_pillow(image, name)
    elif hasattr(image, "detach"):  # a tensor; naming the class would import torch before input is checked
        array = _from_tensor(image, name)  # type: ignore[arg-type]
    else:
        array = np.asanyarray(image if hasattr(image, "__array_interface__") else None)
    if array.dtype.kind not in "buif":
        raise InputError(
            f"the {name} must be a path, an array of numbers or a tensor, not {type(image).__name__}"
        )
    if array.ndim not in (2, 3) or array.size == 0 or (array.ndim == 3 and array.shape[2] > 4):
        raise InputError(
            f"the {name} array must be (H, W) or (H, W, C) with 1 to 4 channels, not {array.shape}"
        )
    if array.shape[0] * array.shape[1] > MOST_PIXELS:
        raise InputError(f"the {name} has more than {MOST_PIXELS:,} pixels")
    return np.atleast_3d(array if np.ma.isMaskedArray(array) else np.asarray(array))


def read_picture(image: ImageLike, name: str = "image", mask: ImageLike | None = None) -> Picture:
    """Gaps are where `mask` or the opacity is zero, a masked array is masked, or a value is not finite."""
    bands = _bands(image, name)
    values, colours = np.ma.getdata(bands), 3 if bands.shape[2] >= 3 else 1
    conditions = []
    if values.dtype.kind == "f" and not np.isfinite(values.min() + values.max()):
        conditions.append(np.isfinite(values[..., :colours]).all(axis=-1))
    if np.ma.is_masked(bands):
        conditions.append(~np.ma.getmaskarray(bands)[..., :colours].any(axis=-1))
    if values.shape[2] > colours and values[..., -1].any():  # a band of zeros is padding, not opacity
        conditions.append(values[..., -1] != 0)
    if mask is not None:
        marks, marked = read_picture(mask, f"{name}'s mask")
        if marks.shape[:2] != values.shape[:2]:
            raise InputError(f"the {name}'s mask must be {values.shape[:2]}, like it, not {marks.shape[:2]}")
        conditions.append(np.atleast_3d(marks).any(axis=-1) & (True if marked is None else marked))
    shown = np.logical_and.reduce(conditions)
    return Picture(values[..., :3] if colours == 3 else values[..., 0], None if shown.all() else shown)
