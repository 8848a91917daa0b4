from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch

from kornia_sahomo.threads import by_tasks, in_parallel


def test_operations_take_one_thread_and_no_other_threads_setting_changes(request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(3)
    with by_tasks(), by_tasks():
        assert in_parallel(lambda _: torch.get_num_threads(), range(5)) == [1] * 5
        assert torch.get_num_threads() == 1
        assert ThreadPoolExecutor().submit(torch.get_num_threads).result() == 3
    assert torch.get_num_threads() == 3
