import sys

import laspy
import numpy as np
import plyfile
import pytest
import torch

from tp3d_apredator import InputError
from tp3d_apredator.io.files import whole_file
from tp3d_apredator.io.points import as_points, read_points

POINTS = np.array(
    [[500000.25, 6500000.5, -12.75], [500001.5, 6500002.25, -13.0], [500003.0, 6500001.0, -11.5]]
)
RECORDS = np.rec.fromarrays(POINTS.T, names="x,y,z")


def rows(pattern):
    return "".join(pattern.format(x=x, y=y, z=z) for x, y, z in POINTS)


TABLES = {
    "spaces": rows("  {x}   {y} {z}\n"),
    "tabs and CRLF": rows("{x}\t{y}\t{z}\r\n"),
    "extra columns": rows("{x},{y},{z},7,ok\n"),
    "mark and capitals": "\ufeffX,Y,Z\n" + rows("{x},{y},{z}\n"),
    "reordered with units": "Ping,Depth (m),Northing [m],Easting_m\n" + rows("1,{z},{y},{x}\n"),
    "units between spaces": "Depth (m) Easting (m) Northing (m)\n" + rows("{z} {x} {y}\n"),
    "decimal commas": "x;y;z\n" + rows("{x};{y};{z}\n").replace(".", ","),
    "title and empty rows": "Line 12, Baie d'Été\n\nx,y,z\n" + rows("{x},{y},{z}\n\n,,\n"),
    "comments": "# survey 1 2 3\n//X Y Z\n" + rows("{x} {y} {z}\n# ping\n"),
    "comments among commas": rows("{x},{y},{z}\n# ping 1,2,3\n").replace("-11.5", "-11.5 # checked"),
    "hashes in cells": "line,gain,x,y,z\n" + rows("Line #3,#N/A,{x},{y},{z}\n"),
    "an unknown name for z": "easting,northing,bathy\n" + rows("{x},{y},{z}\n"),
    "quoted": '"x","y","z"\n' + rows('"{x}","{y}","{z}"\n'),
    "an index column": ",x,y,z\n" + rows("0,{x},{y},{z}\n"),
    "trailing separators": "x,y,z\n" + rows("{x},{y},{z},\n"),
    "a count line": "3\n" + rows("{x} {y} {z}\n"),
    "joined files": rows("x,y,z\n{x},{y},{z}\n"),
}


@pytest.mark.parametrize("name", TABLES)
def test_tables_as_people_save_them(tmp_path, name):
    (tmp_path / "a.CSV").write_bytes(TABLES[name].encode())
    np.testing.assert_array_equal(read_points(tmp_path / "a.CSV"), POINTS)


def test_lost_soundings_stay_as_nan_to_be_counted_and_empty_rows_do_not(tmp_path, monkeypatch):
    monkeypatch.setattr("tp3d_apredator.io.text._ROWS_AT_ONCE", 4)
    (tmp_path / "a.csv").write_text(rows("{x},{y},{z}\n#DIV/0!,2,NaN\n1,2,\nnan,nan,nan\n,,\n"))
    points = read_points(tmp_path / "a.csv")
    assert len(points) == 12 and np.isnan(points[:, 2]).sum() == 9
    np.testing.assert_array_equal(points[::4], POINTS)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xyz", "", "empty"),
        ("a.csv", "x,y,z\nabout 1,2,3\n4,5,6\n", "about 1"),
        ("a.csv", "1,2,(3)\n", r"reads '1,2,\(3\)"),
        ("a.xyz", "1 2\n3 4\n", "no rows"),
        ("a.csv", "lon,lat,depth\n4.1,52.3,10\n", "longitude"),
        ("a.csv", "a,b,c,d\n1,2,3,4\n", "name three"),
        ("a.csv", "x,y,z\n500,000.5,6,500,000.5,-3\n", "names 3 columns"),
        ("a.csv", "1,2,3\n4,5,6m\n", "6m"),
        ("a.csv", "nan,nan,nan\n", "no finite"),
        ("a.gsf", "x", "known kind"),
        ("a.pcd", "FIELDS x y z\n", "header"),
        *((f"a.{suffix}", "junk", "cannot be read") for suffix in ("npy", "npz", "ply", "las", "laz")),
    ],
)
def test_bad_files_are_named_in_one_line(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message) as caught:
        read_points(tmp_path / name)
    assert name in str(caught.value) and "\n" not in str(caught.value)


def write_las(path):
    header = laspy.LasHeader(point_format=6, version="1.4")
    header.offsets, header.scales = POINTS[0], [0.25] * 3
    las = laspy.LasData(header)
    las.x, las.y, las.z = np.vstack([POINTS, POINTS[:1] + 5]).T
    las.classification = [1, 2, 40, 7]
    las.write(path)


def write_pcd(path, kind):
    header = (
        f"# .PCD v0.7\nFIELDS n x y z\nSIZE 4 8 8 8\nTYPE U F F F\nCOUNT 2 1 1 1\nPOINTS 3\nDATA {kind}\n"
    )
    binary = b"".join(bytes(8) + point.tobytes() for point in POINTS)
    path.write_bytes(header.encode() + (binary if kind == "binary" else rows("0 0 {x} {y} {z}\n").encode()))


WRITERS = {
    "plain.npy": lambda path: np.save(path, POINTS),
    "records.npy": lambda path: np.save(path, RECORDS),
    "dotson.npz": lambda path: np.savez(path, idx=3, submap=POINTS),
    "swath.npz": lambda path: np.savez(path, POINTS[None]),
    "columns.npz": lambda path: np.savez(path, x=RECORDS.x, y=RECORDS.y, z=RECORDS.z),
    "a.ply": lambda path: plyfile.PlyData([plyfile.PlyElement.describe(RECORDS, "vertex")]).write(path),
    "a.las": write_las,
    "a.laz": write_las,
    "text.pcd": lambda path: write_pcd(path, "ascii"),
    "binary.pcd": lambda path: write_pcd(path, "binary"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_keeps_utm_exact(tmp_path, name):
    WRITERS[name](tmp_path / name)
    np.testing.assert_array_equal(as_points(str(tmp_path / name)), POINTS)


def test_arrays_tensors_and_masks():
    np.testing.assert_array_equal(as_points(np.ma.masked_equal(POINTS, -13))[:, 2], [-12.75, np.nan, -11.5])
    for cloud in (POINTS.tolist(), torch.tensor(POINTS, requires_grad=True)):
        np.testing.assert_array_equal(as_points(cloud), POINTS)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    write_las(tmp_path / "a.las")
    monkeypatch.setitem(sys.modules, "laspy", None)
    with pytest.raises(InputError, match=r"pip install .\.\[points\]"):
        read_points(tmp_path / "a.las")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "a.txt").write_text("old")
    with pytest.raises(OSError), whole_file(tmp_path / "a.txt") as path:
        path.write_text("half")
        raise OSError
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("header", ["line,easting,northing", "northing,easting,bathy", "depth,x,gain"])
def test_columns_are_not_taken_in_order_against_their_names(tmp_path, header):
    (tmp_path / "a.csv").write_text(f"{header}\n" + rows("{x},{y},{z}\n"))
    with pytest.raises(InputError, match="name three of them"):
        read_points(tmp_path / "a.csv")
