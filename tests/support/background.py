"""Work that goes on beside a test."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager


@contextmanager
def repeating(step, pause):
    """Calls `step` in a thread until the block ends. If it fails, so does the block."""
    stop = threading.Event()

    def loop():
        while not stop.wait(pause):
            step()

    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(loop)
        try:
            yield
        finally:
            stop.set()
    done.result()
