"""Which tables a follower paces: the large ones that have no key, and so are copied whole at each change."""

from shardferry.engine.tuning import Tuning
from shardferry.model.checkpoint import Checkpoint

PACED_NOTE = "it has no key, so each change copies all of it; a follower paces that, apart from the other tables"


def is_paced(checkpoint: Checkpoint, tuning: Tuning) -> bool:
    """By its size at its last whole copy. `scanned` also counts the rows that went to other targets."""
    is_large = checkpoint.scanned >= tuning.paced_rows or checkpoint.bytes >= tuning.large_batch_bytes
    return is_large and not checkpoint.table.key and checkpoint.position is not None
