"""Verify groups of streams side by side, and reconnect a group after a fault that may pass."""

import math
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from shardferry.engine.run import Engine
from shardferry.engine.status import table_views
from shardferry.errors import ConfigError, LeaseError, ServerError, TableError, TransientError
from shardferry.model.flow import EVERYTHING, Scope, Stream
from shardferry.model.workflow import Workflow
from shardferry.planning.catalog import TableSpec, reason_of
from shardferry.planning.connection_budget import max_workers, session_connections
from shardferry.planning.discovery import discover
from shardferry.state.verifications import local_folder
from shardferry.suggestions import did_you_mean
from shardferry.verify.checking import Options, check_table
from shardferry.verify.readers import Interrupted, Readers, reader_connections
from shardferry.verify.tally import file_name, using_files
from shardferry.verify.verdicts import Verdict, chosen_streams


def verify(
    engine: Engine,
    scope: Scope = EVERYTHING,
    *,
    repair: bool = False,
    observer: Callable[[Verdict], None] | None = None,
) -> list[Verdict]:
    """Compare the scope's tables on source and target, and store the results.

    A failure is a verdict and not an exception, so that it hides no success. Where rows differ, their stream is
    caught up, unless another run is doing that. `observer` is called from worker threads, with the figures so far.
    """
    move = engine.move
    catalog = discover(move, max_age=engine.runtime.tuning.discover_seconds)
    catalog.check()
    for name in scope.tables or ():
        if name not in catalog.entries:
            remedy = did_you_mean(name, catalog.entries) or "See `shardferry tables list`."
            raise ConfigError(f"the source has no table {name}", remedy=remedy, workflow=move.name)
    verdicts: dict[tuple[str, Stream], Verdict] = {}
    ready: dict[str, list[Stream]] = defaultdict(list)
    for name, stream, view in chosen_streams(catalog, table_views(move), scope):
        if isinstance(view, str):
            verdicts[name, stream] = Verdict(name, stream, error=view)
            continue
        switched = catalog.planned[name].idle
        if stream.source in switched and scope.streams is None and {s.source for s in catalog.streams} - switched:
            continue  # The rest of the keyspace is still to be switched, and must be able to pass.
        if view.paused or stream.source in switched:
            verdicts[name, stream] = Verdict(name, stream, error=f"it is {view.state}: {view.reason}")
        else:
            verdicts[name, stream] = Verdict(name, stream, error="it was not reached")
            ready[name].append(stream)
    work: dict[tuple[Stream, ...], list[TableSpec]] = defaultdict(list)
    # Rechecking a difference catches its stream up, so connections must be kept free for that.
    kept_free = session_connections(move.workflow, 1)
    room = move.workflow.max_connections - kept_free
    for name, found in ready.items():
        for group in _groups(move.workflow, found, room):
            work[group].append(catalog.planned[name])
    options = Options(local_folder(move.store) / "verify" / file_name(move.name), repair, observer or (lambda _: None))
    widest = max((len({stream.source for stream in group}) for group in work), default=1)
    needed = max((reader_connections(move.workflow, group) for group in work), default=1)
    move.connections.require(needed + kept_free, "a verification")
    with ThreadPoolExecutor(min(max_workers(move.workflow) // widest, room // needed), "verify") as pool:
        futures = [pool.submit(_verify_group, engine, group, specs, options) for group, specs in work.items()]
        try:
            verdicts |= {(v.table, v.stream): v for future in futures for v in future.result()}
        except BaseException:
            engine.stop.set()
            raise
    return list(verdicts.values())


def _groups(workflow: Workflow, streams: Sequence[Stream], connections: int) -> Iterator[tuple[Stream, ...]]:
    """Sources that share a target go together, so that the target is read once and not once for each."""
    targets: dict[str, set[str]] = defaultdict(set)
    for stream in streams:
        targets[stream.source].add(stream.target)

    def fit_together(sources: list[str]) -> bool:
        theirs = [Stream(source, target) for source in sources for target in targets[source]]
        return len(sources) <= max_workers(workflow) and reader_connections(workflow, theirs) <= connections

    groups: list[list[str]] = []
    for source, its in targets.items():
        # Where the target stores each source's rows apart, nothing is gained by reading them together.
        shares_target = groups and not workflow.target.capabilities.separates_sources and its & targets[groups[-1][-1]]
        if shares_target and fit_together([*groups[-1], source]):
            groups[-1].append(source)
        else:
            groups.append([source])
    return (tuple(stream for stream in streams if stream.source in group) for group in groups)


class _Progress:
    """A count that rises whenever a verification gets further. Rows that are read again after a fault do not count."""

    def __init__(self, observer: Callable[[Verdict], None]) -> None:
        self.steps = 0
        self._observer = observer
        self._rows_reached: Counter[tuple[str, Stream]] = Counter()
        self._fewest_differences: dict[tuple[str, Stream], int] = {}

    def scanned(self, verdict: Verdict) -> None:
        if verdict.rows > self._rows_reached[verdict.table, verdict.stream]:
            self._rows_reached[verdict.table, verdict.stream] = verdict.rows
            self.steps += 1
        self._observer(verdict)

    def repaired(self, verdict: Verdict) -> None:
        """After a fault in a repair the table is scanned from its start. That is new work while the repairs hold."""
        if verdict.differences < self._fewest_differences.get((verdict.table, verdict.stream), math.inf):
            self._fewest_differences[verdict.table, verdict.stream] = verdict.differences
            self._rows_reached.clear()
            self.steps += 1


def _verify_group(
    engine: Engine, streams: Sequence[Stream], specs: Sequence[TableSpec], options: Options
) -> list[Verdict]:
    move, retry, progress = engine.move, engine.runtime.retry_policy(), _Progress(options.observer)
    options = replace(options, observer=progress.scanned, on_repair=progress.repaired)
    verdicts: list[Verdict] = []
    todo, has_connected = list(specs), False

    def may_pass(error: BaseException) -> bool:
        return has_connected and isinstance(error, TransientError | LeaseError)

    def attempt() -> None:
        nonlocal has_connected
        with ExitStack() as stack:
            _lock_files(engine.stop, streams, options.folder, stack)
            stack.enter_context(move.connections.holding(reader_connections(move.workflow, streams), "a verification"))
            readers, has_connected = Readers(engine, streams, stack), True
            while todo:
                verdicts.extend(check_table(readers, todo[0], streams, options))
                del todo[0]

    try:
        retry.call(attempt, may_pass, progress=lambda: has_connected + len(verdicts) + progress.steps)
    except (ServerError, LeaseError, TableError, Interrupted) as error:
        verdicts += [Verdict(spec.name, stream, error=reason_of(error)) for spec in todo for stream in streams]
    return verdicts


def _lock_files(stop: threading.Event, streams: Sequence[Stream], folder: Path, stack: ExitStack) -> None:
    """Two verifications of a stream would write the same files. The locks are taken in one order everywhere."""
    with using_files(folder):
        folder.mkdir(parents=True, exist_ok=True)
        for source in sorted({stream.source for stream in streams}):
            lock = FileLock(folder / f".{file_name(source)}.lock")
            while not lock.is_locked:
                try:
                    stack.enter_context(lock.acquire(timeout=0.5))
                except Timeout:
                    if stop.is_set():
                        raise Interrupted("the verification was stopped while it waited for another") from None
