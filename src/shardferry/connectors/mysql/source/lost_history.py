"""Tell whether a server still has every transaction that it once showed us."""

import time
from typing import Any

from shardferry.connectors.mysql.binlog.log import Binlog
from shardferry.connectors.mysql.binlog.stamps import Stamps, parse_watermark
from shardferry.connectors.source import HistoryLost
from shardferry.errors import TableError


def check_history(binlog: Binlog, stamps: Stamps, high_watermark: str, wait_seconds: float) -> None:
    """Raise if the server lacks transactions of the high watermark. Wait for those that replication may yet bring."""
    gtids, stamp = parse_watermark(high_watermark)
    seen, deadline, endpoint = binlog.parse(gtids), time.monotonic() + wait_seconds, binlog.connection.endpoint
    is_same_kind = str(seen) == gtids
    while not (is_same_kind and (executed := binlog.executed()).covers(seen)):
        if is_same_kind and _lacks_its_own(binlog, seen, executed):
            raise HistoryLost(
                f"{endpoint} lacks transactions that the target already has: it was restored from a backup, had its"
                " binlog reset, or lost them in a crash"
            )
        if time.monotonic() > deadline:
            raise TableError(
                f"{endpoint} lacks transactions that the target already has: it is another server, or a replica that"
                " is behind, or it lost them in a failover",
                remedy="Check the shard's URL, or wait for the replica. To take this server's rows as the truth,"
                " run `shardferry tables resnapshot` for the table.",
            )
        time.sleep(0.1)
    if stamp is None:
        return
    if not stamps.is_unchanged(stamp):
        raise HistoryLost(
            f"{endpoint} lacks transactions that the target already has, and has given their GTIDs to others: it was"
            " restored from a backup, had its binlog reset, or lost them in a crash or a failover"
        )
    stamps.note_nothing_since(stamp, seen)


def _lacks_its_own(binlog: Binlog, seen: Any, executed: Any) -> bool:
    if binlog.is_mariadb:
        return any(gtid[2] == binlog.server_id and gtid not in executed for gtid in seen.last.values())
    return any(origin.startswith(binlog.server) for origin in (seen - executed).ranges)
