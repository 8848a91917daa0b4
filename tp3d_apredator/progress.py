"""Progress on stderr: bars in a terminal, and a few plain lines in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

_SECONDS_A_LINE = 10.0


@contextmanager
def shown_progress() -> Iterator[Callable[[str, int, int], None]]:
    """Yield a function of a stage's name, its jobs done and its jobs in all."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    bars = Progress(*columns, TimeRemainingColumn(elapsed_when_finished=True), console=Console(stderr=True))
    tasks: dict[str, TaskID] = {}
    printed: dict[str, float] = {}

    def draw(stage: str, done: int, total: int) -> None:
        if stage not in tasks:
            tasks[stage] = bars.add_task(stage, total=total)
        bars.update(tasks[stage], completed=done)

    def log(stage: str, done: int, total: int) -> None:
        is_due = stage not in printed or time.monotonic() - printed[stage] > _SECONDS_A_LINE
        if is_due or done == total:
            printed[stage] = time.monotonic()
            print(f"{stage}: {done} of {total}", file=sys.stderr, flush=True)

    if sys.stderr.isatty():
        with bars:
            yield draw
    else:
        yield log
