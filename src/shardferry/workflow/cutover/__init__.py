"""Hand the application's writes to the target, take them back, and end or abandon the move."""

from shardferry.workflow.cutover.cancelling import cancel
from shardferry.workflow.cutover.completing import complete
from shardferry.workflow.cutover.handover import reverse, switch
from shardferry.workflow.cutover.rebuilding import recover
from shardferry.workflow.cutover.steps import TIMEOUT_SECONDS, Steps

__all__ = ["TIMEOUT_SECONDS", "Steps", "cancel", "complete", "recover", "reverse", "switch"]
