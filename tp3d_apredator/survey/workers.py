"""Running jobs through joblib, with progress, and with a journal that outlives a kill."""

import ctypes
import json
import os
import platform
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from operator import call
from pathlib import Path
from typing import Any

from joblib import Parallel, cpu_count, delayed, parallel_config
from joblib.externals.loky import get_reusable_executor
from joblib.externals.loky.process_executor import TerminatedWorkerError

from tp3d_apredator.errors import InputError, import_extra

type Progress = Callable[[str, int, int], None]  # The stage, its jobs done, and its jobs in all.
type Jobs[Key, Result] = Mapping[Key, Callable[[], Result]]
_JOBS_A_PROCESS = 40  # Fewer are done sooner than a process starts.
_ATTEMPTS = 3
# oneDNN keeps a kernel for each shape that it meets, and no two pairs have the same.
_SMALL_CACHES = dict.fromkeys(("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"), "16")


class Workers:
    def __init__(self, count: int | None, progress: Progress | None, scheduler: str | None = None) -> None:
        self.count = count or cpu_count(only_physical_cores=True)
        self.progress: Progress = progress or (lambda stage, done, total: None)
        self._journal, self._survey = Path(os.devnull), ""
        self._known: dict[tuple[str, str, str], Any] = {}
        self._processes, self._scheduler, self._open = 1, scheduler, ExitStack()
        if scheduler:
            distributed = import_extra("distributed", "cluster")
            try:
                self._client = self._open.enter_context(distributed.Client(scheduler, timeout=10))
            except (OSError, ValueError) as error:
                raise InputError(f"no Dask scheduler answers at {scheduler}") from error

    def in_threads[Result](self, stage: str, jobs: Sequence[Callable[[], Result]], most: int) -> list[Result]:
        """For reading and writing, which spend their time outside Python. The first error ends them."""
        # After an error joblib would leave threads running, to write into a folder that is being removed.
        pool = ThreadPoolExecutor(min(self.count, most))
        try:
            results = list(self._shown(stage, pool.map(call, jobs), 0, len(jobs)))
        finally:
            pool.shutdown(cancel_futures=True)
        _return_freed_memory()
        return results

    def map[Result](self, stage: str, jobs: Sequence[Callable[[], Result]]) -> list[Result]:
        results = dict(self._shown(stage, self._run(dict(enumerate(jobs))), 0, len(jobs)))
        return [results[index] for index in range(len(jobs))]

    def keep_journal(self, path: Path, survey: str) -> None:
        """From now on add each result to this file, and reuse those that it holds for this survey."""
        self._journal, self._survey = path, survey
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with suppress(ValueError):  # A kill may have cut it short.
                of_survey, stage, job, result = json.loads(line)
                self._known[of_survey, stage, job] = result

    def remembered(self, stage: str, jobs: Jobs[str, Any]) -> list[Any]:
        """Like ``map``, but no job in the journal is run again."""
        results = {job: known for job in jobs if (known := self._known.get((self._survey, stage, job)))}
        rest = self._run({name: job for name, job in jobs.items() if name not in results})
        with self._journal.open("a") as journal:
            for job, result in self._shown(stage, rest, len(results), len(jobs)):
                results[job] = result
                print("\n" + json.dumps([self._survey, stage, job, result]), end="", file=journal, flush=True)
        return [results[job] for job in jobs]

    def close(self) -> None:
        """joblib would keep its processes, and their memory."""
        self._open.close()
        if self._processes > 1:
            get_reusable_executor(reuse=True).shutdown(kill_workers=True)
            self._processes = 1

    def _shown[Item](self, stage: str, items: Iterator[Item], done: int, total: int) -> Iterator[Item]:
        if total:
            self.progress(stage, done, total)
        for count, item in enumerate(items, done + 1):
            yield item
            self.progress(stage, count, total)

    def _run[Key, Result](self, jobs: Jobs[Key, Result]) -> Iterator[tuple[Key, Result]]:
        """Dask runs a killed worker's jobs again by itself, and loky must be asked."""
        if self._scheduler:
            yield from _unordered(jobs, n_jobs=-1, backend="dask", client=self._client)
            return
        self._processes = max(self._processes, min(self.count, len(jobs) // _JOBS_A_PROCESS + 1))
        options = {"initializer": _start, "initargs": (os.getpid(),), "inner_max_num_threads": 1}
        left = dict(jobs)
        for _ in range(_ATTEMPTS):
            with suppress(TerminatedWorkerError):
                for key, result in _unordered(dict(left), n_jobs=self._processes, backend="loky", **options):
                    del left[key]
                    yield key, result
                return
        raise ChildProcessError("workers keep being killed, perhaps for memory; resume with fewer of them")


def _unordered[Key, Result](jobs: Jobs[Key, Result], **config: Any) -> Iterator[tuple[Key, Result]]:
    with parallel_config(**config):
        run = Parallel(return_as="generator_unordered", max_nbytes=None)
    yield from run(delayed(_keyed)(key, job) for key, job in jobs.items())


def _keyed[Key, Result](key: Key, job: Callable[[], Result]) -> tuple[Key, Result]:
    return key, job()


def _return_freed_memory() -> None:
    """glibc keeps what each thread has freed, which is hundreds of megabytes after reading."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _start(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which ends the workers.
    os.environ.update(_SMALL_CACHES)

    def leave_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=leave_with_parent, daemon=True).start()
    import tp3d_apredator.registration  # noqa: F401  Loaded later, its size would pass for a leak.
