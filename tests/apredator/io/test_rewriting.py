import laspy
import numpy as np
import plyfile
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.apredator.io.test_points import POINTS, TABLES, WRITERS, rows
from tp3d_apredator.io.points import read_soundings
from tp3d_apredator.io.rewriting import rewrite

SHIFT = np.array([10.25, -20.5, 5.75])


def moved(path, shift=SHIFT):
    old, out = read_soundings(path).xyz, path.with_stem("moved")
    rewrite(path, out, old, old + shift)
    return out


@pytest.mark.parametrize("name", TABLES)
def test_only_the_coordinates_of_a_table_change(tmp_path, name, monkeypatch):
    monkeypatch.setattr("tp3d_apredator.io.retype._BYTES_AT_ONCE", 30)
    (path := tmp_path / "a.csv").write_bytes(TABLES[name].encode())
    np.testing.assert_array_equal(read_soundings(moved(path)).xyz, POINTS + SHIFT)
    expected = TABLES[name]
    for old, new in zip(POINTS.flat, (POINTS + SHIFT).flat, strict=True):
        mark = "," if name == "decimal commas" else "."
        expected = expected.replace(str(old).replace(".", mark), f"{new:.3f}".replace(".", mark))
    assert moved(path).read_bytes().decode() == expected


def test_lost_rows_notes_and_other_encodings_pass_through(tmp_path):
    before = b'Baie d\xe9\rnote;X;Y;Z\r"a;""b";1,5;2e1;-3\r007;NaN;5;6\r;;;\r=1;+4;,5;6,12345 '
    after = (
        b'Baie d\xe9\rnote;X;Y;Z\r"a;""b";11,750;-0,500;2,750\r007;NaN;5;6\r;;;\r=1;14,250;-20,000;11,87345 '
    )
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
    if name.endswith((".npy", ".ply", ".las", "binary.pcd")):
        assert moved(path, 0).read_bytes() == path.read_bytes()


def test_other_arrays_fields_and_elements_are_kept(tmp_path):
    swath = np.dstack([np.float32([[[1, 2, 3], [np.nan] * 3]]), [[7, 8]]]).astype(np.float32)
    np.savez_compressed(tmp_path / "a.npz", xyz=swath, vessel="Yolla")
    with np.load(moved(tmp_path / "a.npz")) as stored:
        assert stored["vessel"] == "Yolla" and stored["xyz"].dtype == np.float32
        np.testing.assert_array_equal(stored["xyz"], [[[11.25, -18.5, 8.75, 7], [np.nan] * 3 + [8]]])

    vertices = np.array([(1, 2, 3, 9)], [("x", "i4"), ("y", "f4"), ("z", "f8"), ("red", "u1")])
    elements = [plyfile.PlyElement.describe(vertices, name) for name in ("vertex", "camera")]
    plyfile.PlyData(elements, text=True, comments=["dive 4"]).write(tmp_path / "a.ply")
    ply = plyfile.PlyData.read(moved(tmp_path / "a.ply"))
    assert ply.text and ply.comments == ["dive 4"]
    assert [element.data.tolist() for element in ply] == [[(11, -18.5, 8.75, 9)], [(1, 2, 3, 9)]]

    WRITERS["a.laz"](tmp_path / "a.laz")
    las = laspy.read(moved(tmp_path / "a.laz"))
    assert list(las.classification) == [1, 2, 40, 7] and las.header.are_points_compressed
    np.testing.assert_array_equal(las.header.mins, POINTS.min(axis=0) + SHIFT)


@pytest.mark.parametrize(
    ("header", "cells", "ping", "time"),
    [
        ("Ping No,ping_time", "4,12.5", 4, 12.5),
        ("beam,travel time", "4,0.1", None, None),
        ("gain,Time (UTC)", "4,1970-01-02T00:00:01.5Z", None, 86_401.5),
        ("date,time", "1970-01-02,00:01:01.5", None, 86_461.5),
        ("profile,time", "4,noon", 4, np.nan),
    ],
)
def test_clock_columns_are_found_by_name(tmp_path, header, cells, ping, time):
    (tmp_path / "a.csv").write_text(f"x,y,z,{header}\n" + rows("{x},{y},{z}," + cells + "\n,,,,\n"))
    soundings = read_soundings(tmp_path / "a.csv")
    np.testing.assert_equal((soundings.ping, soundings.time), [tick and [tick] * 3 for tick in (ping, time)])
