"""Running each stage's jobs in threads or, through joblib, in processes or on a Dask cluster."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from operator import call
from typing import Any, Self

from joblib import Parallel, cpu_count, delayed, parallel_config
from joblib.externals.loky import get_reusable_executor
from joblib.externals.loky.process_executor import TerminatedWorkerError
from rich.progress import Progress
from threadpoolctl import threadpool_limits

from kornia_sahomo.errors import InputError, require_extra
from kornia_sahomo.io.raster import unwarned

_FRAMES_A_PROCESS = 24  # fewer are placed sooner than a process imports torch
_PIXELS_A_FRAME = 2_000_000  # of a reference, which take as long to encode as a frame does to place
_MOST_THREADS = 8  # beyond them, threads only wait for the interpreter
_DEATHS = 3  # in a row


class Workers:
    """`apart` is whether jobs run in other processes, which then get their inputs by name."""

    def __init__(self, count: int | None, scheduler: str | None, bars: Progress) -> None:
        if count is not None and count < 1:
            raise InputError(f"the number of workers must be one or more, not {count}")
        self._count, self._bars, self._open = count or cpu_count(), bars, ExitStack()
        self._killed: type[Exception] = TerminatedWorkerError
        self._config: dict[str, Any] = {}
        # After an error joblib would leave its threads running, to write into a folder that is being removed.
        self._threads = ThreadPoolExecutor(min(self._count, _MOST_THREADS))
        if scheduler:
            require_extra("cluster", "distributed", "a cluster")
            from distributed import Client, KilledWorker

            self._killed = KilledWorker
            try:
                client = self._open.enter_context(Client(scheduler, timeout=10, set_as_default=False))
            except (OSError, ValueError) as error:
                raise InputError(f"no Dask scheduler answers at {scheduler}") from error
            self._config = {"backend": "dask", "n_jobs": -1, "client": client, "wait_for_workers_timeout": 60}

    @property
    def apart(self) -> bool:
        return bool(self._config)

    def expect(self, frames: int, pixels: int = 0) -> None:
        """Take processes, if there are enough frames to pay for each to start and to encode `pixels`."""
        each = _FRAMES_A_PROCESS + pixels // _PIXELS_A_FRAME
        if not self.apart and (processes := min(self._count, frames // each)) > 1:
            self._config = {"backend": "loky", "n_jobs": processes, "inner_max_num_threads": 1}
            self._config |= {"initializer": _start, "initargs": (os.getpid(),)}
            self._open.callback(lambda: get_reusable_executor(reuse=True).shutdown(kill_workers=True))

    def __enter__(self) -> Self:
        # The matrices are small, and a sum that is split among threads depends on their number.
        self._open.enter_context(threadpool_limits(1, "blas"))
        self._open.enter_context(unwarned())
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(cancel_futures=True)
        self._open.close()

    def __call__(self, stage: str, jobs: Sequence[Callable[[], Any]]) -> Iterator[Any]:
        """Results in order. Dask runs a killed worker's jobs again by itself, and loky must be asked."""
        task, done, deaths = self._bars.add_task(stage, total=len(jobs), visible=len(jobs) > 1), 0, 0
        while done < len(jobs):
            try:
                for result in self._results(jobs[done:]):
                    done, deaths = done + 1, 0
                    self._bars.advance(task)
                    yield result
            except self._killed:
                if (deaths := deaths + 1) == _DEATHS:
                    raise ChildProcessError(
                        "workers keep being killed, perhaps for memory; resume with fewer"
                    ) from None
        self._bars.remove_task(task)

    def _results(self, jobs: Sequence[Callable[[], Any]]) -> Iterator[Any]:
        if not self.apart:
            return self._threads.map(call, jobs) if min(self._count, len(jobs)) > 1 else map(call, jobs)
        with parallel_config(**self._config):
            parallel = Parallel(return_as="generator", batch_size=1, max_nbytes=None)
        return parallel(delayed(call)(job) for job in jobs)


def _start(parent: int) -> None:
    def watch() -> None:  # an orphan would keep its memory for minutes
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's
    threading.Thread(target=watch, daemon=True).start()
    import kornia_sahomo.geo.map_search  # noqa: F401  loky would take its later growth for a leak
