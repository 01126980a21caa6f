"""A merged, masked table that may keep deleted rows stays right under random writes, DDL and kills."""

import random
import time
from collections import defaultdict

import pytest

from shardferry.engine.compaction import compact
from support.forked import Worker
from support.lake import also_with_vectors
from support.leaks import files_holding
from support.readers import READERS
from support.shaped_lake import lake_rows, member_rows

IDENTITY = "_source_table", "_source_shard", "id"
MASK = "SHA2(email, 256)"


class Application:
    """Writes the members at random. `history` has every masked value that each key has held."""

    def __init__(self, cluster, seed):
        self._cluster, self._chance = cluster, random.Random(seed)
        self.members, self.history, self._serial = ["t_0", "t_1"], defaultdict(set), 0
        for name in self.members:
            cluster.each_source(f"CREATE TABLE {name} (id INT PRIMARY KEY, email VARCHAR(40))")
        self.write(150)

    def write(self, count):
        for _ in range(count):
            shard, table = self._chance.choice([*self._cluster.sources]), self._chance.choice(self.members)
            database, id = self._cluster.sources[shard], self._chance.randrange(40)
            self._serial += 1
            if self._chance.random() < 0.35:
                database.run(f"DELETE FROM {table} WHERE id = {id}")
                continue
            database.run(f"REPLACE INTO {table} (id, email) VALUES ({id}, 'n{self._serial}@example.org')")
            self.history[table, shard, id].add(database.value(f"SELECT {MASK} FROM {table} WHERE id = {id}"))

    def alter(self, step):
        each_source, chance = self._cluster.each_source, self._chance
        if step % 4 == 0:
            chance.choice([*self._cluster.sources.values()]).run(f"TRUNCATE {chance.choice(self.members)}")
        elif step % 4 == 1:
            change = f"ADD c{step} INT DEFAULT {chance.choice(['NULL', 5])} {chance.choice(['FIRST', ''])}"
            each_source(*(f"ALTER TABLE {name} {change}" for name in self.members))
        elif step % 4 == 2 and len(self.members) < 6:
            self.members.append(f"t_{len(self.members)}")
            each_source(f"CREATE TABLE {self.members[-1]} LIKE t_0")
        else:
            change = chance.choice([f"DROP c{step // 4 * 4 + 1}", "MODIFY id BIGINT"]) if step % 4 == 3 else "FORCE"
            each_source(*(f"ALTER TABLE {name} {change}" for name in self.members))


@pytest.mark.slow
@pytest.mark.parametrize("keeps_deleted", [True, pytest.param(False, marks=pytest.mark.soak)])
@pytest.mark.parametrize(
    ("place", "kills"),
    [
        ("folder", 4),
        pytest.param("folder", 40, marks=pytest.mark.soak),
        pytest.param("s3", 12, marks=pytest.mark.soak),
    ],
    indirect=["place"],
)
@also_with_vectors
def test_random_writes_ddl_and_kills(lake, place, kills, keeps_deleted):
    shaping = {"rename": {"t_*": "t"}, "computed_columns": {"*": {"email": MASK}}, "lake_keep_deleted": keeps_deleted}
    c = lake(2, lake=place, source_rule=None, spans=[{"chunk_bytes": 800}], lake_retention_hours=0, **shaping)
    chance, application = random.Random(kills), Application(c, kills)
    c.sync()
    seen = set()

    def check_readable():
        identities = lake_rows(c, "t", *IDENTITY)
        assert max(identities.values()) == 1
        assert not keeps_deleted or seen <= identities.keys()
        seen.update(identities)
        assert all(row[3] in application.history[row[:3]] for row in lake_rows(c, "t", *IDENTITY, "email"))

    for kill in range(kills):
        application.write(20)
        application.alter(kill)
        with Worker(c.path, follow=True) as worker:
            worker.await_status(times=chance.randint(1, 4))
            application.write(chance.randrange(30))
            time.sleep(chance.uniform(0, 0.3))
            worker.kill()
        check_readable()
        if kill % 3 == 2:
            with c.move() as move:
                compact(move)
        if kill % 10 == 9:
            c.sync()
    c.sync()
    check_readable()
    others = [name for name in c.source.columns("t_0") if name not in ("id", "email")]
    expected = member_rows(c, application.members, ", ".join(["id", MASK, *others]))
    options = {"deleted": False} if keeps_deleted else {}
    for reader in READERS[: 1 if place else None]:
        assert lake_rows(c, "t", *IDENTITY, "email", *others, reader=reader, **options) == expected
    assert sum(c.views()[name].rows for name in application.members) == expected.total()
    assert not files_holding(c.folder, "@example.org")
