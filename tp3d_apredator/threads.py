"""Keeping a registration to one thread."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache

import torch
from threadpoolctl import ThreadpoolController


@dataclass
class _Limit:
    """Shared by the calls in progress, so that none takes the limit for the caller's setting."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    calls: int = 0
    torch_threads: int = 1


_LIMIT = _Limit()


@contextmanager
def one_thread() -> Iterator[None]:
    """OpenMP's and OpenBLAS's threads wait by spinning, which is ruinous when every core is busy.

    That cannot be turned off once they are loaded, and a pair's arrays are too small to gain much from them.
    """
    undo = ExitStack()
    with _LIMIT.lock:
        own = torch.get_num_threads()  # Also stops torch from setting up a new thread later, over the limit.
        if not _LIMIT.calls:
            _LIMIT.torch_threads = own
            undo.enter_context(_blas().limit(limits=1))  # Process-wide, and only this thread can lift it.
        _LIMIT.calls += 1
        torch.set_num_threads(1)
    try:
        yield
    finally:
        with _LIMIT.lock, undo:
            _LIMIT.calls -= 1
            torch.set_num_threads(_LIMIT.torch_threads)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
