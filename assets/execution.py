"""Run the engine inside a Dagster step: with a heartbeat, its log in the run's, and a stop when the run ends."""

import logging
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, MutableMapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import dagster as dg

from shardferry.assets.dagster_private import instance_id
from shardferry.assets.layout import StepContext
from shardferry.assets.names import BACKFILL_TAG, PAUSED_TAG, Names
from shardferry.assets.shared_store import distributed_runner, require_launchers_store, require_shared_store
from shardferry.assets.text import Trouble, blocked_lines, clipped, summary, trouble_lines, with_jobs
from shardferry.engine.report import Outcome
from shardferry.engine.run import Engine, Until
from shardferry.errors import ConfigError, ServerError, ShardferryError, SpanError, TransientError
from shardferry.model.flow import Scope
from shardferry.planning.move import Move
from shardferry.resources import ConnectionsResource
from shardferry.state.sensor_state import SensorState

Event = dg.MaterializeResult[None] | dg.AssetMaterialization | dg.AssetObservation | dg.AssetCheckEvaluation
_Result = TypeVar("_Result")
_HEARTBEAT_SECONDS = 5.0
_MAX_TAG_LENGTH = 200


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


class RunLog(logging.LoggerAdapter[logging.Logger]):
    """A run's log, in which remedies name jobs."""

    def __init__(self, log: logging.Logger, names: Names) -> None:
        super().__init__(log)
        self._names = names

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, MutableMapping[str, Any]]:
        return with_jobs(str(msg), self._names), kwargs


@dataclass(frozen=True)
class Step:
    """A running Dagster op, with its workflow open."""

    names: Names
    engine: Engine
    sensor_state: SensorState
    log: RunLog
    instance: dg.DagsterInstance
    dagster_run: dg.DagsterRun
    # The keys of the op's config that the launch gave. Dagster fills the others in with their defaults.
    given_keys: frozenset[str]
    # What `drive` has been asked to work on so far.
    scopes: list[Scope] = field(default_factory=list)

    @property
    def move(self) -> Move:
        return self.engine.move

    def run(self, work: Callable[[], _Result]) -> _Result:
        """The work gets a thread, since Dagster ends a run by raising in this one, at any point."""
        with self._working(work) as future:
            return future.result()

    def watch(
        self, work: Callable[[], _Result], report: Callable[[], Iterable[Event]], seconds: float
    ) -> Generator[Event, None, _Result]:
        """As `run`, and every so many seconds it yields what `report` has to tell Dagster."""
        with self._working(work) as future:
            while not wait([future], seconds).done:
                try:
                    yield from report()
                except TransientError as error:
                    self.log.warning(f"Progress is not reported for now: {error}")
        return future.result()

    @contextmanager
    def _working(self, work: Callable[[], _Result]) -> Iterator[Future[_Result]]:
        with ThreadPoolExecutor(1, "step") as pool:
            try:
                yield pool.submit(work)
            except BaseException:
                self.engine.stop.set()
                raise

    def drive(self, scope: Scope, until: Until) -> list[Outcome]:
        """Run the engine. Call it inside `run` or `watch`."""
        self.scopes.append(scope)
        return self.engine.outcomes(scope, until=until)

    def tag(self, key: str, value: str) -> None:
        self.instance.add_run_tags(self.dagster_run.run_id, {key: clipped(value, _MAX_TAG_LENGTH)})

    def conclude(self, outcomes: Iterable[Outcome]) -> None:
        """Say what was skipped, and fail if anything is blocked. Call it once the successes are recorded."""
        catalog = self.move.catalog()
        troubles: dict[str, list[Trouble]] = {"blocked": [], "paused": [], "skipped": []}
        for outcome in outcomes:
            if not outcome.is_done and outcome.table in catalog.planned:
                trouble = outcome.table, outcome.stream, outcome.reason or "its snapshot has not finished"
                troubles.get(outcome.state, troubles["skipped"]).append(trouble)
        if skipped := troubles["paused"] + troubles["skipped"]:
            self.log.info(summary(trouble_lines("is skipped", skipped)))
        if paused := ", ".join(sorted({table for table, _, _ in troubles["paused"]})):
            self.tag(PAUSED_TAG, paused)
            if backfill_id := self.dagster_run.tags.get(BACKFILL_TAG):
                self.sensor_state.save_paused_backfill(backfill_id, clipped(paused, _MAX_TAG_LENGTH))
        if unplanned := blocked_lines(e for e in catalog.entries.values() if not e.spec):
            self.log.warning(summary(unplanned))
        if lines := trouble_lines("is blocked", troubles["blocked"]):
            raise self.failure([f"workflow {self.move.name}: {line}" for line in lines])

    def failure(self, lines: list[str], *, allow_retries: bool = True) -> dg.Failure:
        return dg.Failure(with_jobs(summary(lines), self.names), allow_retries=allow_retries)


@contextmanager
def open_step(context: StepContext, names: Names) -> Iterator[Step]:
    """An expected error becomes a plain Failure, which is not retried if the request itself was wrong."""
    connections: ConnectionsResource = getattr(context.resources, names.resource)
    log, run = RunLog(context.log, names), context.run
    ops: Any = run.run_config.get("ops") or {}
    given_keys = frozenset((ops.get(context.op_def.name) or {}).get("config") or ())
    engine_log, handler = logging.getLogger("shardferry"), _LogForwarder(log)
    engine_log.addHandler(handler)
    try:
        with open_move(connections, context.instance, context.job_def.executor_def) as move:
            require_launchers_store(move.store, run, names)
            sensor_state = sensor_state_of(move, names, context.instance)
            step = Step(names, Engine(move), sensor_state, log, context.instance, run, given_keys)
            with _heartbeat(step):
                yield step
    except ShardferryError as error:
        may_retry = not isinstance(error, ConfigError | SpanError)
        raise dg.Failure(with_jobs(str(error), names), allow_retries=may_retry) from None
    finally:
        engine_log.removeHandler(handler)


@contextmanager
def _heartbeat(step: Step) -> Iterator[None]:
    """Store the run's heartbeat from a thread, so that it goes on while Dagster stores thousands of events."""
    ended = threading.Event()

    def beat() -> None:
        while threading.main_thread().is_alive():
            try:
                step.sensor_state.beat(step.dagster_run.run_id, time.time())
            except ServerError as error:
                step.log.warning(f"The run's heartbeat was not stored: {error}")
            if ended.wait(_HEARTBEAT_SECONDS):
                return
        # A run that is terminated between two events never returns to the op, whose threads would keep it alive.
        step.engine.stop.set()

    thread = threading.Thread(target=beat, name="heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


class _LogForwarder(logging.Handler):
    """A handler that copies the engine's log into the run's."""

    def __init__(self, log: RunLog) -> None:
        super().__init__()
        self._log = log

    def emit(self, record: logging.LogRecord) -> None:
        self._log.log(record.levelno, record.getMessage())
