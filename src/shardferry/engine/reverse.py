"""The streams that carry a switched target's writes back to the source, and run in place of the forward ones."""

from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from shardferry.engine.reporting import Outcome, Result
from shardferry.engine.retry import FOR_EVER, patiently
from shardferry.planning.catalog import Catalog
from shardferry.planning.move import Move
from shardferry.planning.reverse import reversed_catalog, reversed_workflow
from shardferry.planning.streams import Stream
from shardferry.state import StreamStatus
from shardferry.state.cutovers import Cutover

_POLL_SECONDS = 0.2
_NOT_STARTED = "it was switched under another sharding than the config's. Restore the config."


class WayBack(Move):
    """A Move from the target to the source. It shares the forward one's `stop`, and has no spans and no copies."""

    def __init__(self, forward: Move) -> None:
        super().__init__(reversed_workflow(forward.workflow), forward.store)
        self.stop, self._forward = forward.stop, forward
        self._derived: tuple[Catalog, Catalog] | None = None

    def catalog(self, *, fresh: bool = True) -> Catalog:
        forward = self._forward.catalog(fresh=fresh)
        with self._lock:
            if self._derived is None or self._derived[0] is not forward:
                self._derived = forward, reversed_catalog(forward, forward.cutover)
            return self._derived[1]


def with_idle_streams(
    move: Move,
    tables: Collection[str] | None,
    streams: Collection[Stream] | None,
    outcomes: list[Outcome],
    catch_up: Callable[[Move, Collection[Stream]], list[Outcome]] | None = None,
) -> list[Outcome]:
    """The forward outcomes, and one for each stream that a cutover has idled, under its forward name.

    With `catch_up`, the reverse streams are caught up in the place of those that are switched.
    """
    catalog = move.catalog()
    cutover = catalog.cutover
    if not cutover.idle_sources:
        return outcomes
    found = {(o.table, o.stream): o for o in outcomes if o.stream.source not in cutover.idle_sources}
    statuses = {(s.table, Stream(s.source, s.target)): s for s in move.store.statuses(move.name)}
    idle = {}
    for name, spec in catalog.planned.items():
        for stream in spec.plan.streams if tables is None or name in tables else ():
            if stream.source in cutover.idle_sources and (streams is None or stream in streams):
                status = statuses.get((name, stream)) or StreamStatus(name, stream.source, stream.target)
                result: Result = "paused" if is_changing_hands(cutover, stream) else "done"
                idle[name, stream] = Outcome(name, stream, result, status, idle_reason(move.name, cutover, stream))
    if catch_up and (returning := {stream for _, stream in idle if stream.target in cutover.returning_targets}):
        back, targets = WayBack(move), {stream.target for stream in returning}
        # A reference table can go back along a pair that is no forward stream.
        wanted = [
            s
            for s in back.catalog().streams
            if flipped(s) in returning or (s.source in targets and flipped(s) not in catalog.streams)
        ]
        for outcome in catch_up(back, wanted):
            _fold(idle, outcome, back)
    return [*found.values(), *idle.values()]


def _fold(idle: dict[tuple[str, Stream], Outcome], back: Outcome, move: Move) -> None:
    stream = flipped(back.stream)
    key = back.table, stream
    if key not in idle:
        key = next((k for k in idle if k[0] == back.table and k[1].target == stream.target), key)
    if key not in idle or idle[key].result == "blocked":
        return
    result, reason = back.result, back.reason
    if result == "pending" and not move.stop.is_set():
        spec = move.catalog().planned.get(back.table)
        is_idle_now = spec is None or back.stream.source in spec.idle
        result, reason = ("paused", "its direction has just changed") if is_idle_now else ("blocked", _NOT_STARTED)
    status = replace(idle[key].status, position=back.status.position, caught_up_at=back.status.caught_up_at)
    reason = f"on the way back: {reason}" if reason else idle[key].reason
    idle[key] = replace(back, stream=key[1], result=result, reason=reason, status=status)


def follow_way_back(move: Move, follow_source: Callable[[Move, str], list[Outcome]]) -> list[Outcome]:
    """Until `move.stop` is set, follow each target shard from the moment that it is switched to."""
    back = WayBack(move)
    followers: dict[str, Future[list[Outcome]]] = {}
    with ThreadPoolExecutor(len(move.workflow.target.shards), "way-back") as pool:
        try:
            while not move.stop.wait(_POLL_SECONDS) and not any(future.done() for future in followers.values()):
                catalog = patiently(move, FOR_EVER, lambda: move.catalog(fresh=False))
                for shard in catalog.cutover.returning_targets - followers.keys():
                    followers[shard] = pool.submit(follow_source, back, shard)
        finally:
            move.stop.set()
    return [
        replace(o, stream=flipped(o.stream), reason=o.reason and f"on the way back: {o.reason}")
        for future in followers.values()
        for o in future.result()
    ]


def flipped(stream: Stream) -> Stream:
    return Stream(stream.target, stream.source)


def is_changing_hands(cutover: Cutover, stream: Stream) -> bool:
    return cutover.handover is not None and stream.source in cutover.handover.sources


def idle_reason(workflow: str, cutover: Cutover, stream: Stream) -> str:
    if cutover.handover and is_changing_hands(cutover, stream):
        command = cutover.handover.command
        return f"a {command} is under way. If it was interrupted, run `shardferry {command} {workflow}` again"
    if cutover.ending:
        return "the move is complete" if cutover.ending == "completed" else "`complete` has begun and not ended"
    return "the target takes the writes, " + (
        "with no way back" if stream.target in cutover.one_way else "and they are carried back to the source"
    )
