import os
import signal
import subprocess
import sys
from functools import partial

import pytest
from distributed import LocalCluster
from rich.progress import Progress

from kornia_sahomo import locate
from kornia_sahomo.geo import run as running
from kornia_sahomo.geo.flight import match_frames, match_map, workers
from tests.failing_jobs import failing_beside_a_writer
from tests.sahomo.geo.flights import assert_same

DOOMED = """
import os, signal, sys
from distributed.cli.dask_worker import main
from kornia_sahomo.geo.flight import match_frames
match_frames._match = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
main([sys.argv[1], "--no-nanny", "--no-dashboard", "--nthreads", "1", "--host", "127.0.0.1"])
"""


def test_a_cluster_that_loses_a_worker_gives_the_same_result(flight, placed, tmp_path):
    options = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": None, "processes": False}
    with LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        address = cluster.scheduler_address
        doomed = subprocess.Popen([sys.executable, "-c", DOOMED, address], cwd=tmp_path)
        try:
            cluster.wait_for_workers(2, 120)
            locations = locate(
                flight.frames, flight.reference, tmp_path, flight.dem, mosaic=True, scheduler=address
            )
            assert doomed.poll() == -signal.SIGKILL
        finally:
            doomed.kill()
    assert_same(locations, placed[0])
    assert (tmp_path / "mosaic.tif").read_bytes() == (placed[1] / "mosaic.tif").read_bytes()


def test_a_killed_process_is_replaced(tmp_path, monkeypatch):
    def job(number):
        if number == 3 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return number, os.getpid()

    monkeypatch.setattr(workers, "_start", os.getpgid)  # which spares them torch
    with workers.Workers(2, None, Progress(disable=True)) as run:
        run.expect(100)
        numbers, processes = zip(*run("counting", [partial(job, x) for x in range(6)]), strict=True)
    assert numbers == tuple(range(6)) and os.getpid() not in processes and (tmp_path / "died").exists()


def test_a_stopped_run_resumes_where_it_was(flight, placed, tmp_path, monkeypatch):
    calls = []

    def watch(module, name, most):
        true = getattr(module, name)

        def counted(*arguments):
            calls.append(name)
            if calls.count(name) == most + 1:
                raise KeyboardInterrupt
            return true(*arguments)

        monkeypatch.setattr(module, name, counted)

    watch(match_frames, "_extract", 6)
    watch(match_map, "_tie", 4)
    watch(running, "encode_products", 2)
    again = partial(locate, flight.frames, flight.reference, tmp_path, flight.dem, workers=1)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            again()
    ties = calls.count("_tie")
    assert_same(again(), placed[0])
    assert (calls.count("_tie"), calls.count("encode_products")) == (ties, 7)


def test_no_thread_outlives_an_error(tmp_path):
    with (
        pytest.raises(ValueError, match="bad input"),
        workers.Workers(2, None, Progress(disable=True)) as run,
    ):
        list(run("reading", failing_beside_a_writer(tmp_path / "late")))
    assert (tmp_path / "late").exists()
