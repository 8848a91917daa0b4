"""Sharing torch's threads out by whole tasks.

Within one operation they wait for each other by spinning. With thousands of small operations, one
other busy program on a two-core machine then makes a search twenty times slower.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import torch

_MOST = 4  # each takes memory, and Python runs one at a time between operations
_own = threading.local()  # `count`: the threads that this one's tasks may take


@cache
def _lock(process: int) -> threading.Lock:
    return threading.Lock()


def _keep_to_one_thread() -> int:
    """Returns what the calling thread was set to."""
    with _lock(os.getpid()):
        if (before := torch.get_num_threads()) > 1:
            torch.set_num_threads(1)
            # That also set the default of threads yet to start, which another thread can put back.
            other = threading.Thread(target=torch.set_num_threads, args=[before])
            other.start()
            other.join()
    return before


@cache
def _pool(process: int, count: int) -> ThreadPoolExecutor:
    """By process, because a fork takes no threads with it."""
    return ThreadPoolExecutor(count, "sahomo", _keep_to_one_thread)


@contextmanager
def by_tasks() -> Iterator[None]:
    """Operations take one thread, and `in_parallel` as many as torch was set to."""
    outer, before = getattr(_own, "count", 1), _keep_to_one_thread()
    _own.count = max(outer, min(before, _MOST))
    try:
        yield
    finally:
        _own.count = outer
        if before > 1:
            torch.set_num_threads(before)


def in_parallel[Item, Result](task: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """For tasks without gradients, whose own tasks run in turn.

    Items are drawn in the calling thread, as fast as they are used.
    """
    count = getattr(_own, "count", 1)
    if count == 1 or (isinstance(items, list) and len(items) < 2):
        return list(map(task, items))
    return list(
        _pool(os.getpid(), count).map(
            torch.inference_mode(torch.is_inference_mode_enabled())(torch.no_grad()(task)),
            items,
            buffersize=2 * count,
        )
    )
