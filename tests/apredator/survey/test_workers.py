import os
from contextlib import closing
from functools import partial

import pytest
from distributed import LocalCluster

from tests.failing_jobs import failing_beside_a_writer
from tp3d_apredator import InputError
from tp3d_apredator.survey import workers
from tp3d_apredator.survey.workers import Workers


def squares(mark):
    """Jobs of which one takes its worker down, the first time that it runs."""

    def square(number):
        if number == 5 and not mark.exists():
            mark.touch()
            os._exit(1)
        return number**2

    return [partial(square, number) for number in range(50)]


def test_a_killed_process_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "_start", str)  # Spares them importing torch.
    with closing(Workers(2, None)) as pool:
        assert pool.map("squaring", squares(tmp_path / "died")) == [number**2 for number in range(50)]
    assert (tmp_path / "died").exists()


def test_a_killed_dask_worker_changes_nothing(tmp_path):
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        closing(Workers(1, None, cluster.scheduler_address)) as pool,
    ):
        assert pool.map("squaring", squares(tmp_path / "died")) == [number**2 for number in range(50)]
    assert (tmp_path / "died").exists()


def test_a_malformed_scheduler_is_named():
    with pytest.raises(InputError, match="no Dask scheduler answers at nonsense://"):
        Workers(1, None, "nonsense://127.0.0.1")


def test_no_thread_outlives_an_error(tmp_path):
    with pytest.raises(ValueError, match="bad input"):
        Workers(2, None).in_threads("reading", failing_beside_a_writer(tmp_path / "late"), 2)
    assert (tmp_path / "late").exists()
