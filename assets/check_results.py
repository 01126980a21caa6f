"""What each check says. The results are made from the control store, so they agree with `shardferry status`."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

import dagster as dg

from shardferry.assets.dagster_private import Materialization
from shardferry.assets.events import Metadata
from shardferry.assets.names import Names, short_hash
from shardferry.assets.targets import TargetView, count_states
from shardferry.assets.text import clipped, markdown, trouble_lines, with_jobs
from shardferry.cutover.readiness import who_takes_writes
from shardferry.cutover.steps import listed
from shardferry.engine.status import TableView
from shardferry.formatting import plural
from shardferry.model.flow import on_streams
from shardferry.planning.move import Move
from shardferry.verify import stored_verdicts

# The checks' names: of each table; of each table, the stream and the status asset; and of the stream.
VERIFY, STATE, LAG = "verify", "state", "lag"
# The metadata key by which a result that Dagster has is known to be up to date.
REVISION = "revision"
_MAX_LINES, _MAX_LINE_LENGTH = 10, 500
ERROR, WARN = dg.AssetCheckSeverity.ERROR, dg.AssetCheckSeverity.WARN


@dataclass(frozen=True)
class Result:
    """A check's result, before it is tied to an asset. It has passed if it has no severity."""

    severity: dg.AssetCheckSeverity | None
    # Plain text, a paragraph each.
    lines: Sequence[str]
    metadata: Metadata = field(default_factory=dict)

    @property
    def revision(self) -> str:
        return str(self.metadata.get(REVISION) or short_hash(repr([self.severity, self.lines])))

    def evaluation(
        self, names: Names, key: dg.AssetCheckKey, target: Materialization | None, partition: str | None = None
    ) -> dg.AssetCheckEvaluation:
        lines = [markdown(with_jobs(clipped(line, _MAX_LINE_LENGTH), names)) for line in self.lines]
        return dg.AssetCheckEvaluation(
            key.asset_key,
            key.name,
            self.severity is None,
            metadata=self.metadata if partition else self.metadata | {REVISION: self.revision},
            target_materialization_data=target,
            severity=self.severity or WARN,
            description="\n\n".join(lines),
            partition=partition,
        )


def how_to_repair(tables: Collection[str]) -> str:
    return f"To repair {', '.join(tables) if len(tables) < 5 else 'them'}, run `shardferry verify --repair`."


def table_state(table: TargetView, names: Names) -> Result:
    state = table.state
    severity = {"blocked": ERROR, "paused": WARN, "not replicated": WARN}.get(state)
    if severity:
        lines = bounded([line for member in table.members for line in _held(member, state)])
        lines += _how_to_resume(table.members, names) if state == "paused" else []
    else:
        part = partly_switched(table)
        lines = [f"{table.name} is {state}{_progress(table)}{part and f', and {part}'}."]
    return Result(severity, lines + _member_lines(table) if table.is_merged else lines, {"state": state})


def _progress(table: TargetView) -> str:
    """During a re-copy the Overview shows the last materialization, and so only the check can show progress there."""
    return f": at least {(table.percent or 0) // 5 * 5:.0f}% done" if table.state == "copying" else ""


def _member_lines(table: TargetView) -> list[str]:
    lines = [f"It merges {plural(len(table.members), 'source table')}: {count_states(table.members)}."]
    if table.held and (progress := _progress(table.without_held())):
        lines.append(f"The others are being copied{progress}.")
    if left_out := [member.name for member in table.left_out]:
        lines.append(f"Not replicated, and not counted in its figures: {listed(left_out)}. Any copied rows remain.")
    return lines


def partly_switched(table: TargetView) -> str:
    total = len(table.partitions)
    count = sum(all(flow.state == "switched" for flow in partition.flows) for partition in table.partitions)
    return f"switched on {count:,} of {total:,} shard pairs" if 0 < count < total else ""


def workflow_state(move: Move, tables: Collection[TableView], names: Names) -> Result:
    """An error if anything is blocked or differs, and a warning if anything is paused or stopped."""
    catalog = move.catalog(fresh=False)
    writes, ending = who_takes_writes(catalog), catalog.cutover.ending
    if catalog.disagreement:
        return Result(ERROR, [writes, catalog.disagreement.reason])
    if ending == "completed":
        return Result(None, [f"The move is complete. {writes}"])
    errors = [*map(str, catalog.mistakes), *(line for t in tables for line in _held(t, "blocked"))]
    verdicts = (verdict for each in stored_verdicts(move, tables).values() for verdict in each.values())
    if differing := sorted({verdict.table for verdict in verdicts if verdict.differs}):
        errors.insert(0, f"Rows differ in {listed(differing)}. {how_to_repair(differing)}")
    paused = [table for table in tables if any(view.state == "paused" for view in table.streams)]
    warnings = bounded([line for table in paused for line in _held(table, "paused")]) + _how_to_resume(paused, names)
    if idle := why_idle(move):
        warnings.insert(0, idle)
    lines = [*bounded(errors), *warnings] or ["Nothing is blocked or paused."]
    return Result(ERROR if errors else WARN if warnings else None, [*lines, writes])


def why_idle(move: Move) -> str | None:
    """Why no schedule or sensor may launch anything, if that is so."""
    start = f"Run `shardferry start {move.name}`."
    match move.catalog().cutover.ending:
        case "completed":
            return f"{move.name} is complete."
        case "cancelled":
            return f"{move.name} was cancelled, and can begin again. {start}"
        case "completing" | "cancelling" as ending:
            command = "complete" if ending == "completing" else "cancel"
            return f"`{command}` has begun on {move.name}. If it was cut short, run `shardferry {command}` again."
    started = move.store.workflow(move.name).started
    return None if started else f"{move.name} is {'not started' if started is None else 'stopped'}. {start}"


def lag_result(move: Move, tables: Iterable[TableView]) -> Result:
    """A table's lag is the time since it was last known to be caught up, so it grows while nothing runs."""
    bound = move.workflow.max_lag_seconds
    lags = [(lag, view) for table in tables for view in table.streams if (lag := view.lag) is not None]
    late = [view for lag, view in lags if bound is not None and lag > bound]
    metadata: Metadata = {"max_lag_seconds": bound, "partitions_behind": len(late)}
    if not lags:
        return Result(None, ["No table is being streamed."], metadata)
    lag, worst = max(lags, key=lambda pair: pair[0])
    metadata |= {"lag_seconds": round(lag, 3), "table": worst.table, "stream": worst.stream.key}
    description = f"{worst.table} is furthest behind: {lag:,.1f} s{on_streams([worst.stream])}."
    if late and not move.is_started:
        description += " The workflow is stopped."
    if late and worst.reason:
        description += f" It is {worst.state}: {worst.reason}"
    return Result(ERROR if late else None, [description], metadata)


def _held(table: TableView, state: str) -> list[str]:
    if not table.streams:
        return [f"{table.name} is {state}: {table.reason}"] if table.state == state else []
    held = [(table.name, view.stream, view.reason or "") for view in table.streams if view.state == state]
    return trouble_lines(f"is {state}", held)[:_MAX_LINES]


def _how_to_resume(paused: Collection[TableView], names: Names) -> list[str]:
    """A cutover that is under way pauses tables too, and its reason has its own remedy."""
    is_by_span = any((view.reason or "").startswith("paused by span") for table in paused for view in table.streams)
    return [f"To go on, run the job {names.of('resume')}."] if is_by_span else []


def bounded(lines: list[str]) -> list[str]:
    return lines if len(lines) <= _MAX_LINES else [*lines[:_MAX_LINES], f"And {len(lines) - _MAX_LINES:,} more."]
