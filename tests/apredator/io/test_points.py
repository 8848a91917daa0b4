import sys

import laspy
import numpy as np
import pypcd4
import pytest
import torch

from tp3d_apredator import InputError
from tp3d_apredator.io.files import whole_file
from tp3d_apredator.io.points import as_points, read_points
from tp3d_apredator.io.rewriting import rewrite

POINTS = np.array(
    [[500000.25, 6500000.5, -12.75], [500001.5, 6500002.25, -13.0], [500003.0, 6500001.0, -11.5]]
)
RECORDS = np.rec.fromarrays(POINTS.T, names="x,y,z")


def rows(pattern):
    return "".join(pattern.format(x=x, y=y, z=z, i=i) for i, (x, y, z) in enumerate(POINTS))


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
    "errors beside the axes": "Z_err,Depth Std,Easting,Northing,Depth\n" + rows("0.2,0.3,{x},{y},{z}\n"),
    "a raw depth first": "x,y,depth_raw,depth\n" + rows("{x},{y},7,{z}\n"),
    "only a qualified depth": "x,y,depth sigma,depth corrected\n" + rows("{x},{y},7,{z}\n"),
    "a numbered row": "N°;E;N;Z\n" + rows("1;{x};{y};{z}\n"),
    "an index and foreign names": ",UTM_E,UTM_N,Tiefe\n" + rows("{i},{x},{y},{z}\n"),
    "an index and no header": rows("{i} {x} {y} {z}\n"),
    "a comment that names columns": "# Columns: y x z\n" + rows("{y} {x} {z} 7\n"),
    "a comment on degrees": "# converted from lat lon to UTM 33N\n" + rows("{x} {y} {z}\n"),
    "a comment as wide as a row": "# exported from Qimera today\n" + rows("{x} {y} {z} 4\n"),
    "a row of units": "x,y,z,q\nm,m,m,db\n" + rows("{x},{y},{z},1\n"),
    "mostly text": "line,boat,crew,status,x,y,z\n" + rows("L1,Yolla,B,ok,{x},{y},{z}\n"),
    "quoted decimal commas": "x,y,z\n" + rows('"{x}","{y}","{z}"\n').replace(".", ","),
    "ditto marks": 'A "title\nx,y,z,note\n' + rows('{x},{y},{z},"\n'),
    "a note on the first row": "x,y,z,note\n" + rows("{x},{y},{z}\n").replace("\n", ",turning\n", 1),
    "separators in a quoted note": "note,x,y,z\n" + rows('"a, ""b""",{x},{y},{z}\n'),
    "blanks and tabs": rows("{x} \t{y}  {z}\t\r"),
}


@pytest.mark.parametrize("name", TABLES)
def test_tables_as_people_save_them(tmp_path, name):
    (tmp_path / "a.CSV").write_bytes(TABLES[name].encode())
    np.testing.assert_array_equal(read_points(tmp_path / "a.CSV"), POINTS)


@pytest.mark.parametrize(
    "content",
    [
        ("x\ty\tz\n" + rows("{x}\t{y}\t{z}\r\n")).encode("utf-16"),
        ("Глубина моря\nx;y;z\n" + rows("{x};{y};{z}\n")).encode("cp1251"),
        ("x,y,z\n" + rows('"{x:,}","{y:,}",{z}\n')).encode(),
        ("x;y;z\n" + rows("{x:,};{y:,};{z}\n")).translate(str.maketrans(",.-", "\xa0,\u2212")).encode(),
        ("line,note,x,y,z\n" + rows('1,"two\nlines",{x},{y},{z}\n')).encode(),
    ],
    ids=["UTF-16", "Windows-1251", "thousands", "typeset", "a line break in a cell"],
)
def test_other_encodings_and_spellings_are_read_and_rewritten(tmp_path, content):
    (tmp_path / "a.csv").write_bytes(content)
    np.testing.assert_array_equal(read_points(tmp_path / "a.csv"), POINTS)
    rewrite(tmp_path / "a.csv", tmp_path / "b.csv", POINTS, POINTS + 1)
    np.testing.assert_array_equal(read_points(tmp_path / "b.csv"), POINTS + 1)
    assert (tmp_path / "b.csv").read_bytes()[:6] == content[:6]


def test_depths_in_feet_take_the_unit_of_x_and_go_back(tmp_path):
    (tmp_path / "a.csv").write_text("x,y,z\nm,m,ft\n1.0,2.0,-10.0\n")
    old = read_points(tmp_path / "a.csv")
    np.testing.assert_allclose(old, [[1, 2, -3.048]])
    rewrite(tmp_path / "a.csv", tmp_path / "b.csv", old, old - (0, 0, 0.3048))
    assert (tmp_path / "b.csv").read_text().endswith("1.0,2.0,-11.000\n")


def test_a_huge_array_is_refused_by_its_header(tmp_path):
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (10**9, 3)}
        )
    with pytest.raises(InputError, match="over 100,000,000 soundings"):
        read_points(tmp_path / "a.npy")


def test_lost_soundings_stay_as_nan_to_be_counted_and_empty_rows_do_not(tmp_path, monkeypatch):
    monkeypatch.setattr("tp3d_apredator.io.table._LETTERS_AT_ONCE", 40)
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
        ("a.csv", "x,y,z\n500,000.5,6,500,000.5,-3\n", "line 2: there are more cells"),
        ("a.csv", "1,2,3\n4,5,6m\n", "6m"),
        ("a.csv", "nan,nan,nan\n", "no finite"),
        ("a.csv", "x,y,depth_raw,depth_tide\n1,2,3,4\n", "depth_raw and depth_tide"),
        ("a.csv", "x,y,Depth Std\n1,2,3\n", "name three"),
        ("a.csv", "x;y;z\n1.5;2.5;3.5\n1,234;2.5;3.5\n", "line 3: '1,234'"),
        ("a.xyz", "Ping No X Y Z Tide\n1 2 3 4 5\n", "names 6 columns"),
        ("a.asc", "ncols 3\nnrows 1\ncellsize 1\n1 2 3\n", "Esri ASCII grid"),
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


def write_ply(path, kind, points=POINTS, number="double"):
    header = f"ply\nformat {kind} 1.0\ncomment dive 4\nelement vertex 3\n"
    header += "".join(f"property {number} {axis}\n" for axis in "xyz") + "property uchar red\n"
    header += "element face 1\nproperty list uchar uchar vertex_indices\nend_header\n"
    stored = points.astype(np.dtype(number.replace("float", "f4")).newbyteorder("<>"["big" in kind]))
    binary = b"".join(point.tobytes() + b"\t" for point in stored) + bytes([3, 0, 1, 2])
    text = rows("{x} {y} {z} 9\n") + "3 0 1 2\n"
    path.write_bytes(header.encode() + (text.encode() if kind == "ascii" else binary))


def write_compressed_pcd(path):
    cloud = pypcd4.PointCloud.from_points(
        np.c_[POINTS, np.zeros((3, 9))], list("xyzabcdefghi"), [np.float64] * 12
    )
    cloud.save(path, pypcd4.Encoding.BINARY_COMPRESSED)


WRITERS = {
    "plain.npy": lambda path: np.save(path, POINTS),
    "records.npy": lambda path: np.save(path, RECORDS),
    "dotson.npz": lambda path: np.savez(path, idx=3, submap=POINTS),
    "swath.npz": lambda path: np.savez(path, POINTS[None]),
    "columns.npz": lambda path: np.savez(path, x=RECORDS.x, y=RECORDS.y, z=RECORDS.z),
    "text.ply": lambda path: write_ply(path, "ascii", number="float"),
    "little.ply": lambda path: write_ply(path, "binary_little_endian"),
    "big.ply": lambda path: write_ply(path, "binary_big_endian"),
    "compressed.pcd": write_compressed_pcd,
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
