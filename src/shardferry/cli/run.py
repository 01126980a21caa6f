"""`run`, `start` and `stop`."""

import logging
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shardferry.cli.logs import LogFormat
from shardferry.cli.options import AnyWorkflow, ConfigPath, OneWorkflow, open_move, open_moves
from shardferry.errors import ShardferryError
from shardferry.formatting import duration, plural, size
from shardferry.model.flow import Stream, on_streams
from shardferry.startup import tune_process

if TYPE_CHECKING:
    from shardferry.engine.report import Outcome
    from shardferry.engine.run import Engine
    from shardferry.planning.move import Move

_log = logging.getLogger(__name__)
_RELOAD_SECONDS = 2.0


def run(
    workflow: AnyWorkflow = None,
    config: ConfigPath = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Keep streaming, and take in new tables, until stopped.")
    ] = False,
    _: LogFormat = None,
) -> None:
    """Without Dagster: find the tables, finish their snapshots, catch up, and exit."""
    tune_process()
    while (failed := _run(config, workflow, follow=follow)) is None:
        _log.info("The config or the control store has changed: going on with the new one.")
    if failed:
        raise typer.Exit(1)


def _run(config: Path | None, workflow: str | None, *, follow: bool) -> bool | None:
    """Returns whether anything failed; or None if a follower ended to take up a changed config."""
    from shardferry.cli.progress import progress_bars
    from shardferry.engine.run import Engine, Stopped, Synced

    began = time.monotonic()
    with open_moves(config, workflow) as moves:
        if workflow:
            moves[0].reopen()
        engines, until = [Engine(move) for move in moves], Stopped() if follow else Synced()
        with (
            stopping_on_signals(engines) as asked,
            progress_bars() as bars,
            ThreadPoolExecutor(len(moves) or 1) as pool,
        ):
            futures = [pool.submit(bars.show, engine.move, engine.run(until=until)) for engine in engines]
            if follow:
                for future in futures:
                    future.add_done_callback(lambda _: _stop(engines))
            has_changed = follow and _await_new_config(config, workflow, engines)
        seconds = time.monotonic() - began
        failed = [_summarize(move, future.result(), seconds, follow=follow) for move, future in zip(moves, futures)]
    return None if has_changed and not asked.is_set() else any(failed)


def _await_new_config(path: Path | None, workflow: str | None, engines: Sequence["Engine"]) -> bool:
    """Stop the engines and return True once the workflows or the control store change. False if they stop first."""
    from shardferry.config import load_config
    from shardferry.planning.move import Move

    moves, last_error = [engine.move for engine in engines], None
    announced: dict[str, str] = {}
    while engines and not engines[0].stop.wait(_RELOAD_SECONDS):
        try:
            loaded = load_config(path)
            wanted = list(loaded.workflows.values()) if workflow is None else [loaded.workflow(workflow)]
            is_new_store = moves[0].store.is_replaced()
            if wanted == [move.workflow for move in moves] and not is_new_store:
                _announce(moves, announced)
                continue
            if not is_new_store:
                for each in wanted:
                    Move(each, moves[0].store).catalog().check()
        except ShardferryError as error:
            if str(error) != last_error:
                last_error = str(error)
                _log.warning("Going on with the earlier config: %s", error)
        else:
            _stop(engines)
            return True
    return False


def _announce(moves: Sequence["Move"], announced: dict[str, str]) -> None:
    """A follower is otherwise silent, so it says what it does at its start, and after a switch or a reverse."""
    from shardferry.cutover.readiness import can_switch, who_takes_writes

    for move in moves:
        catalog = move.catalog(fresh=False)
        if catalog.cutover.handover:
            continue
        state = f"following until Ctrl-C. {who_takes_writes(catalog) if can_switch(move.workflow) else ''}".rstrip()
        if catalog.cutover.ending:
            state = "the move has ended, so there is nothing to follow."
        if announced.get(move.name) != state:
            announced[move.name] = state
            _log.info("%s: %s", move.name, state, extra={"fields": {"workflow": move.name}})


def start(workflow: OneWorkflow, config: ConfigPath = None) -> None:
    """Let Dagster's schedule and sensor work on a workflow."""
    from shardferry.planning.discovery import discover

    with open_move(config, workflow) as move:
        move.reopen()
        catalog = discover(move)
        catalog.check()
        move.set_started(True)
    print(
        f"{workflow} is started, with {plural(len(catalog.planned), 'table')}. Dagster launches its runs from now on."
    )


def stop(workflow: OneWorkflow, config: ConfigPath = None) -> None:
    """End Dagster's continuous stream, and have it launch nothing more. Other runs finish."""
    with open_move(config, workflow) as move:
        move.set_started(False)
    print(f"{workflow} is stopped. It can go on for as long as the source keeps its log.")


@contextmanager
def stopping_on_signals(engines: Sequence["Engine"]) -> Iterator[threading.Event]:
    """The first SIGINT or SIGTERM lets the chunks in hand commit. The second ends the process, which is safe too."""
    asked = threading.Event()

    def handle(*_: object) -> None:
        asked.set()
        for number in before:
            signal.signal(number, signal.SIG_DFL)
        _stop(engines)

    before = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield asked
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _stop(engines: Sequence["Engine"]) -> None:
    for engine in engines:
        engine.stop.set()


def _summarize(move: "Move", outcomes: Sequence["Outcome"], seconds: float, *, follow: bool) -> bool:
    """Returns whether anything is blocked or was left unfinished."""
    catalog = move.catalog()
    if catalog.disagreement:
        _log.error("%s: %s", move.name, catalog.disagreement.reason)
        return True
    reasons = {catalog.entries[name].blocked for name in catalog.chosen}
    if len(catalog.chosen) > 1 and len(reasons) == 1 and (reason := reasons.pop()) and not catalog.cutover.ending:
        fields = {"workflow": move.name, "state": "blocked"}
        _log.error("%s: every table is blocked: %s", move.name, reason, extra={"fields": fields})
        return True
    if catalog.cutover.ending == "completed":
        print(f"{move.name}: the move is complete, so there is nothing to run.")
        return False
    if catalog.cutover.ending == "cancelled":
        print(f"{move.name}: the move was cancelled. `shardferry run {move.name}` begins it again.")
        return False
    troubles: dict[tuple[str, str, str], list[Stream]] = defaultdict(list)
    for name, entry in catalog.entries.items():
        if entry.blocked or entry.facts.dropped:
            troubles["blocked" if entry.blocked else "not replicated", name, entry.blocked or entry.reason] = []
    for outcome in outcomes:
        is_expected = outcome.is_done or (follow and (outcome.has_work_left or outcome.is_claimed_elsewhere))
        if not is_expected and outcome.table in catalog.runnable:
            result: str = outcome.state if outcome.state in ("blocked", "paused") else "unfinished"
            troubles[result, outcome.table, outcome.reason or "the run was stopped"].append(outcome.stream)
    for (result, table, reason), streams in troubles.items():
        where = on_streams(streams)
        level = logging.ERROR if result in ("blocked", "unfinished") else logging.INFO
        fields = {"workflow": move.name, "table": table, "state": result}
        _log.log(level, "%s: %s is %s%s: %s", move.name, table, result, where, reason, extra={"fields": fields})
    well = catalog.planned.keys() - {table for _, table, _ in troubles}
    state = "streamed" if follow else "up to date" if move.workflow.mode == "stream" else "copied"
    print(f"{move.name}: {plural(len(well), 'table')} {state}; {_work_done(outcomes)} in {duration(seconds)}.")
    return any(result in ("blocked", "unfinished") for result, _, _ in troubles)


def _work_done(outcomes: Sequence["Outcome"]) -> str:
    rows, deletes = sum(o.rows for o in outcomes), sum(o.distinct_deletes for o in outcomes)
    written = f"{plural(rows, 'row')} ({size(sum(o.bytes for o in outcomes))}) written"
    if not deletes:
        return written
    applied = f"{plural(deletes, 'delete')} applied"
    return f"{written} and {applied}" if rows else applied
