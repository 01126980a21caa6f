"""Work that goes on beside a test."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager


@contextmanager
def in_thread(work, stop):
    """Runs `work` in a thread. The block's end sets the event `stop` and waits. If `work` fails, so does the block."""
    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(work)
        try:
            yield done
        finally:
            stop.set()
    done.result()


def repeating(step, pause):
    """Calls `step` in a thread until the block ends."""
    stop = threading.Event()

    def loop():
        while not stop.wait(pause):
            step()

    return in_thread(loop, stop)
