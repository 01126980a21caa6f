"""How a follower paces the work that costs a table's size and not a change's.

That is the copy of a large table that has no key, and the rewriting of a lake's files.
"""

from shardferry.engine.tuning import Tuning
from shardferry.model.checkpoint import Checkpoint

PACED_NOTE = "it has no key, so each change copies all of it; it is paced, and lags behind the other tables"


def is_paced(checkpoint: Checkpoint, tuning: Tuning) -> bool:
    """By its size at its last whole copy. `scanned` also counts the rows that went to other targets."""
    is_large = checkpoint.scanned >= tuning.paced_rows or checkpoint.bytes >= tuning.large_batch_bytes
    return is_large and not checkpoint.table.key and checkpoint.position is not None


def rest_seconds(worked_seconds: float, tuning: Tuning) -> float:
    """How long to wait after so much of such work."""
    return min(tuning.longest_paced_seconds, worked_seconds / tuning.paced_share - worked_seconds)
