"""What `status` shows as blocked, as findings of `check`. It asks only the control store."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from shardferry.engine.status import TableView, table_views
from shardferry.model.findings import Finding
from shardferry.model.flow import on_streams
from shardferry.planning.move import Move


def blocked_findings(move: Move, known: Sequence[Finding]) -> Iterator[Finding]:
    """An error for each table and reason, unless one of the `known` errors has the same cause."""
    if move.catalog().cutover.ending:
        return
    errors = [finding for finding in known if finding.level == "error" and finding.workflow == move.name]
    # A run stores its error, so only a run can tell that the cause has gone.
    remedy = f"The last run recorded this. If the cause is fixed, `shardferry run {move.name}` goes on and clears it."
    for table in table_views(move):
        for reason, where in _reasons(table):
            if not any(_has_cause(finding, table.name, reason) for finding in errors):
                yield Finding("error", f"it is blocked{where}: {reason}", remedy, move.name, table=table.name)


def _reasons(table: TableView) -> Iterator[tuple[str, str]]:
    """Each reason, with the streams that it blocks, unless those are all."""
    if table.state == "blocked" and not table.streams:
        yield table.reason, ""
    streams = defaultdict(list)
    for view in table.streams:
        if view.state == "blocked":
            streams[view.reason or table.reason].append(view.stream)
    for reason, blocked in streams.items():
        yield reason, "" if len(blocked) == len(table.streams) else on_streams(blocked)


def _has_cause(finding: Finding, table: str, reason: str) -> bool:
    """The reason holds the finding's cause, or both name the same error of the server's for this table."""
    if finding.table in (None, table) and finding.cause.rstrip(".") in reason:
        return True
    return finding.table == table and any(code in reason for code in re.findall(r"\(error \d+\)", finding.cause))
