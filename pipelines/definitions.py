"""The code location, for the config in $SHARDFERRY_CONFIG or the current folder."""

import gc
import logging
import os

import dagster as dg

from shardferry.config import find_config
from shardferry.pipelines import build_definitions

__all__ = ["defs"]

_NO_CONFIG = (
    "There is no config yet. Run `shardferry demo --ui` to see one at work. For your own databases, write "
    "`shardferry.yaml` in the folder that Dagster starts in, or name one with `SHARDFERRY_CONFIG`, and start again."
)


def _load() -> dg.Definitions:
    if (path := find_config()) is None:
        logging.getLogger(__name__).warning(_NO_CONFIG)
        return dg.Definitions(assets=[dg.AssetSpec("no_config_found", description=_NO_CONFIG, group_name="shardferry")])
    # Storing events one by one is most of the time of a run with many partitions.
    os.environ.setdefault("DAGSTER_EVENT_BATCH_SIZE", "100")
    # Set here and not in build_definitions, where it would replace the executor of a user's own assets.
    return dg.Definitions.merge(build_definitions(path), dg.Definitions(executor=dg.in_process_executor))


# Definitions live as long as the process, and with many tables garbage collection takes a fifth of the loading time.
gc.disable()
try:
    defs = _load()
    gc.freeze()
finally:
    gc.enable()
