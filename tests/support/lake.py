"""A cluster whose target is a lake, read back by `deltalake` alone and compared with what the driver makes of MySQL."""

import datetime
import json
import os
from collections import Counter
from decimal import Decimal

import pyarrow as pa
import pytest

from support.cluster import Cluster, quote
from support.ferry import LakeReader

_REWRITES, _VECTORS = pytest.param({}, id="rewrites"), {"lake_deletion_vectors": True}
# Each runs a test without deletion vectors, and with them: in `make test`, or only in `make soak`.
also_with_vectors = pytest.mark.parametrize("lake", [_REWRITES, pytest.param(_VECTORS, id="vectors")], indirect=True)
soak_with_vectors = pytest.mark.parametrize(
    "lake", [_REWRITES, pytest.param(_VECTORS, id="vectors", marks=pytest.mark.soak)], indirect=True
)


class LakeCluster(LakeReader, Cluster):
    """A workflow from new MySQL databases into a lake."""

    def __init__(self, folder, server, sources=1, *, lake=None, **options):
        super().__init__(folder, server, sources, 1, **options)
        self.lake = lake or str(folder / "lake")
        self.config["keyspaces"]["new"] = {"lake": self.lake}
        self.targets, self.target = {}, None

    def files(self, table):
        return set(pa.table(self.delta(table).get_add_actions())["path"].to_pylist())

    def assert_equal(self, *tables, where="TRUE", without=(), reader=None):
        for table in tables or self.source.tables():
            columns = {name: kind for name, kind in self.source.columns(table).items() if name not in without}
            selected = ", ".join(_expression(name, kind) for name, kind in columns.items())
            expected = Counter(
                (shard, *map(_expected, columns.values(), row))
                for shard, database in self.sources.items()
                for row in database.run(
                    "SET time_zone = '+00:00'", f"SELECT {selected} FROM {quote(table)} WHERE {where}\n"
                )
            )
            rows = reader(f"{self.lake}/{table}") if reader else self.read(table)
            assert [name for name in rows.column_names if name != "_source_shard"] == list(columns)
            found = Counter(zip(*(rows[name].to_pylist() for name in ("_source_shard", *columns))))
            missing, extra = [*(expected - found)], [*(found - expected)]
            assert not missing and not extra, (
                f"{table}: {len(missing)} missing, as {missing[:3]}; {len(extra)} extra, as {extra[:3]}"
            )


def _expression(name, kind):
    return f"CAST({quote(name)} AS DOUBLE)" if kind.startswith(("float", "double")) else quote(name)


def _expected(kind, value):
    """The driver leaves a date that does not exist as text."""
    if value is None or (kind.startswith(("date", "timestamp")) and isinstance(value, str)):
        return None
    if kind.startswith("timestamp"):
        return value.replace(tzinfo=datetime.UTC)
    if isinstance(value, datetime.timedelta):
        return value // datetime.timedelta(microseconds=1)
    if kind.startswith("bit"):
        return int.from_bytes(value, "big")
    if isinstance(value, Decimal) and int(kind.partition("(")[2].partition(",")[0]) > 38:
        return format(value, "f")
    return value


def commits(cluster, table):
    """The actions of each commit in a local table's log."""
    log = sorted((cluster.folder / "lake" / table / "_delta_log").glob("*.json"))
    return [[json.loads(line) for line in path.read_text().splitlines()] for path in log]


def let_days_pass(table, days):
    """Backdate a table's folder. It works only before the first Delta checkpoint, whose times it cannot change."""
    for path in table.rglob("*.*"):
        then = path.stat().st_mtime - days * 86400
        if path.suffix == ".json":
            actions = [json.loads(line) for line in path.read_text().splitlines()]
            for body in (body for action in actions for body in action.values()):
                for name in body.keys() & {"timestamp", "deletionTimestamp", "modificationTime"}:
                    body[name] -= days * 86_400_000
            path.write_text("\n".join(map(json.dumps, actions)))
        os.utime(path, (then, then))


@pytest.fixture
def lake(request, mysql, tmp_path):
    """Makes a LakeCluster. An indirect parameter gives the workflow further keys."""
    made, keys = [], getattr(request, "param", {})

    def make(*shards, **options):
        folder = tmp_path / f"lake{len(made)}"
        folder.mkdir()
        made.append(LakeCluster(folder, mysql, *shards, **keys, **options))
        return made[-1]

    yield make
    for each in made:
        each.close()
