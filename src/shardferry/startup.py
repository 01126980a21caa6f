"""Settings for a process that only moves rows. They shorten its start-up and lower its peak memory."""

import atexit
import ctypes
import gc
import os
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def tune_process() -> None:
    """Call it before the engine is imported, and only in a process of our own."""
    # numpy would start a busy thread for each core, for linear algebra that nothing here uses.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    hide_commit_retries()
    # Collect garbage seldom: rows live in Arrow, and imports make many objects and no garbage.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # A thread that returns from Arrow or a socket would wait 5 ms for the GIL while another parses packets.
    sys.setswitchinterval(0.0005)
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        # Each block of rows would otherwise be handed back to the kernel, and the next one faulted in page by page.
        mallopt(_M_MMAP_THRESHOLD, 16 << 20)
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        # Use one heap for all threads and for Arrow, so that each can reuse the memory that another frees.
        if mallopt(_M_ARENA_MAX, 1):
            os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if "pandas" not in sys.modules:
        _keep_arrow_from_loading_pandas()


def hide_commit_retries() -> None:
    """deltalake would print a warning, in a format of its own, for each commit that loses a race and is made again."""
    os.environ.setdefault("RUST_LOG", "warn,deltalake_core::logstore::committer=error")


def _keep_arrow_from_loading_pandas() -> None:
    """Arrow looks for pandas once, at its first array. It looks again only when asked for a DataFrame."""
    import pyarrow

    sys.meta_path.insert(0, refusal := _NoPandas())
    try:
        pyarrow.array([b""])
    finally:
        sys.meta_path.remove(refusal)


class _NoPandas:
    """An import hook that makes pandas seem not to be installed."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)
