import laspy
import numpy as np
import pypcd4
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.apredator.io.test_points import POINTS, TABLES, WRITERS, rows, write_ply
from tp3d_apredator.io.points import read_soundings
from tp3d_apredator.io.rewriting import rewrite

SHIFT = np.array([10.25, -20.5, 5.75])


def moved(path, shift=SHIFT):
    old, out = read_soundings(path).xyz, path.with_stem("moved")
    rewrite(path, out, old, old + shift)
    return out


@pytest.mark.parametrize("name", TABLES)
def test_only_the_coordinates_of_a_table_change(tmp_path, name, monkeypatch):
    monkeypatch.setattr("tp3d_apredator.io.table._LETTERS_AT_ONCE", 30)
    (path := tmp_path / "a.csv").write_bytes(TABLES[name].encode())
    np.testing.assert_array_equal(read_soundings(moved(path)).xyz, POINTS + SHIFT)
    expected = TABLES[name]
    for old, new in zip(POINTS.flat, (POINTS + SHIFT).flat, strict=True):
        mark = "," if "decimal commas" in name else "."
        expected = expected.replace(str(old).replace(".", mark), f"{new:.3f}".replace(".", mark))
    assert moved(path).read_bytes().decode() == expected


def test_lost_rows_notes_and_other_encodings_pass_through(tmp_path):
    before = b'Baie d\xe9\rnote;X;Y;Z\r"a;""b";1,5;2e1;-3\r007;NaN;5;6\r;;;\r=1;+4;,5;6,12345 '
    after = b'Baie d\xe9\rnote;X;Y;Z\r"a;""b";11,750;-0,500;2,75000\r'
    after += b"007;NaN;5;6\r;;;\r=1;14,250;-20,000;11,87345 "
    (tmp_path / "a.csv").write_bytes(before)
    assert moved(tmp_path / "a.csv").read_bytes() == after


@given(
    st.lists(st.tuples(*[st.floats(-1e7, 1e7)] * 3), min_size=1, max_size=5),
    st.sampled_from(["%.18e", "%.2f", "%d"]),
)
def test_any_numbers_move_to_the_millimetre(tmp_path_factory, points, style):
    np.savetxt(path := tmp_path_factory.mktemp("any") / "a.xyz", points, style)
    np.testing.assert_allclose(np.loadtxt(moved(path)), np.loadtxt(path) + SHIFT, 0, 5.1e-4)


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_is_written_as_it_came(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    np.testing.assert_array_equal(read_soundings(moved(path)).xyz, read_soundings(path).xyz + SHIFT)
    if name.endswith((".npy", ".ply", ".las")):
        assert moved(path, 0).read_bytes() == path.read_bytes()


def test_other_arrays_fields_and_elements_are_kept(tmp_path):
    swath = np.dstack([np.float32([[[1, 2, 3], [np.nan] * 3]]), [[7, 8]]]).astype(np.float32)
    np.savez_compressed(tmp_path / "a.npz", xyz=swath, vessel="Yolla")
    with np.load(moved(tmp_path / "a.npz")) as stored:
        assert stored["vessel"] == "Yolla" and stored["xyz"].dtype == np.float32
        np.testing.assert_array_equal(stored["xyz"], [[[11.25, -18.5, 8.75, 7], [np.nan] * 3 + [8]]])

    WRITERS["a.laz"](tmp_path / "a.laz")
    las = laspy.read(moved(tmp_path / "a.laz"))
    assert list(las.classification) == [1, 2, 40, 7] and las.header.are_points_compressed
    np.testing.assert_array_equal(las.header.mins, POINTS.min(axis=0) + SHIFT)


def write_float32_pcd(path, points):
    pypcd4.PointCloud.from_xyz_points(points.astype(np.float32)).save(path)


FLOAT32_WRITERS = {
    "plain.npy": lambda path, points: np.save(path, points.astype(np.float32)),
    "records.npy": lambda path, points: np.save(path, np.rec.fromarrays(np.float32(points.T), names="x,y,z")),
    "a.npz": lambda path, points: np.savez(path, **dict(zip("xyz", np.float32(points.T), strict=True))),
    "a.ply": lambda path, points: write_ply(path, "binary_big_endian", points, "float"),
    "a.pcd": write_float32_pcd,
}


@pytest.mark.parametrize("name", FLOAT32_WRITERS)
def test_float32_is_widened_only_where_it_would_round_the_correction(tmp_path, name):
    sizes = []
    for points in (POINTS, POINTS - POINTS[0]):
        FLOAT32_WRITERS[name](path := tmp_path / name, points)
        np.testing.assert_allclose(
            read_soundings(moved(path, 0.2)).xyz, np.float32(points) + np.float64(0.2), 0, 1e-3
        )
        sizes.append(moved(path, 0.2).stat().st_size - path.stat().st_size)
    assert sizes[0] > 0 == sizes[1]


def test_a_ply_keeps_its_comments_colours_and_faces(tmp_path):
    WRITERS["text.ply"](path := tmp_path / "a.ply")
    expected = path.read_text()
    for y in POINTS[:, 1]:
        expected = expected.replace(f" {y} ", f" {y + 0.2:.3f} ")
    assert moved(path, (0, 0.2, 0)).read_text() == expected
    write_ply(path, "binary_little_endian", number="float")
    assert moved(path, 0.2).read_bytes().endswith(bytes([9, 3, 0, 1, 2]))


def test_a_pcd_is_seen_from_its_viewpoint(tmp_path):
    header = "FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nVIEWPOINT 100 200 0 0.7071068 0 0 0.7071068\nPOINTS 1\n"
    (path := tmp_path / "a.pcd").write_text(header + "DATA ascii\n1.0 2.0 3.0\n")
    np.testing.assert_allclose(read_soundings(path).xyz, [[98, 201, 3]])
    assert moved(path, (1, 1, 1)).read_text() == header + "DATA ascii\n2.000 1.000 4.000\n"


@pytest.mark.parametrize(
    ("header", "cells", "ping", "time"),
    [
        ("Ping No,ping_time", "4,12.5", 4, 12.5),
        ("beam,travel time", "4,0.1", None, None),
        ("gain,Time (UTC)", "4,1970-01-02T00:00:01.5Z", None, 86_401.5),
        ("date,time", "1970-01-02,00:01:01.5", None, 86_461.5),
        *(
            ("date,time", f"{date},12:00:01", None, 1_799_928_001)
            for date in (
                "14/01/2027",
                "1/14/27",
                "14.01.2027",
                "2027/01/14",
                "14 Jan 2027",
                "20270114",
                "46401",
            )
        ),
        ("date,time", "04.01.2027,1:00:00 PM", None, 1_799_067_600),
        ("date,time", "1970-01-02,61.5", None, 86_461.5),
        ("date,time", "04/01/2027,12:00:01", None, np.nan),
        ("date,time", "Monday week,12:00:01", None, np.nan),
        ("profile,time", "4,noon", 4, np.nan),
    ],
)
def test_clock_columns_are_found_by_name(tmp_path, header, cells, ping, time):
    (tmp_path / "a.csv").write_text(f"x,y,z,{header}\n" + rows("{x},{y},{z}," + cells + "\n,,,,\n"))
    soundings = read_soundings(tmp_path / "a.csv")
    np.testing.assert_equal((soundings.ping, soundings.time), [tick and [tick] * 3 for tick in (ping, time)])
