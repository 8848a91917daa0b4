import json
import re
import shutil
from dataclasses import replace

import laspy
import numpy as np
import pandas as pd
import pyproj
import pytest
import rasterio
from typer.testing import CliRunner

from tests.apredator.raw_files import RAW_WRITERS, START
from tests.apredator.seabeds import hills
from tests.apredator.survey.surveys import PLAN, by_the_tables, error, save, simulated
from tp3d_apredator import InputError, adjust
from tp3d_apredator.cli import app
from tp3d_apredator.geometry.surface import fit_surface
from tp3d_apredator.io.points import read_points
from tp3d_apredator.survey.frontend import ties as tying
from tp3d_apredator.survey.mosaic import Grid, Mosaic
from tp3d_apredator.survey.output.maps import draw_relief

RECORDED, TRUTHS = simulated()
NAMES = ("a.csv", "b.xyz", "c.npz", "d.npy", "=<b>far$.npy")


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    """A run that was stopped among its first ties, and then resumed."""
    folder = tmp_path_factory.mktemp("survey")
    paths = [folder / name for name in NAMES]
    table = pd.DataFrame(RECORDED[0].reshape(-1, 3), columns=["Easting", "Northing", "Depth"])
    table.insert(0, "ping", 1000 + np.arange(len(table)) // 96)
    table.assign(label="007", time="04/01/2027").to_csv(paths[0], index=False, na_rep="NaN")
    np.savetxt(paths[1], RECORDED[1].reshape(-1, 3), "%.3f")
    np.savez(paths[2], xyz=RECORDED[2])
    np.save(paths[3], RECORDED[3])
    np.save(paths[4], RECORDED[0] + (2000, 0, 0))
    calls, register_pair = [], tying.register_pair

    def stop(stage, count, total):
        if (stage, count) == ("registering", 3):
            raise KeyboardInterrupt

    def counted(source, targets, reach, weights):
        calls.append((source.first_ping, targets[0].first_ping, reach))
        return register_pair(source, targets, reach, weights)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tying, "register_pair", counted)
        with pytest.raises(KeyboardInterrupt):
            adjust(paths, folder / "out", workers=1, progress=stop)
        assert not list((folder / "out").glob("[!.]*"))
        with (folder / "out/.journal.jsonl").open("a") as journal:
            journal.write('\n["cut sho')
        result = adjust(paths, folder / "out", workers=1, crs="EPSG:32633")
    return paths, folder / "out", result, calls


@pytest.fixture
def again(done, tmp_path, monkeypatch):
    """A copy of the finished folder, in which no tie may be measured anew."""
    monkeypatch.setattr(tying, "register_pair", None)
    return done[0], shutil.copytree(done[1], tmp_path / "out")


def written(out):
    return [read_points(out / name).reshape(line.shape) for name, line in zip(NAMES, RECORDED, strict=False)]


def test_the_drift_falls_to_a_tenth(done):
    _, out, result, _ = done
    assert result.success and error(written(out), TRUTHS) < error(RECORDED, TRUTHS) / 10
    assert result.crossover.horizontal_after < 1 and result.crossover.horizontal_before > 10
    assert result.crossover.vertical_after < result.crossover.vertical_before / 4
    assert json.loads((out / "summary.json").read_text()) == result.to_dict()


def test_a_resumed_run_repeats_no_tie(done):
    assert len(done[3]) == len(set(done[3])) > 5
    assert sorted(path.name for path in done[1].glob(".*")) == [".apredator-adjust.json", ".ties.json"]


def test_the_table_of_corrections_is_what_was_applied(done):
    paths, out, *_ = done
    before, after = (pd.read_csv(path, dtype={"label": str}) for path in (paths[0], out / NAMES[0]))
    pd.testing.assert_frame_equal(before[["ping", "label"]], after[["ping", "label"]])
    table = pd.read_csv(out / "corrections.csv").query("line == 'a.csv'").set_index("ping")
    assert table[["dx", "dy"]].diff().diff().abs().max().max() < 0.02
    moved = by_the_tables(out, "a.csv", RECORDED[0].reshape(-1, 3), before.ping)
    np.testing.assert_allclose(after.iloc[:, 1:4], moved, 0, 2e-3)


def test_an_untied_line_is_named_as_text_and_left_alone(done):
    paths, out, result, _ = done
    assert result.untied == [NAMES[4]] and (out / NAMES[4]).read_bytes() == paths[4].read_bytes()
    page = (out / "report.html").read_text()
    assert "=&lt;b&gt;far$.npy has no trustworthy tie" in page and "<b>" not in page
    assert re.findall(r'(?:src|href)="([^:]*)', page) == ["data"] * 5
    assert "\n'=<b>far$.npy," in (out / "corrections.csv").read_text()


def test_an_ambiguous_date_is_not_guessed(done):
    assert (
        "times are unreadable, or ambiguous as 04/01/2027 is, so they were ignored: a.csv" in done[2].warnings
    )


def test_the_geotiff_lies_under_the_corrected_soundings(done):
    with rasterio.open(done[1] / "bathymetry.tif") as file:
        image, (cell, _, west, _, _, north), epsg = file.read(1), file.transform[:6], file.crs.to_epsg()
    x, y, z = written(done[1])[1].reshape(-1, 3).T
    rows, columns = (np.nan_to_num([north - y, x - west]) // cell).astype(int)
    misfits = [np.nanmedian(abs(image[rows + i, columns + j] - z)) for i in (-1, 0, 1) for j in (-1, 0, 1)]
    assert epsg == 32633 and np.argmin(misfits) == 4 and misfits[4] < 0.3


def test_edited_ties_are_obeyed_and_kept(again):
    paths, out = again
    ties = pd.read_csv(out / "ties.csv")
    ties.loc[(ties.source == "c.npz") | (ties.target == "c.npz"), "use"] = "No"
    ties.to_csv(out / "ties.csv", sep=";", decimal=",", index=False)
    edited = (out / "ties.csv").read_bytes()
    result = adjust(paths, out, fixed=["b.xyz"], crs=32633)
    assert result.untied == ["c.npz", NAMES[4]] and result.lines[0].shift > 1
    assert all((out / path.name).read_bytes() == path.read_bytes() for path in paths[1:3])
    with pytest.raises(InputError, match="has edits"):
        adjust(paths[:3], out)
    assert (out / "ties.csv").read_bytes() == edited


def test_a_survey_without_drift_is_unchanged(tmp_path):
    paths = save(tmp_path, TRUTHS[:2])
    result = adjust(paths, tmp_path / "out", workers=1)
    assert result.success and "agree" in result.reason
    assert all((tmp_path / "out" / path.name).read_bytes() == path.read_bytes() for path in paths)


def test_the_command_refuses_a_flat_survey(tmp_path):
    paths = save(tmp_path, simulated(replace(PLAN, lines=2, cross_lines=0, length=480), relief=0)[0])
    run = CliRunner().invoke(app, ["adjust", *map(str, paths), "--out", f"{tmp_path}/out", "--workers", "1"])
    assert run.exit_code == 1 and "no trustworthy tie" in run.stdout
    assert "no trustworthy tie" in (tmp_path / "out/report.html").read_text()
    assert all((tmp_path / "out" / path.name).read_bytes() == path.read_bytes() for path in paths)


def test_raw_files_are_tied_and_come_out_as_laz(tmp_path):
    paths = [tmp_path / f"line{index}{suffix}" for index, suffix in enumerate(RAW_WRITERS)]
    along, starboard = np.meshgrid(np.arange(120) * 2.5, np.linspace(-100, 100, 80), indexing="ij")
    for index, path in enumerate(paths):
        fans = np.dstack([0 * along, starboard, 60 - hills(130 * index + starboard, along)])
        fans[:, 5] = np.nan
        # Northward on the zone's meridian, each line 8 m further astray.
        positions = pyproj.Proj(32633)(
            np.full(120, 500_000 + 130 * index), 6e6 + along[:, 0] + 8 * index, True
        )
        RAW_WRITERS[path.suffix](path, np.transpose(positions), 0, fans, START - 500 * index)
    result = adjust(paths, tmp_path / "out", fixed=paths[0], workers=1)
    assert [line.name for line in result.lines] == [path.name for path in paths[::-1]]
    las = laspy.read(tmp_path / "out/line2.laz")
    assert las.header.parse_crs().to_epsg() == 32633 and np.array_equal(las.withheld, las.beam == 5)
    np.testing.assert_allclose((las.y - 6e6 - along.ravel())[las.beam != 5], 0, atol=0.5)
    for index, path in enumerate(paths):
        rows = np.loadtxt(tmp_path / f"out/{path.name}.nav")
        east, north = pyproj.Proj(32633)(rows[:, 7], rows[:, 8])
        np.testing.assert_allclose([east - 500_000 - 130 * index, north - 6e6 - along[:, 0]], 0, atol=0.5)
        np.testing.assert_allclose((rows[:, 9] + 180) % 360, 180, atol=0.2)
        np.testing.assert_array_equal(rows[:, 6], START - 500 * index + np.arange(120))
    assert (tmp_path / "out/line0.gsf.nav").read_text().startswith("2023 11 14 22 13 20.000000 1700000000.0")

    adjust(paths, tmp_path / "text", fixed=paths[0], ties=tmp_path / "out/ties.csv", raw_as="csv")
    np.testing.assert_allclose(read_points(tmp_path / "text/line2.csv"), las.xyz[las.beam != 5], 0, 2e-3)


@pytest.mark.parametrize(
    ("extra", "options", "message"),
    [
        ("cut.laz", {}, "cut.laz cannot be read"),
        ("degrees.xyz", {}, "degrees.xyz .* longitude"),
        ("Ties.csv", {}, "would both be written"),
        ("other/a.csv", {}, "would both be written"),
        ("out/e.xyz", {}, "would be overwritten"),
        ("e.xyz", {"fixed": ["z.xyz"]}, "not among"),
        ("e.xyz", {"crs": 4326}, "projected"),
        ("e.xyz", {"max_shift": -1}, "above zero"),
        ("e.xyz", {"without": ["heave"]}, "not heave"),
        ("e.xyz", {"reference": "e.xyz"}, "both named"),
    ],
)
def test_bad_input_is_named_before_the_work(done, tmp_path, monkeypatch, extra, options, message):
    monkeypatch.setattr(tying, "register_pair", None)
    (path := tmp_path / extra).parent.mkdir(exist_ok=True)
    path.write_text("4.1 52.3 -10\n4.101 52.301 -11\n4.1 52.301 -11\n")
    with pytest.raises(InputError, match=message):
        adjust([*done[0][:2], path], tmp_path / "out", **options)
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == [path]


@pytest.mark.parametrize("name", ["a.csv", "residuals.csv", "summary.json", ".ties.json", ".journal.jsonl"])
def test_files_that_are_no_earlier_result_are_not_replaced(again, tmp_path, name):
    paths, used = again
    for out in (tmp_path, used):
        (out / name).write_text("mine")
        with pytest.raises(InputError, match=f"{name} exists, and is no earlier result"):
            adjust(paths, out)
        assert (out / name).read_text() == "mine"


def test_without_a_manifest_the_summary_vouches_for_its_own_lines_only(again, tmp_path):
    paths, out = again
    (out / ".apredator-adjust.json").unlink()
    (out / "e.npy").write_text("mine")
    with pytest.raises(InputError, match=r"e\.npy exists"):
        adjust([*paths, shutil.copy(paths[3], tmp_path / "e.npy")], out)
    (out / ".scratch").mkdir()
    assert adjust(paths, out, crs=32633)
    assert (out / ".scratch").is_dir() and (out / "e.npy").read_text() == "mine"


def test_a_first_version_summary_does_not_vouch_for_later_files(again):
    paths, out = again
    (out / ".apredator-adjust.json").unlink()
    (out / "summary.json").write_text(
        json.dumps(json.loads((out / "summary.json").read_text()) | {"version": 1})
    )
    with pytest.raises(InputError, match=r"swath\.csv exists"):
        adjust(paths, out)


def test_drift_alone_invents_no_bias(done):
    assert {bias.name for bias in done[2].biases if bias.status == "applied"} == {"tide"}


def test_ties_that_would_do_harm_change_nothing(tmp_path):
    paths = save(tmp_path, TRUTHS[:2])
    places = np.nanmean(TRUTHS[0][20::20, -12:, :2], axis=1)
    ties = pd.DataFrame(places, columns=["x", "y"]).assign(
        source="line0.npy", target="line1.npy", dx=9, dy=-4
    )
    ties.to_csv(tmp_path / "false.csv", index=False)
    result = adjust(paths, tmp_path / "out", ties=tmp_path / "false.csv", workers=1)
    assert not result and all("agree worse" in line.reason for line in result.lines)
    assert all((tmp_path / "out" / path.name).read_bytes() == path.read_bytes() for path in paths)


def test_a_reference_removes_the_common_offset_although_the_seabed_changed(tmp_path):
    cells = fit_surface(np.concatenate([line[~np.isnan(line[..., 0])] for line in TRUTHS]), 5.0)
    heights, third = cells.planes[..., 0], len(cells.planes) // 3
    heights[:third] = np.roll(heights[:third], 1, axis=1) - 1.5  # Since then it has crept, and been filled.
    west, north = cells.corner + 5 * np.array([-0.5, heights.shape[1] - 0.5])
    transform = rasterio.Affine(5, 0, west, 0, -5, north)
    with rasterio.open(
        tmp_path / "old.tif", "w", "GTiff", *heights.shape, 1, None, transform, "float64"
    ) as file:
        file.write(heights.T[::-1], 1)
    paths = save(tmp_path, [line + np.array([12, -9, 40]) for line in RECORDED])
    assert adjust(paths, tmp_path / "out", tmp_path / "old.tif", workers=1)
    misses = np.concatenate([np.load(tmp_path / "out" / path.name) for path in paths]) - np.concatenate(
        TRUTHS
    )
    assert (np.sqrt(np.nanmean(misses**2, axis=(0, 1))) < (0.6, 0.6, 0.12)).all()


def test_one_sounding_is_named(tmp_path):
    with pytest.raises(InputError, match=r"line0\.npy has 1 sounding"):
        adjust(save(tmp_path, [np.array([[5e5, 6e6, -20]])]), tmp_path / "out")


def test_a_refused_survey_is_false(tmp_path):
    result = adjust(save(tmp_path, [RECORDED[0][:60]]), tmp_path / "out", workers=1)
    assert not result and "no two passes overlap" in result.reason


def test_a_map_that_is_one_cell_wide_is_drawn():
    mosaic = Mosaic(Grid(np.zeros(2, int), (1, 5), 30.0), *[np.arange(5.0)[None]] * 2)
    assert draw_relief(mosaic, mosaic).axes[0].images[0].get_array().size == 5 * 4
