"""Run each test of the contract for every module in `adapters`."""

import importlib
import pkgutil
from collections import Counter, defaultdict
from contextlib import ExitStack, closing

import pytest

from contract import adapters
from shardferry.planning.table_selection import resnapshot_tables
from support.ferry import Ferry

ADAPTERS = {
    module.name: importlib.import_module(f"{adapters.__name__}.{module.name}").Adapter
    for module in pkgutil.iter_modules(adapters.__path__)
}


def pytest_generate_tests(metafunc):
    name = metafunc.function.__name__
    marks = {kind: [] if a.quick is None or name in a.quick else [pytest.mark.soak] for kind, a in ADAPTERS.items()}
    metafunc.parametrize("kind", [pytest.param(kind, marks=marks[kind]) for kind in ADAPTERS])


class Contract(Ferry):
    """Two source shards, with the even ids and the odd. It keeps its own account of what it writes to them."""

    def __init__(self, folder, shards):
        self.shards, self.adapter, self.written = shards, shards["even"], defaultdict(dict)
        urls = {name: shard.url for name, shard in shards.items()}
        super().__init__(folder, urls, mode="stream" if self.adapter.streams else "snapshot")

    def create(self, table, rows):
        for shard in self.shards.values():
            shard.create(table)
        self.put(table, rows)

    def put(self, table, rows):
        for name, shard in self.shards.items():
            if its := [row for row in rows if _home(row[0]) == name]:
                shard.put(table, its)
        self.written[table] |= {row[0]: row for row in rows}

    def delete(self, table, ids):
        for name, shard in self.shards.items():
            if its := [id for id in ids if _home(id) == name]:
                shard.delete(table, its)
        for id in ids:
            self.written[table].pop(id, None)

    def bring_up_to_date(self):
        if not self.adapter.streams:
            with self.move() as move:
                resnapshot_tables(move, ["*"])
        self.sync()

    def assert_holds(self, table, wanted=lambda id, n, note: True):
        expected = Counter((_home(row[0]), *row) for row in self.written[table].values() if wanted(*row))
        rows = self.read(self.adapter.name(table)).to_pylist()
        found = Counter((row["_source_shard"], *self.adapter.from_lake(row)) for row in rows)
        missing, extra = [*(expected - found)], [*(found - expected)]
        assert not missing and not extra, f"{len(missing)} missing: {missing[:3]}; {len(extra)} extra: {extra[:3]}"


def _home(id):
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
        yield Contract(tmp_path, shards)
