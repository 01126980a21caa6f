"""Run each test of the contract for every module in `adapters`."""

import importlib
import pkgutil
from collections import Counter, defaultdict
from contextlib import ExitStack, closing

import pytest

from contract import adapters
from shardferry.planning.table_selection import resnapshot_tables
from support.cluster import wait_for
from support.configured import Configured
from support.engine import sync
from support.forked import Worker

ADAPTERS = {
    module.name: importlib.import_module(f"{adapters.__name__}.{module.name}").Adapter
    for module in pkgutil.iter_modules(adapters.__path__)
}


def pytest_generate_tests(metafunc):
    name = metafunc.function.__name__
    marks = {kind: [] if a.quick is None or name in a.quick else [pytest.mark.soak] for kind, a in ADAPTERS.items()}
    metafunc.parametrize("kind", [pytest.param(kind, marks=marks[kind]) for kind in ADAPTERS])


class _Crash(BaseException):
    """The end of a run in this process, which the engine does not expect."""


class Contract(Configured):
    """A workflow from two source shards, with the even ids and the odd. It remembers what it writes to them."""

    def __init__(self, folder, shards, target):
        self.target = target
        self.shards, self.adapter, self.written = shards, shards["even"], defaultdict(dict)
        urls = {name: shard.url for name, shard in shards.items()}
        mode = "stream" if self.adapter.streams else "snapshot"
        super().__init__(folder, {"shards": urls}, target.keyspace, {"mode": mode})

    def create(self, table, rows):
        for shard in self.shards.values():
            shard.create(table)
        self.put(table, rows)

    def put(self, table, rows):
        for name, shard in self.shards.items():
            if its := [row for row in rows if _shard_of(row[0]) == name]:
                shard.put(table, its)
        self.written[table] |= {row[0]: row for row in rows}

    def delete(self, table, ids):
        for name, shard in self.shards.items():
            if its := [id for id in ids if _shard_of(id) == name]:
                shard.delete(table, its)
        for id in ids:
            self.written[table].pop(id, None)

    def bring_up_to_date(self):
        if not self.adapter.streams:
            with self.move() as move:
                resnapshot_tables(move, ["*"])
        self.sync()

    def count(self, table):
        return self.target.count(self.adapter.name(table))

    def kill_while_copying(self, table):
        """Start a run, and end it without warning once the target has some of the table's rows."""

        def crash(status):
            if status.rows:
                raise _Crash

        if self.adapter.is_in_process:
            with self.engine(observer=crash) as engine, pytest.raises(_Crash):
                sync(engine)
        else:
            with Worker(self.path) as worker:
                wait_for(lambda: self.count(table))
                worker.kill()

    def assert_holds(self, table, wanted=lambda id, n, note: True):
        expected = Counter((_shard_of(row[0]), *row) for row in self.written[table].values() if wanted(*row))
        rows = self.target.rows(self.adapter.name(table))
        found = Counter((row["_source_shard"], *self.adapter.from_target(row)) for row in rows)
        missing, extra = [*(expected - found)], [*(found - expected)]
        assert not missing and not extra, f"{len(missing)} missing: {missing[:3]}; {len(extra)} extra: {extra[:3]}"


def _shard_of(id):
    return "odd" if id % 2 else "even"


@pytest.fixture(scope="session")
def servers(request):
    started = {}
    with ExitStack() as stack:

        def server(kind):
            if kind not in started:
                started[kind] = stack.enter_context(ADAPTERS[kind].server(request))
            return started[kind]

        yield server


@pytest.fixture
def c(kind, servers, tmp_path):
    with ExitStack() as stack:
        shards = {}
        for name in ("even", "odd"):
            (tmp_path / name).mkdir()
            shards[name] = stack.enter_context(closing(ADAPTERS[kind](servers(kind), tmp_path / name)))
        yield Contract(tmp_path, shards, stack.enter_context(ADAPTERS[kind].open_target(tmp_path)))
