from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

from tp3d_apredator import Registration, register, registration


def counts():
    return {
        torch.get_num_threads(),
        *(p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas"),
    }


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    with ThreadPoolExecutor() as pool:  # While a thread that limited OpenBLAS lives, no other can.
        limits = pool.submit(threadpool_limits, 2, "blas").result()
    torch.set_num_threads(2)
    yield
    with ThreadPoolExecutor() as pool:
        pool.submit(limits.restore_original_limits).result()
    torch.set_num_threads(before)


@pytest.mark.parametrize("calls", [1, 3])
def test_register_runs_on_one_thread_and_gives_the_rest_back(two_threads, monkeypatch, calls):
    seen, together = set(), Barrier(calls)

    def solve(*clouds, **options):
        together.wait(30)
        seen.update(counts())
        together.wait(30)
        return Registration(False, "flat")

    monkeypatch.setattr(registration, "_solve", solve)
    cloud = np.random.default_rng(0).random((9, 3))
    with ThreadPoolExecutor() as pool:
        results = list((pool.map if calls > 1 else map)(register, [cloud] * calls, [cloud] * calls))
    assert seen == {1} and counts() == {2} and not any(results)
    with ThreadPoolExecutor() as pool:
        assert pool.submit(counts).result() == {2}
