"""Share the tables and streams out among crews, and start a crew again after a fault that may pass."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from filelock import FileLock, Timeout

from shardferry.errors import ConfigError, LeaseError, ServerError, TableError, TransientError
from shardferry.model.workflow import Workflow
from shardferry.planning.capacity import most_workers, shift_connections
from shardferry.planning.catalog import TableSpec, reason_of
from shardferry.planning.discovery import discover
from shardferry.planning.move import Move
from shardferry.planning.streams import Stream
from shardferry.state.verifications import local_folder
from shardferry.suggestions import did_you_mean
from shardferry.verify.checking import Options, check_table
from shardferry.verify.readers import Interrupted, Readers, crew_connections
from shardferry.verify.tally import file_name, using_files
from shardferry.verify.verdicts import Verdict, chosen_streams

_log = logging.getLogger(__name__)
_DISCOVER_SECONDS = 5.0
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.1, 10.0


def verify(
    move: Move,
    *,
    tables: Collection[str] | None = None,
    streams: Collection[Stream] | None = None,
    repair: bool = False,
    observer: Callable[[Verdict], None] | None = None,
) -> list[Verdict]:
    """Compare the chosen tables, or some, on every stream or on some, and store the results.

    A failure is a verdict and not an exception, so that it hides no success. Where rows differ, their stream is
    caught up, unless another run is doing that. `observer` is called from worker threads, with the figures so far.
    """
    catalog = discover(move, max_age=_DISCOVER_SECONDS)
    catalog.check()
    for name in tables or ():
        if name not in catalog.entries:
            remedy = did_you_mean(name, catalog.entries) or "See `shardferry tables list`."
            raise ConfigError(f"the source has no table {name}", remedy=remedy, workflow=move.name)
    verdicts: dict[tuple[str, Stream], Verdict] = {}
    ready: dict[str, list[Stream]] = defaultdict(list)
    for name, stream, view in chosen_streams(move, tables, streams):
        is_switched = not isinstance(view, str) and stream.source in catalog.planned[name].idle
        if is_switched and streams is None and any(s.source not in catalog.planned[name].idle for s in catalog.streams):
            continue  # The rest of the keyspace is still to be switched, and must be able to pass.
        if isinstance(view, str):
            obstacle: str | None = view
        else:
            obstacle = f"it is {view.state}: {view.reason}" if view.paused or is_switched else None
        verdicts[name, stream] = Verdict(name, stream, error=obstacle or "it was not reached")
        if obstacle is None:
            ready[name].append(stream)
    work: dict[tuple[Stream, ...], list[TableSpec]] = defaultdict(list)
    # Settling a difference catches its stream up, so there must always be room for that.
    kept_free = shift_connections(move.workflow, 1)
    room = move.workflow.max_connections - kept_free
    for name, found in ready.items():
        for group in _groups(move.workflow, found, room):
            work[group].append(catalog.planned[name])
    options = Options(local_folder(move.store) / "verify" / file_name(move.name), repair, observer or (lambda _: None))
    widest = max((len({stream.source for stream in group}) for group in work), default=1)
    needed = max((crew_connections(move.workflow, group) for group in work), default=1)
    move.capacity.require(needed + kept_free, "a verification")
    with ThreadPoolExecutor(min(most_workers(move.workflow) // widest, room // needed), "verify") as pool:
        futures = [pool.submit(_verify_group, move, group, specs, options) for group, specs in work.items()]
        try:
            verdicts |= {(v.table, v.stream): v for future in futures for v in future.result()}
        except BaseException:
            move.stop.set()
            raise
    return list(verdicts.values())


def _groups(workflow: Workflow, streams: Sequence[Stream], connections: int) -> Iterator[tuple[Stream, ...]]:
    """Sources that share a target go together, so that the target is read once and not once for each."""
    targets: dict[str, set[str]] = defaultdict(set)
    for stream in streams:
        targets[stream.source].add(stream.target)

    def fit_together(sources: list[str]) -> bool:
        theirs = [Stream(source, target) for source in sources for target in targets[source]]
        return len(sources) <= most_workers(workflow) and crew_connections(workflow, theirs) <= connections

    groups: list[list[str]] = []
    for source, its in targets.items():
        # A lake keeps each source's rows apart, so nothing is gained by reading them together.
        shares_target = groups and not workflow.target.capabilities.separates_sources and its & targets[groups[-1][-1]]
        if shares_target and fit_together([*groups[-1], source]):
            groups[-1].append(source)
        else:
            groups.append([source])
    return (tuple(stream for stream in streams if stream.source in group) for group in groups)


def _verify_group(move: Move, streams: Sequence[Stream], specs: Sequence[TableSpec], options: Options) -> list[Verdict]:
    verdicts: list[Verdict] = []
    todo = list(specs)
    has_connected, failing_since, wait = False, None, _FIRST_WAIT_SECONDS
    while todo:
        began = time.monotonic()
        try:
            with ExitStack() as closing:
                _take_turn(move, streams, options, closing)
                closing.enter_context(move.capacity.holding(crew_connections(move.workflow, streams), "a verification"))
                crew, has_connected = Readers(move, streams, closing), True
                while todo:
                    verdicts += check_table(crew, todo[0], streams, options)
                    del todo[0]
        except (ServerError, LeaseError, TableError, Interrupted) as error:
            now = time.monotonic()
            if failing_since is None or now - began > max(move.workflow.retry_seconds, _LONGEST_WAIT_SECONDS):
                failing_since, wait = now, _FIRST_WAIT_SECONDS
            may_pass = isinstance(error, TransientError | LeaseError) and has_connected and not move.stop.is_set()
            if not may_pass or now - failing_since >= move.workflow.retry_seconds:
                return verdicts + [Verdict(s.name, stream, error=reason_of(error)) for s in todo for stream in streams]
            _log.warning("%s. Trying again in %.1f s.", str(error.at(workflow=move.name)).rstrip("."), wait)
            move.stop.wait(wait)
            wait = min(wait * 2, _LONGEST_WAIT_SECONDS)
    return verdicts


def _take_turn(move: Move, streams: Sequence[Stream], options: Options, closing: ExitStack) -> None:
    """Two verifications of a stream would write the same files. The locks are taken in one order everywhere."""
    with using_files(options.folder):
        options.folder.mkdir(parents=True, exist_ok=True)
        for source in sorted({stream.source for stream in streams}):
            lock = FileLock(options.folder / f".{file_name(source)}.lock")
            while not lock.is_locked:
                try:
                    closing.enter_context(lock.acquire(timeout=0.5))
                except Timeout:
                    if move.stop.is_set():
                        raise Interrupted("the verification was stopped while it waited for another") from None
