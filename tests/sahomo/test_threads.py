from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Barrier

import torch

from kornia_sahomo.threads import by_tasks, in_parallel


def test_operations_take_one_thread_and_no_other_threads_setting_changes(request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(3)
    with by_tasks(), by_tasks():
        together = Barrier(3, timeout=60)
        assert sorted(in_parallel(lambda _: (together.wait(), torch.get_num_threads()), range(3))) == [
            (index, 1) for index in range(3)
        ]
        assert torch.get_num_threads() == 1
        assert ThreadPoolExecutor().submit(torch.get_num_threads).result() == 3
    assert torch.get_num_threads() == 3
