"""The Point Cloud Library's .pcd files. Their points are in the frame of the sensor, at VIEWPOINT."""

from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from tp3d_apredator.errors import InputError, import_extra
from tp3d_apredator.io.arrays import from_records, with_coordinates
from tp3d_apredator.io.columns import Layout
from tp3d_apredator.io.soundings import Soundings, check_complete, check_count
from tp3d_apredator.io.table import Table
from tp3d_apredator.io.text import read_text, rewrite_text

_HEADER_LINES = 200


def read_pcd(path: Path) -> Soundings:
    metadata, body = _open(path)
    soundings = read_text(path, body) if isinstance(body, Layout) else from_records(body)
    check_complete(len(soundings.xyz), metadata.points, path)
    position, turn = _viewpoint(metadata)
    xyz = soundings.xyz.astype(np.float64)
    if position.any() or turn.magnitude():
        seen = xyz.any(axis=1)  # Zeros mark a lost beam.
        xyz[seen] = turn.apply(xyz[seen]) + position
    return soundings._replace(xyz=xyz)


def rewrite_pcd(path: Path, out: Path, old: np.ndarray, new: np.ndarray) -> None:
    metadata, body = _open(path)
    position, turn = _viewpoint(metadata)
    if position.any() or turn.magnitude():
        old, new = (turn.apply(xyz - position, inverse=True) for xyz in (old, new))
    if isinstance(body, Layout):
        rewrite_text(path, out, old, new, body)
        return
    records = with_coordinates(body, old, new)
    types = [
        ("F", 8) if field in ("x", "y", "z") and records.dtype[field] == np.float64 else kind
        for field, *kind in zip(metadata.fields, metadata.type, metadata.size, strict=True)
    ]
    metadata.type, metadata.size = zip(*types, strict=True)
    import_extra("pypcd4", "points").PointCloud(metadata, records).save(out, metadata.data)


def _open(path: Path) -> tuple[Any, Layout | np.ndarray]:
    """The header, and the records. pypcd4 would round a text file's digits to the type that it declares."""
    pypcd4 = import_extra("pypcd4", "points")
    with path.open("rb") as file:
        lines = []
        for line in islice(file, _HEADER_LINES):
            lines.append(line.decode("utf-8-sig", "replace").strip().lower())
            if lines[-1].startswith("data"):
                break
        header = {line.split()[0]: line.split()[1:] for line in lines if line}
        if missing := {"fields", "size", "type", "points", "data"} - header.keys():
            raise InputError(f"{path} has no {', '.join(sorted(missing)).upper()} line in its header")
        if not {"x", "y", "z"} <= set(header["fields"]):
            raise InputError(f"{path} has no x, y and z fields")
        optional = [f"width {header['points'][0]}", "count" + " 1" * len(header["fields"])]
        file.seek(0)
        given = [line.decode("utf-8-sig", "replace").strip() for line in islice(file, len(lines))]
        metadata = pypcd4.MetaData.parse_header(optional + [g for g in given if not g.startswith("VERSION")])
        check_count(metadata.points, path)
        if metadata.data == pypcd4.Encoding.ASCII:
            names = metadata.build_dtype().names
            return metadata, Layout(Table(path, first=len(lines)), list(map(names.index, "xyz")), names)
        whole = BytesIO(metadata.compose_header().encode() + file.read())
    return metadata, pypcd4.PointCloud.from_fileobj(whole).pc_data


def _viewpoint(metadata: Any) -> tuple[np.ndarray, Rotation]:
    return np.array(metadata.viewpoint[:3]), Rotation.from_quat(metadata.viewpoint[3:], scalar_first=True)
