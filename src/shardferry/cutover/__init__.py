"""Hand the application's writes to the target, take them back, and end or abandon the move."""

from shardferry.cutover.cancelling import cancel
from shardferry.cutover.completing import complete
from shardferry.cutover.disaster_recovery import recover
from shardferry.cutover.handover import reverse, switch
from shardferry.cutover.steps import TIMEOUT_SECONDS, Steps

__all__ = ["TIMEOUT_SECONDS", "Steps", "cancel", "complete", "recover", "reverse", "switch"]
