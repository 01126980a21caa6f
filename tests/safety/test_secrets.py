"""A planted password shows in no output, log, error or stored state. tests/dagster looks in Dagster's events."""

import logging
import traceback
from urllib.parse import quote

import pytest

from shardferry.config import load_config
from shardferry.errors import ShardferryError
from shardferry.local.server import free_port
from support.replica import admin
from support.writers import fill_orders

MARK = "Zq7planted"
PASSWORD = f"{MARK}@/#%:{MARK}"


@pytest.mark.slow
def test_through_a_whole_move_and_its_failures(cluster, cli, mysql, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("PLANTED", PASSWORD)
    c = cluster(1, 2, retry_seconds=0)
    fill_orders(c, 20)
    user = c.source.name
    admin(mysql, "SET sql_log_bin = 0", f"CREATE USER {user} IDENTIFIED BY '{PASSWORD}'", f"GRANT ALL ON *.* TO {user}")
    for side, password in (("old", "${PLANTED}"), ("new", quote(PASSWORD, safe=""))):
        shards = c.config["keyspaces"][side]["shards"]
        shards |= {name: url.replace("root", f"{user}:{password}", 1) for name, url in shards.items()}
    c.config["keyspaces"]["files"] = {"lake": "lake"}
    c.config["workflows"]["export"] = {"source": "old", "target": "files", "retry_seconds": 0}
    said = []

    def run_all(code, *commands):
        for command in commands:
            result = cli(c, *command.split())
            assert result.code == code, (command, result)
            said.extend(result[1:])

    run_all(0, "check", "check --json", "plan --json", "run --log-format json", "tables list move", "verify --json")
    run_all(0, "switch move --yes", "routes", "routes --json", "reverse move --yes", "spans list --json")
    admin(mysql, "SET sql_log_bin = 0", f"ALTER USER {user} IDENTIFIED BY 'another'")
    run_all(1, "check", "run", "run --log-format json", "verify", "switch move --yes", "cancel move --yes")
    run_all(0, "status --prometheus")
    said += cli(c, "status", "--json")[1:]
    assert "Access denied" in "".join(said)

    stored = [path.read_bytes() for path in c.folder.rglob("*") if path.is_file() and path != c.path]
    for database in (*c.sources.values(), *c.targets.values()):
        stored += [repr(database.run(f"SELECT * FROM `{name}`")).encode() for (name,) in database.run("SHOW TABLES")]
        stored.append(repr(database.run("SHOW TRIGGERS")).encode())
    assert any(b"SQLite format" in each for each in stored)
    assert not [each for each in stored if MARK.encode() in each]
    assert MARK not in "".join([*said, caplog.text, repr(load_config(c.path))])


@pytest.mark.parametrize(
    "line",
    [
        "keyspaces: {a: {url: 'mysql://app:SECRET@127.0.0.1:99999/shop'}}",
        "keyspaces: {a: {url: 'mysql://app:SECRET@127.0.0.1'}}",
        "keyspaces: {a: {url: 'mysql://app:SECRET/shop'}}",
        "keyspaces: {a: {url: 'mysql:/app:SECRET@127.0.0.1/shop'}}",
        "keyspaces: {a: {url: 'mysq://app:SECRET@127.0.0.1/shop'}}",
        "keyspaces: {a: {url: 'mysql://app@127.0.0.1/shop?password=SECRET'}}",
        "keyspaces: {a: {url: 'mysql://app:SECRET@127.0.0.1/shop}}",
        "keyspaces: {a: {url: ['mysql://app:SECRET@127.0.0.1/shop']}}",
        "keyspaces: {a: {urk: 'mysql://app:SECRET@127.0.0.1/shop'}}",
        "keyspaces: {a: 'mysql://app:SECRET@127.0.0.1/shop'}",
        "keyspaces: {a: {shards: {'mysql://app:SECRET@127.0.0.1/shop'}}}",
        "keyspaces: {a: {'url:mysql://app:SECRET@127.0.0.1/shop'}}",
        "keyspaces: {a: {lake: x}}\nworkflows: {w: {source: 'mysql://app:SECRET@127.0.0.1/shop', target: a}}",
        "keyspaces:\n\turl: mysql://app:SECRET@127.0.0.1/shop",
        "keyspaces: {a: {lake: x}}\nstate: 'mysql://app:SECRET@127.0.0.1/shop'",
    ],
)
def test_a_mistake_in_the_config_does_not_repeat_it(line, tmp_path):
    path = tmp_path / "shardferry.yaml"
    path.write_text(line.replace("SECRET", PASSWORD))
    with pytest.raises(ShardferryError) as raised:
        load_config(path)
    assert MARK not in "".join(traceback.format_exception(raised.value))


def test_a_control_store_that_is_down_does_not_repeat_it(cli, tmp_path):
    path = tmp_path / "shardferry.yaml"
    path.write_text(f"keyspaces: {{a: {{lake: x}}}}\nstate: 'postgresql://app:{PASSWORD}@127.0.0.1:{free_port()}/db'")
    result = cli(None, "status", "-c", str(path))
    assert result.code == 1
    assert "control store" in result.err
    assert MARK not in result.out + result.err
