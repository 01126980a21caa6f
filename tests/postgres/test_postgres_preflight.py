"""`check` names each obstacle, and its statements remove them."""

import re

import pytest

from shardferry.local.server import free_port
from support.postgres import LOGICAL

pytestmark = pytest.mark.soak


def findings(cli, c, level="error"):
    return [each for each in cli(c, "check", "--json").json["findings"] if each["level"] == level]


def follow_advice(c, found):
    for finding in found:
        c.run(re.search(r"[Rr]un: (.*?;(?: ALTER .*;)?)", finding["remedy"])[1])


def test_from_nothing_to_a_stream_with_the_least_privileges(c, cli):
    user = f"u{c.source.name}"
    c.run(f"CREATE ROLE {user} LOGIN", 'CREATE SCHEMA "Sales"')
    c.items("items", '"Sales".orders', "policed")
    c.run(
        "ALTER TABLE policed ENABLE ROW LEVEL SECURITY",
        "CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext",
        "ALTER TABLE policed ADD k ext.citext DEFAULT 'k', DROP CONSTRAINT policed_pkey, ADD PRIMARY KEY (id, k)",
        "CREATE TABLE heir () INHERITS (items)",
        "CREATE TABLE parts (id int NOT NULL, n int, UNIQUE (id)) PARTITION BY RANGE (id)",
        "CREATE TABLE part PARTITION OF parts FOR VALUES FROM (0) TO (9)",
        "INSERT INTO parts VALUES (1, 1)",
    )
    c.log_in_as(user)
    result = cli(c, "run")
    statement = 'CREATE PUBLICATION shardferry_move FOR TABLE "Sales".orders, ONLY public.items, public.policed WITH'
    assert result.code == 1 and statement in " ".join(result.err.split())
    found = findings(cli, c)
    assert [each["table"] for each in found if "no replica identity" in each["cause"]] == [
        "public.heir",
        "public.parts",
    ]
    follow_advice(c, found[-1:])
    c.run("UPDATE heir SET n = 1", "UPDATE parts SET n = 1")
    follow_advice(c, found[:-1])
    follow_advice(c, [each for each in findings(cli, c, "warning") if "not in publication" in each["cause"]])
    follow_advice(c, findings(cli, c))
    assert findings(cli, c) == []
    assert c.slot("slot_name") is None
    c.sync()
    c.run(
        "CREATE TABLE more (LIKE parts INCLUDING ALL); ALTER TABLE more REPLICA IDENTITY FULL",
        "INSERT INTO more VALUES (10, 0); ALTER TABLE parts ATTACH PARTITION more FOR VALUES FROM (10) TO (19)",
        "UPDATE parts SET id = id + 1",
        "DELETE FROM policed WHERE id = 1",
    )
    c.workflow["spans"] = [{"max_threads_running": 100}]
    assert not c.sync_copies("parts")
    c.assert_equal("parts")
    c.assert_equal("policed")


def test_a_refused_table_blocks_only_itself(c):
    user = f"u{c.source.name}"
    c.items("items", "policed", "revoked")
    c.run(f"CREATE ROLE {user} LOGIN REPLICATION", f"GRANT SELECT ON items, policed, revoked TO {user}")
    c.publish()
    c.log_in_as(user)
    c.sync()
    c.run("ALTER TABLE policed ENABLE ROW LEVEL SECURITY", f"REVOKE SELECT ON revoked FROM {user}")
    c.run(*(f"UPDATE {table} SET n = 0" for table in ("items", "policed", "revoked")))
    blocked = c.try_sync()
    assert "row-level security" in blocked.pop("public.policed")
    assert "permission denied" in blocked.pop("public.revoked")
    assert blocked == {}
    c.assert_equal()
    assert c.count("public.policed") == 10


def test_publications_that_break_writes_or_miss_them(c, cli):
    c.items("filtered", "listed", "keyless")
    c.run("ALTER TABLE keyless DROP CONSTRAINT keyless_pkey")
    c.publish("TABLE filtered WHERE (n > 0), listed (n), keyless WITH (publish = 'insert, update')")
    causes = {each["table"]: each["cause"] for each in findings(cli, c)}
    assert "filters by n" in causes["public.filtered"]
    assert "column list" in causes["public.listed"]
    assert "no replica identity" in causes["public.keyless"]
    assert "does not publish all" in causes[None]


def test_a_server_that_cannot_stream(ferry_on, cli):
    c = ferry_on("--max_replication_slots=1")
    c.items()
    c.publish()
    causes = [each["cause"] for each in findings(cli, c)]
    assert len(causes) == 2 and "wal_level=replica" in causes[0] and "1 free under max_replication_slots" in causes[1]
    assert "wal_level = logical" in c.try_sync()["public.items"]


def test_too_few_slots(ferry_on):
    c = ferry_on(*LOGICAL, "--max_replication_slots=1")
    c.items()
    c.publish()
    c.workflow["retry_seconds"] = 0
    c.try_sync()
    c.run("DELETE FROM items WHERE id = 1")
    assert "Raise max_replication_slots" in c.try_sync()["public.items"]


def test_no_password_is_shown(ferry_on, cli, caplog):
    c = ferry_on(*LOGICAL)
    c.items()
    c.publish()
    c.run("CREATE ROLE app LOGIN SUPERUSER PASSWORD 'sec ''ret\\@1'")
    rules = c.source.server.folder / "data" / "pg_hba.conf"
    rules.write_text("host all app 127.0.0.1/32 scram-sha-256\n" + rules.read_text())
    c.source.server.stop()
    c.source.server.start()
    port, shards = str(c.source.server.port), c.config["keyspaces"]["old"]["shards"]
    right = c.source.url.replace("postgres@", "app:sec%20%27ret%5C%401@")
    for url, words in {
        right.replace("%401", "%402"): "Check the user and password",
        right + "x": "Check the database name",
        right.replace(port, str(free_port())): "Check that the server is up",
        right + "?sslmode=require": "Check the options",
        right + "?sslmode=sometimes": "Check the options",
    }.items():
        shards["-"] = url
        for command in ("check", "run"):
            result = cli(c, command)
            said = " ".join((result.out + result.err).split()) + caplog.text
            assert result.code == 1 and words in said and not re.search("'ret|%27ret", said)
    shards["-"] = right
    c.sync()
    assert not any(b"ret\\@1" in path.read_bytes() for path in (c.folder / ".shardferry").rglob("*.db*"))
