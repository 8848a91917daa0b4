"""The cameras' poses, as the image geolocation file that OpenDroneMap's `--geo` reads."""

import numpy as np
from rasterio.crs import CRS

from kornia_sahomo.geo.earth import LONLAT, reprojected
from kornia_sahomo.geo.location import Pose


def encode_poses(poses: list[tuple[str, Pose]], crs: CRS) -> bytes:
    """From each file's name and pose. Its format has no version, and splits lines at any white space."""
    lines = ["EPSG:4326"]
    for name, pose in poses:
        longitude, latitude, _ = reprojected(pose.position[None, :2], crs, LONLAT)[0]
        yaw, pitch, roll = pose.angles
        numbers = pose.position[2], yaw % 360, pitch, roll, *np.maximum(pose.position_error_m, 0.001)
        values = f"{longitude:.9f} {latitude:.9f} " + " ".join(f"{x:.3f}" for x in numbers)
        readable = name.split() == [name] and name[0] != "#"
        lines.append(f"{name} {values}" if readable else f"# rename {name!r} to use: {values}")
    return "".join(line + "\n" for line in lines).encode(errors="surrogateescape")
