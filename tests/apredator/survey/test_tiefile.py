import re

import numpy as np
import pytest

from tests.apredator.raw_files import write_all
from tests.apredator.survey.surveys import simulated, track_of
from tp3d_apredator import InputError
from tp3d_apredator.survey.tiefile import read_ties, tie_table

VERSION_1 = """\
use,pair,source,source_ping,target,target_ping,x,y,dx,dy,dz,sigma_x,sigma_y,sigma_z,correlation,note,version
yes,1,'=a.npy,100,b.npy,110,500500.25,6500350.5,-20.5,4.25,0.5,0.1,0.2,0.01,-0.5,,1
no,2,'=a.npy,150,b.npy,60,500650.0,6500400.0,,,,,,,,flat,1
"""
SAVED = {
    "as written": VERSION_1,
    "semicolons and commas": re.sub(r"(\d)\.(\d)", r"\1,\2", VERSION_1.replace(",", ";")),
    "a mark, tabs and CRLF": "\ufeff" + VERSION_1.replace(",", "\t").replace("\n", "\r\n"),
    "capitals": VERSION_1.upper().replace("FLAT", "flat").replace("YES", "TRUE").replace("NO,", "FALSE,"),
    "a title and empty rows": "Ties of dive 4,,\n\n" + VERSION_1.replace("\n", "\n,,,,\n\n"),
    "a stray quote": VERSION_1.replace("flat", '"flat').replace("version\n", 'version\n# see "notes\n'),
    "units": VERSION_1.replace(",dx,", ",dx (m),").replace("version\n", "version\n,,,,,,m,m,m,m\n"),
    "quoted, without the apostrophe": re.sub(r"[^,\n]+", r'"\g<0>"', VERSION_1.replace("'", "")),
}


@pytest.fixture(scope="module")
def track(tmp_path_factory):
    paths = [tmp_path_factory.mktemp("lines") / name for name in ("=a.npy", "b.npy")]
    for path, line in zip(paths, simulated()[1], strict=False):
        np.save(path, line)
    return track_of(paths)


def read(text, track, tmp_path):
    (tmp_path / "ties.csv").write_bytes(text.encode())
    return read_ties(tmp_path / "ties.csv", track)


@pytest.mark.parametrize("name", SAVED)
def test_the_first_version_opens_however_it_was_saved(track, tmp_path, name):
    ties = read(SAVED[name], track, tmp_path)
    assert ties.use.tolist() == [True, False] and track.line[[ties.source, ties.target]].tolist() == [
        [0, 0],
        [1, 1],
    ]
    np.testing.assert_allclose(ties.covariance[0], [[0.01, -0.01], [-0.01, 0.04]])
    written = tie_table(track, ties).loc[:, :"version"].to_csv(index=False)
    assert written.split()[:2] == VERSION_1.replace(",,1", ",,3").split()[:2]


def test_a_tie_along_a_ridge_comes_back_as_it_was_written(track, tmp_path):
    axes = np.array([[0.6, 0.8], [-0.8, 0.6]])
    ties = read(VERSION_1, track, tmp_path).take([0])
    ties = ties._replace(covariance=(axes * (0.05**2, 200**2) @ axes.T)[None], slope=np.array([[0.1, -0.2]]))
    again = read(tie_table(track, ties).to_csv(index=False), track, tmp_path)
    np.testing.assert_allclose(np.linalg.eigvalsh(again.covariance[0]) ** 0.5, (0.05, 200), rtol=0.01)
    np.testing.assert_allclose([*again.slope[0], again.place[0, 2]], [0.1, -0.2, ties.place[0, 2]], atol=1e-3)


def test_an_unclosed_quote_swallows_no_tie(track, tmp_path):
    ties = read(VERSION_1.replace(",,1\n", ',"check this,1\n'), track, tmp_path)
    assert ties.note.tolist() == ["check this", "flat"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8"])
def test_a_name_with_an_accent_survives_the_encoding(tmp_path, encoding):
    paths = [tmp_path / "Su\N{COMBINING DIAERESIS}d.npy", tmp_path / "b.npy"]
    for path, line in zip(paths, simulated()[1], strict=False):
        np.save(path, line)
    (tmp_path / "ties.csv").write_text(VERSION_1.replace("'=a", "Süd"), encoding)
    assert read_ties(tmp_path / "ties.csv", track_of(paths)).source.tolist() == [100, 150]


@pytest.mark.parametrize(("version", "pings"), [(1, (20, 61)), (2, (510, 530))])
def test_the_first_version_counts_a_raw_files_datagrams(tmp_path, version, pings):
    positions = np.column_stack([np.full(40, 15), 60 + 2e-5 * np.arange(40)])
    fans = np.tile(np.linspace((0, -100, 50), (0, 100, 50), 32), (40, 1, 1))
    write_all(tmp_path / "a.all", positions, 0, fans, first=500, heads=2)
    track = track_of([tmp_path / "a.all"])
    text = "source,source_ping,target,target_ping,x,y,dx,dy,version\na.all,{},a.all,{},{},{},1,1,{}\n"
    ties = read(text.format(*pings, *track.centres[20], version), track, tmp_path)
    assert (ties.source, ties.target) == (10, 30)


def test_a_first_version_count_of_other_pings_gives_way_to_the_place(tmp_path):
    np.save(tmp_path / "a.npy", simulated()[1][0].reshape(-1, 3))
    track = track_of([tmp_path / "a.npy"])
    rows = ("a.npy,{},a.npy,,{},{},0,0,1\n".format(ping, *track.centres[70]) for ping in (72, 150, 9000))
    ties = read("source,source_ping,target,target_ping,x,y,dx,dy,version\n" + "".join(rows), track, tmp_path)
    assert ties.source.tolist() == [72, 70, 70]


def test_a_tie_by_hand_needs_only_lines_place_and_offset(track, tmp_path):
    x, y = track.centres[70]
    ties = read(f"x,y,dx,dy,source,target\n{x},{y},3,4,=a.npy,b.npy\n", track, tmp_path)
    assert ties.source == 70 and ties.use and np.isnan(ties.offset[0, 2])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("yes", "maybe", "line 2: use must be"),
        ("-20.5", "20 m", "line 2: dx must be a plain number"),
        ("-20.5", "-20,5", "line 2: there are more cells"),
        ("500500.25", "500.5", "lies far from"),
        ("b.npy,110", "c.npy,110", "'c.npy' is not among"),
        (",110,", ",9000,", "no ping 9000"),
        (",0.1,", ",0,", "above 0"),
        (",,1\n", ",,4\n", "later release"),
        (",dx,", ",shift,", "header"),
    ],
)
def test_a_mistake_is_named(track, tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        read(VERSION_1.replace(old, new), track, tmp_path)
