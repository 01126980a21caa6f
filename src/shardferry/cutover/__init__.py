"""Hand the application's writes to the target, take them back, and end or abandon the move."""

from shardferry.cutover.cancelling import cancel
from shardferry.cutover.completing import complete
from shardferry.cutover.disaster_recovery import recover
from shardferry.cutover.steps import TIMEOUT_SECONDS, Steps
from shardferry.cutover.switching import reverse, switch

__all__ = ["TIMEOUT_SECONDS", "Steps", "cancel", "complete", "recover", "reverse", "switch"]
