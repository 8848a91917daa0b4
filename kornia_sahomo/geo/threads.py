"""Sharing torch's threads out by whole tasks.

Within one operation they wait for each other by spinning. With thousands of small operations, one
other busy program on a two-core machine then makes a search twenty times slower.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import torch

_MOST = 4  # each takes memory, and one thread reads for all

Item = TypeVar("Item")
Result = TypeVar("Result")


class Threads:
    def __init__(self) -> None:
        self.count = min(torch.get_num_threads(), _MOST)
        # A new thread takes up torch's setting when it first asks for it.
        self._pool = ThreadPoolExecutor(self.count, initializer=torch.get_num_threads)

    @contextmanager
    def one_each(self) -> Iterator[None]:
        """Operations take one thread, here and in the pool's threads, which start in this time."""
        before = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(before)

    def map(self, task: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Items are drawn in the calling thread, and only as fast as they are used."""
        results: list[Result] = []
        running: deque[Future[Result]] = deque()
        for item in items:
            running.append(self._pool.submit(task, item))
            if len(running) > 2 * self.count:
                results.append(running.popleft().result())
        return results + [future.result() for future in running]
