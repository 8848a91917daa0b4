"""Running jobs on all cores, with progress, and with a journal that outlives a kill."""

import ctypes
import json
import os
import platform
import signal
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from joblib import cpu_count
from joblib.externals.loky import ProcessPoolExecutor

type Progress = Callable[[str, int, int], None]  # The stage, its jobs done, and its jobs in all.
Result = TypeVar("Result")
_JOBS_A_PROCESS = 40  # Fewer are done sooner than a process starts.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# oneDNN keeps a kernel for each shape that it meets, and no two pairs have the same.
_SMALL_CACHES = dict.fromkeys(("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"), "16")


class Workers:
    def __init__(self, count: int | None, progress: Progress | None) -> None:
        self.count = count or cpu_count(only_physical_cores=True)
        self.progress: Progress = progress or (lambda stage, done, total: None)
        self._journal, self._survey = Path(os.devnull), ""
        self._known: dict[tuple[str, str, str], Any] = {}
        self._pool: Any = None

    def in_threads(self, stage: str, jobs: Sequence[Callable[[], Result]], most: int) -> list[Result]:
        """For reading and writing, which spend their time outside Python. The first error ends them."""
        self.progress(stage, 0, len(jobs))
        pool = ThreadPoolExecutor(min(self.count, most))
        try:
            futures = [pool.submit(job) for job in jobs]
            for done, future in enumerate(as_completed(futures), 1):
                future.result()
                self.progress(stage, done, len(jobs))
        finally:
            pool.shutdown(cancel_futures=True)
        _return_freed_memory()
        return [future.result() for future in futures]

    def keep_journal(self, path: Path, survey: str) -> None:
        """From now on add each result to this file, and reuse those that it holds for this survey."""
        self._journal, self._survey = path, survey
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with suppress(ValueError):  # A kill may have cut it short.
                of_survey, stage, job, result = json.loads(line)
                self._known[of_survey, stage, job] = result

    def remembered(self, stage: str, method: Callable[..., Any], jobs: dict[str, tuple]) -> list[Any]:
        """``method`` of each job's arguments. No job in the journal is run again."""
        results = {job: known for job in jobs if (known := self._known.get((self._survey, stage, job)))}
        if jobs:
            self.progress(stage, len(results), len(jobs))
        with self._journal.open("a") as journal:
            for job, result in self._run(method, {job: jobs[job] for job in jobs if job not in results}):
                results[job] = result
                print("\n" + json.dumps([self._survey, stage, job, result]), end="", file=journal, flush=True)
                self.progress(stage, len(results), len(jobs))
        return [results[job] for job in jobs]

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=True)
            self._pool = None

    def _run(self, method: Callable[..., Any], jobs: dict[str, tuple]) -> Iterable[tuple[str, Any]]:
        if not self._pool and (count := min(self.count, len(jobs) // _JOBS_A_PROCESS + 1)) > 1:
            # Loky's pool, unlike the standard one, works from a script that has no main guard.
            self._pool = ProcessPoolExecutor(
                count, initializer=_start, initargs=(os.getpid(),), env=_ONE_THREAD | _SMALL_CACHES
            )
        if not self._pool:
            yield from ((job, method(*arguments)) for job, arguments in jobs.items())
            return
        try:
            futures = {self._pool.submit(method, *arguments): job for job, arguments in jobs.items()}
            yield from ((futures[future], future.result()) for future in as_completed(futures))
        except BrokenExecutor as error:
            raise ChildProcessError(
                "a worker was killed, perhaps for memory; run again with fewer workers to resume"
            ) from error


def _return_freed_memory() -> None:
    """glibc keeps what each thread has freed, which is hundreds of megabytes after reading."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _start(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which ends the workers.

    def leave_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=leave_with_parent, daemon=True).start()
    import tp3d_apredator.registration  # noqa: F401  Loaded later, its size would pass for a leak.
