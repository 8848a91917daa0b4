"""What a frame's EXIF and XMP say about its camera. All of it is a hint."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from kornia_sahomo.geo.camera import Lens, rotation_from_angles
from kornia_sahomo.geometry import Size
from kornia_sahomo.io.exif import Exif

# How far a lens's `values` may be out: if it was calibrated, if its focal length is known, and if nothing is.
_CALIBRATED = 0.01, 0.003, 0.003, 0.005, 0.003, 0.002
_NOMINAL = 0.05, 0.015, 0.015, 0.03, 0.02, 0.01
_UNKNOWN = 0.5, *_NOMINAL[1:]
_USUAL_FOCAL, _FOCALS = 0.8, (0.2, 100)  # of the long side
_MILLIMETRES = {2: 25.4, 3: 10.0, 4: 1.0, 5: 1e-3}  # in each FocalPlaneResolutionUnit


@dataclass(frozen=True, eq=False)
class CameraTags:
    """For the frame as a viewer shows it. Numbers that are not known are NaN."""

    lens: Lens
    lens_doubt: tuple[float, ...] = _UNKNOWN
    camera: str = ""  # the same for frames that share a lens; empty if the tags tell of none
    time: str = ""  # in a form that sorts
    position: tuple[float, float] = np.nan, np.nan  # longitude and latitude
    altitude: float = np.nan  # m, on whatever datum
    height: float = np.nan  # m above where it took off
    rotation: np.ndarray | None = None  # camera_from_ground

    @classmethod
    def unknown(cls, size: Size, camera: str = "") -> CameraTags:
        return cls(Lens.of(size, _USUAL_FOCAL * max(size)), camera=camera)


def read_tags(exif: Exif, stored: Size) -> CameraTags:
    stored_from_frame, size = exif.stored_from_upright(stored)
    turn = stored_from_frame[:2, :2].T
    lens, doubt, camera = CameraTags.unknown(size).lens, _UNKNOWN, ""
    focal, centre, distortion = _intrinsics(exif, stored)
    if _FOCALS[0] < focal / max(size) < _FOCALS[1]:
        k1, k2, p1, p2, k3 = distortion
        p2, p1 = turn @ [p2, p1]
        lens = Lens.of(size, focal, tuple(turn @ centre), (k1, k2, p1, p2, k3))
        doubt = _CALIBRATED if any(distortion) else _NOMINAL
        names = "Make", "Model", "BodySerialNumber", "DigitalZoomRatio"
        camera = " ".join([*map(exif.text, names), f"{focal:.1f} {size} {exif.orientation}"])
    rotation = _rotation(exif)
    if rotation is not None:  # some gimbals write zeros, which is looking at the horizon
        plausible = rotation[2, 2] < -0.3 and np.linalg.det(turn) > 0
        rotation = np.vstack([turn @ rotation[:2], rotation[2]]) if plausible else None
    altitude = exif.number("GPSAltitude") * (-1 if exif.number("GPSAltitudeRef") == 1 else 1)
    return CameraTags(
        lens,
        doubt,
        camera,
        exif.text("DateTimeOriginal"),
        exif.position or (np.nan, np.nan),
        altitude if np.isfinite(altitude) else exif.number("AbsoluteAltitude"),
        exif.number("RelativeAltitude", "AboveGroundAltitude"),
        rotation,
    )


def _intrinsics(exif: Exif, stored: Size) -> tuple[float, np.ndarray, list[float]]:
    """Focal length, principal point and OpenCV's coefficients. The tags may predate a resizing."""
    tagged = np.fmax(exif.number("ExifImageWidth", "PixelXDimension"), exif.number("ExifImageHeight"))
    sensor = np.fmax(2 * exif.number("CalibratedOpticalCenterX"), tagged)
    scale = max(stored) / sensor if sensor > 0 else 1.0
    dewarp = exif.numbers("DewarpData")
    # With the flag, the camera has already removed the distortion.
    if len(dewarp) == 9 and exif.number("DewarpFlag") != 1 and np.abs(dewarp[4:]).max() < 10:
        return scale * (dewarp[0] + dewarp[1]) / 2, scale * np.array(dewarp[2:4]), dewarp[4:]
    unit = _MILLIMETRES.get(int(np.nan_to_num(exif.number("FocalPlaneResolutionUnit"))), _MILLIMETRES[2])
    focals = (
        scale * exif.number("CalibratedFocalLength"),
        exif.number("FocalLengthIn35mmFilm") / 35 * max(stored),  # between 3:2 film's side and 4:3's
        scale * exif.number("FocalLength") * exif.number("FocalPlaneXResolution") / unit,
        _USUAL_FOCAL * max(stored) * np.sign(exif.number("FocalLength")),
    )
    usable = (x for x in focals if _FOCALS[0] < x / max(stored) < _FOCALS[1])
    return next(usable, np.nan), np.zeros(2), [0.0] * 5


def _rotation(exif: Exif) -> np.ndarray | None:
    gimbal = [exif.number(f"Gimbal{name}Degree") for name in ("Yaw", "Pitch", "Roll")]
    if np.isfinite(gimbal).all():  # a gimbal's pitch is from the horizon, and its roll is about the view
        roll = Rotation.from_euler("z", -gimbal[2], degrees=True).as_matrix()
        return roll @ rotation_from_angles(gimbal[0], gimbal[1] + 90, 0)
    angles = [exif.number(name) for name in ("Yaw", "Pitch", "Roll")]
    return rotation_from_angles(*angles) if np.isfinite(angles).all() else None
