"""For pools of threads, which must not outlive an error."""

import threading
import time


def failing_beside_a_writer(path):
    """Two jobs. The first fails while the second has yet to write `path`."""
    started = threading.Event()

    def fail():
        started.wait(10)
        raise ValueError("bad input")

    def write():
        started.set()
        time.sleep(0.3)
        path.touch()

    return [fail, write]
