"""Begin the write pause: hold the writers of several shards at the same time, or else of none.

A held shard stalls its writers while we wait for another shard. So each try is brief, and if one shard is blocked,
all are released for a far longer time.
"""

import time
from collections.abc import Callable, Mapping

from shardferry.connectors.fence import Fence
from shardferry.connectors.lock_waits import Backoff
from shardferry.cutover.sides import Sides
from shardferry.formatting import shard_text

Refusal = Callable[[Fence], str]


def hold_all(
    sides: Sides, fences: Mapping[str, Fence], refusal: Refusal, deadline: float, catch_up: Callable[[], None]
) -> float:
    """Returns the `time.monotonic()` at which the writers began to wait. `catch_up` is called before each retry."""
    backoff = Backoff(deadline, waits_per_try=1 if len(fences) == 1 else 2)
    while True:
        began, seconds = time.monotonic(), backoff.seconds
        blocked = _try_all(sides, fences, refusal, seconds, deadline)
        if blocked is None:
            # A writer that is kept waiting keeps its locks, which resident rows' writers and incoming streams may need.
            # So in a shared database it is refused at once.
            sides.each({name: f for name, f in fences.items() if f.is_shared}, lambda f: f.commit_hold(), deadline)
            return began
        stalled_seconds = time.monotonic() - began
        cause = f"on {shard_text(blocked)}, {fences[blocked].report_writers()}"
        backoff.lengthen()
        if not backoff.pause(stalled_seconds, lambda: all(_can_hold(fence, 0) for fence in fences.values())):
            raise TimeoutError(cause)
        try:
            # Otherwise the writes made since the last try would all be drained while the writers wait.
            catch_up()
        except TimeoutError as error:
            raise TimeoutError(cause) from error


def _try_all(
    sides: Sides, fences: Mapping[str, Fence], refusal: Refusal, seconds: float, deadline: float
) -> str | None:
    """Returns None with every shard held, or else the name of a blocked shard, with none held."""
    is_held = sides.each(fences, lambda fence: fence.try_hold(refusal(fence), seconds), deadline)
    late = [shard for shard in fences if not is_held[shard]]
    if not late:
        return None
    if len(fences) == 1:
        return late[0]
    sides.each(fences, lambda fence: fence.let_go(), deadline)
    for shard in late:
        if not _can_hold(fences[shard], seconds):
            return shard
    # Each can be held alone. So a transaction that spans shards may have held one fence and waited at another.
    return _close_one_by_one({shard: fences[shard] for shard in (*late, *fences)}, refusal, seconds, deadline)


def _close_one_by_one(fences: Mapping[str, Fence], refusal: Refusal, seconds: float, deadline: float) -> str | None:
    """Like `_try_all`, but close each fence: it then refuses writers and keeps none waiting, so nothing deadlocks."""
    closed: list[Fence] = []
    for shard, fence in fences.items():
        if not fence.try_hold(refusal(fence), seconds):
            for each in closed:
                each.hold(None, deadline)
                each.commit_hold()
            return shard
        fence.commit_hold()
        closed.append(fence)
    return None


def _can_hold(fence: Fence, seconds: float) -> bool:
    is_held = fence.try_hold(None, seconds)
    fence.let_go()
    return is_held
