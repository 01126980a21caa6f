"""Notice a column that was taken out of a table and put back while one of its streams did not run.

An edit of the config takes a column from all origins at once, and each then refills its own rows. If the edit is undone
before a stream has seen it, that stream has no reason to copy again, and its rows would stay NULL in that column.
"""

import json
from collections.abc import Mapping

from shardferry.connectors.delta.columns import source_digests
from shardferry.connectors.delta.log import DeltaLog
from shardferry.connectors.delta.owner import table_note

# A list of each column's name, its digest, and the last version that took it out.
_KEY = "shardferry.blanked"


def blanking_notes(log: DeltaLog, removed: Mapping[str, str]) -> dict[str, str]:
    """The note for the table's next commit, which takes these columns out. They are given with their digests."""
    versions = _versions(log) | dict.fromkeys(removed.items(), log.version + 1)
    return {_KEY: json.dumps([[*column, version] for column, version in versions.items()])} if versions else {}


def last_blanking(log: DeltaLog) -> int:
    return max(_versions(log).values(), default=0)


def blanked_after(log: DeltaLog, version: int) -> str | None:
    """A column that the table has, and that a later commit than this one had taken out."""
    later = [column for column, taken_out in _versions(log).items() if taken_out > version]
    return next((name for name, digest in later if source_digests(log.schema).get(name) == digest), None)


def _versions(log: DeltaLog) -> dict[tuple[str, str], int]:
    return {(name, digest): version for name, digest, version in json.loads(table_note(log.schema, _KEY) or "[]")}
