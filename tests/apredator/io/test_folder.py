import resource
from contextlib import contextmanager

import numpy as np
import pytest

from tp3d_apredator import InputError
from tp3d_apredator.io.folder import OutputFolder
from tp3d_apredator.io.las import write_las
from tp3d_apredator.io.soundings import Soundings
from tp3d_apredator.survey.mosaic import Grid, Mosaic, write_geotiff

NOISE = np.random.default_rng(0).uniform(0, 1000, (9000, 3))
ZEROS = np.zeros(len(NOISE), int)
WRITERS = {
    "a.laz": lambda path: write_las(path, Soundings(NOISE, ZEROS, ZEROS, ZEROS > 0, 32633, ZEROS)),
    "a.tif": lambda path: write_geotiff(
        path, Mosaic(Grid(np.ones(2), NOISE.shape, 1.0), NOISE, NOISE), 32633
    ),
}


def publish(path, **contents):
    with OutputFolder(path, "test", ["a", "b"]) as folder:
        for name, content in contents.items():
            (folder.staging / name).write_text(content)
        folder.publish()


def shown(path):
    return {file.name: file.read_text() for file in path.glob("[!.]*")}


@contextmanager
def little_room():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_rerun_replaces_its_own_files_and_clears_those_that_it_lacks(tmp_path):
    (tmp_path / "notes").write_text("mine")
    publish(tmp_path, a="1", b="1")
    publish(tmp_path, b="2")
    assert shown(tmp_path) == {"notes": "mine", "b": "2"}


def test_a_link_and_a_file_that_appears_meanwhile_are_the_users(tmp_path):
    with OutputFolder(tmp_path, "test", ["a"]) as folder:
        (folder.staging / "a").write_text("1")
        (tmp_path / "a").symlink_to("elsewhere")
        with pytest.raises(InputError, match="a exists"):
            folder.publish()
    assert [file.readlink().name for file in tmp_path.iterdir()] == ["elsewhere"]


def test_a_killed_runs_scratch_is_cleared_and_a_live_ones_is_not(tmp_path):
    (dead := tmp_path / ".apredator-scratch-1").mkdir()
    (dead / "lock").touch()
    with OutputFolder(tmp_path, "other", ["c"]) as live:
        publish(tmp_path, b="1")
        assert live.staging.exists() and not dead.exists()


@pytest.mark.parametrize("name", WRITERS)
def test_a_full_disk_is_an_error_and_leaves_the_last_results(tmp_path, name):
    publish(tmp_path, a="1", b="1")
    with pytest.raises(OSError), OutputFolder(tmp_path, "test", [name, "b"]) as folder, little_room():
        WRITERS[name](folder.staging / name)
    assert shown(tmp_path) == {"a": "1", "b": "1"} and len(list(tmp_path.iterdir())) == 3
