"""Settings for a process that only moves rows. They take about a third off its start-up."""

import atexit
import gc
import os
import sys


def tune_process() -> None:
    """Call it before the engine is imported, and only in a process of our own."""
    # numpy would start a busy thread for each core, for linear algebra that nothing here uses.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Rows live in Arrow, and imports make many objects and no garbage.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if "pandas" not in sys.modules:
        _keep_arrow_from_loading_pandas()


def _keep_arrow_from_loading_pandas() -> None:
    """Arrow looks for pandas once, at its first array. It looks again only when asked for a DataFrame."""
    import pyarrow

    sys.meta_path.insert(0, refusal := _NoPandas())
    try:
        pyarrow.array([b""])
    finally:
        sys.meta_path.remove(refusal)


class _NoPandas:
    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)
