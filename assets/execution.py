"""Run the engine inside a Dagster step: with a heartbeat, its log in the run's, and a stop when the run ends."""

import logging
import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

import dagster as dg

from shardferry.assets.dagster_private import instance_id
from shardferry.assets.layout import StepContext
from shardferry.assets.names import Names
from shardferry.assets.shared_store import distributed_runner, require_launchers_store, require_shared_store
from shardferry.engine.report import Outcome
from shardferry.engine.run import Engine, Until
from shardferry.errors import ConfigError, ServerError, ShardferryError, SpanError
from shardferry.model.flow import Scope, Stream
from shardferry.planning.catalog import Entry
from shardferry.planning.move import Move
from shardferry.resources import ConnectionsResource
from shardferry.state import StreamStatus
from shardferry.state.sensor_state import SensorState

# A table, one of its streams, and what is wrong there.
_Trouble = tuple[str, Stream, str]
_Result = TypeVar("_Result")
_HEARTBEAT_SECONDS = _PROGRESS_SECONDS = 15.0
_MAX_LINES = 20


@contextmanager
def open_move(
    connections: ConnectionsResource, instance: dg.DagsterInstance, executor: dg.ExecutorDefinition | None = None
) -> Iterator[Move]:
    """Open the workflow for a tick or a step. Raises ConfigError if Dagster's machines cannot share its store."""
    if runner := distributed_runner(instance, executor):
        require_shared_store(connections.config.load().state_url, runner)
    with connections.open() as move:
        yield move


def sensor_state_of(move: Move, names: Names, instance: dg.DagsterInstance) -> SensorState:
    return SensorState(move.store, move.name, "/".join([instance_id(instance), *names.prefix]))


@dataclass(frozen=True)
class Step:
    """A running Dagster op, with its workflow open."""

    names: Names
    engine: Engine
    sensor_state: SensorState
    log: logging.Logger
    instance: dg.DagsterInstance
    # The latest status of each flow that the engine has worked on.
    _statuses: dict[tuple[str, str, str], StreamStatus] = field(default_factory=dict)

    @property
    def move(self) -> Move:
        return self.engine.move

    def run(self, work: Callable[[], _Result]) -> _Result:
        """The work gets a thread, since Dagster ends a run by raising in this one, at any point."""
        with ThreadPoolExecutor(1, "step") as pool:
            try:
                future = pool.submit(work)
                while not wait([future], _PROGRESS_SECONDS).done:
                    self._log_progress()
            except BaseException:
                self.engine.stop.set()
                raise
        return future.result()

    def drive(self, scope: Scope, until: Until) -> list[Outcome]:
        """Run the engine. Call it inside `run`, which logs how far the copies have come."""
        outcomes = []
        for event in self.engine.run(scope, until=until):
            if isinstance(event, Outcome):
                outcomes.append(event)
            else:
                self._statuses[event.table, event.source, event.target] = event
        return outcomes

    def conclude(self, outcomes: Iterable[Outcome]) -> None:
        """Say what was skipped, and fail if anything is blocked. Call it once the successes are recorded."""
        catalog = self.move.catalog()
        blocked, skipped = list[_Trouble](), list[_Trouble]()
        for outcome in outcomes:
            if not outcome.is_done and outcome.table in catalog.planned:
                troubles = blocked if outcome.state == "blocked" else skipped
                troubles.append((outcome.table, outcome.stream, outcome.reason or "its snapshot has not finished"))
        if skipped:
            self.log.info(summary(trouble_lines("is skipped", skipped)))
        if unplanned := blocked_lines(e for e in catalog.entries.values() if not e.spec):
            self.log.warning(summary(unplanned))
        if blocked:
            lines = trouble_lines("is blocked", blocked)
            raise dg.Failure(summary([f"workflow {self.move.name}: {line}" for line in lines]))

    def _log_progress(self) -> None:
        rows: dict[str, int] = defaultdict(int)
        for status in self._statuses.copy().values():
            if status.state == "copying":
                rows[status.table] += status.rows
        if rows:
            self.log.info(summary([f"Copying {table}: {count:,} rows so far." for table, count in rows.items()]))


@contextmanager
def open_step(context: StepContext, names: Names) -> Iterator[Step]:
    """An expected error becomes a plain Failure, which is not retried if the request itself was wrong."""
    connections: ConnectionsResource = getattr(context.resources, names.resource)
    engine_log, handler = logging.getLogger("shardferry"), _LogForwarder(context.log)
    engine_log.addHandler(handler)
    try:
        with open_move(connections, context.instance, context.job_def.executor_def) as move:
            require_launchers_store(move.store, context.run, names)
            sensor_state = sensor_state_of(move, names, context.instance)
            with _heartbeat(sensor_state, context.run.run_id, context.log):
                yield Step(names, Engine(move), sensor_state, context.log, context.instance)
    except ShardferryError as error:
        raise dg.Failure(str(error), allow_retries=not isinstance(error, ConfigError | SpanError)) from None
    finally:
        engine_log.removeHandler(handler)


@contextmanager
def _heartbeat(sensor_state: SensorState, run_id: str, log: logging.Logger) -> Iterator[None]:
    """Store the run's heartbeat from a thread, so that it goes on while Dagster stores thousands of events."""
    ended = threading.Event()

    def beat() -> None:
        while True:
            try:
                sensor_state.beat(run_id, time.time())
            except ServerError as error:
                log.warning(f"The run's heartbeat was not stored: {error}")
            if ended.wait(_HEARTBEAT_SECONDS):
                return

    thread = threading.Thread(target=beat, name="heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def summary(lines: list[str]) -> str:
    if len(lines) > _MAX_LINES:
        lines = [*lines[:_MAX_LINES], f"And {len(lines) - _MAX_LINES:,} more: see `shardferry status`."]
    return "\n".join(lines)


def blocked_lines(entries: Iterable[Entry | None]) -> list[str]:
    return [f"{entry.facts.name} is blocked: {entry.blocked}" for entry in entries if entry and entry.blocked]


def trouble_lines(verb: str, troubles: Iterable[_Trouble]) -> list[str]:
    """The streams on which a table has the same reason share one line."""
    streams = defaultdict(list)
    for table, stream, reason in troubles:
        streams[table, reason].append(stream.key)
    listed = {key: ", ".join(keys) if len(keys) <= 4 else f"{len(keys):,} streams" for key, keys in streams.items()}
    return [f"{table} {verb} on {where}: {reason}" for (table, reason), where in listed.items()]


def markdown(text: str) -> str:
    """Escape text so that Dagster shows it literally. Markdown lets a backslash escape any ASCII punctuation."""
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", " ".join(text.split()))


class _LogForwarder(logging.Handler):
    """A handler that copies the engine's log into the run's."""

    def __init__(self, log: logging.Logger) -> None:
        super().__init__()
        self._log = log

    def emit(self, record: logging.LogRecord) -> None:
        self._log.log(record.levelno, record.getMessage())
