"""The Point Cloud Library's .pcd files, as text or plain binary."""

from pathlib import Path

import numpy as np

from tp3d_apredator.errors import InputError


def read_pcd(path: Path) -> np.ndarray:
    header: dict[str, list[str]] = {}
    with path.open("rb") as file:
        for line in file:
            if words := line.decode("utf-8-sig").lower().split():
                header[words[0]] = words[1:]
            if "data" in header:
                break
        if missing := {"fields", "size", "type", "points", "data"} - header.keys():
            raise InputError(f"{path} has no {', '.join(sorted(missing)).upper()} line in its header")
        if not {"x", "y", "z"} <= set(header["fields"]):
            raise InputError(f"{path} has no x, y and z fields")
        counts = [int(count) for count in header.get("count", ["1"] * len(header["fields"]))]
        fields = [header["fields"].index(axis) for axis in "xyz"]
        if header["data"] == ["ascii"]:
            points = np.loadtxt(file, usecols=[sum(counts[:field]) for field in fields], ndmin=2)
        elif header["data"] == ["binary"]:
            layout = zip(header["type"], header["size"], counts, strict=True)
            record = np.dtype([("", f"<{kind}{size}", (count,)) for kind, size, count in layout])
            records = np.frombuffer(file.read(), record, int(header["points"][0]))
            points = np.column_stack([records[f"f{field}"] for field in fields])
        else:
            raise InputError(f"{path} is compressed; save it as ascii or binary")
    if len(points) != int(header["points"][0]):
        raise InputError(f"{path} has {len(points)} points, but its header says {header['points'][0]}")
    return points
