"""What the commands tell people and applications in the ordinary course of a move."""

import logging
import re
from dataclasses import replace

import pymysql
import pytest

from shardferry.connectors.fence import refusal_text
from shardferry.engine.run import Stopped
from shardferry.model.flow import Stream, on_streams
from shardferry.planning.reverse import reversed_workflow
from support.background import in_thread
from support.cluster import wait_for
from support.cutovers import ROWS, command, rows, with_items

SOAK = pytest.mark.soak
# A dash that stands for a shard, also as half of a stream's key. One that begins a line is a list's bullet.
BARE_DASH = re.compile(r"(?<=[ (_])-(?![\w>-])|(?<![\w-])-_to_")


@pytest.mark.slow
def test_a_follower_warns_of_nothing_when_a_cutover_takes_its_streams(cluster, caplog):
    c = with_items(cluster())
    with c.engine() as engine, in_thread(lambda: engine.outcomes(until=Stopped()), engine.stop):
        for number, name in enumerate(["switch", "reverse", "switch", "complete"], start=1):
            writes, follows = (c.source, c.target) if name == "switch" else (c.target, c.source)
            writes.run(f"UPDATE items SET n = {number} WHERE id = 1")
            wait_for(lambda: follows.value("SELECT n FROM items WHERE id = 1") == number)  # noqa: B023
            command(c, name)
    assert [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING] == []
    assert rows(c.targets) == [(1, 4), *ROWS[1:]]


def test_a_follower_warns_of_a_connection_that_somebody_else_ends(cluster, caplog):
    c = with_items(cluster())
    with c.engine() as engine, in_thread(lambda: engine.outcomes(until=Stopped()), engine.stop):
        c.source.run("DELETE FROM items WHERE id = 1")
        wait_for(lambda: c.target.count("items") == len(ROWS) - 1)
        writer = "SELECT MAX(IS_USED_LOCK(CONCAT('shardferry:writer:', token))) FROM _shardferry_progress"
        c.target.run(f"KILL {c.target.value(writer)}")
        c.source.run("DELETE FROM items WHERE id = 2")
        wait_for(lambda: c.target.count("items") == len(ROWS) - 2)
    assert "Trying again" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("targets", [pytest.param(1, marks=SOAK), 2])
def test_run_counts_each_delete_once(cluster, cli, targets):
    c = cluster(1, targets)
    c.source.run("CREATE TABLE keyless (id INT)", "INSERT INTO keyless VALUES (1)")
    with_items(c)
    for statements, done in (
        (["DELETE FROM items WHERE id <= 3"], "; 3 deletes applied in"),
        (["DELETE FROM items WHERE id = 4", "UPDATE items SET n = 1 WHERE id = 5"], "written and 1 delete applied in"),
        (["DELETE FROM keyless"], "; 1 delete applied in"),
        (["TRUNCATE items"], "; 36 deletes applied in"),
        ([], "; 0 rows (0 B) written in"),
    ):
        c.source.run("DO 0", *statements)
        assert done in cli(c, "run").out
        c.assert_equal()


@pytest.mark.slow
@pytest.mark.parametrize("shards", [(1, 1), *(pytest.param(each, marks=SOAK) for each in [(1, 2), (2, 1)])], ids=str)
def test_the_only_shard_is_never_shown_as_a_dash(cluster, cli, shards):
    c = with_items(cluster(*shards))
    c.target.run("UPDATE items SET n = 9")
    said = [cli(c, *words.split()) for words in ("verify", "verify --repair", "status", "routes")]
    said += [cli(c, name, "move", "--yes") for name in ("switch", "reverse")]
    c.config["keyspaces"]["new"]["shards"] = {name: db.url.replace("root", "nobody") for name, db in c.targets.items()}
    said += [cli(c, name) for name in ("run", "status")]
    assert [result.code for result in said] == [1, 0, 0, 0, 0, 0, 1, 1]
    lines = [line for result in said for line in (result.out + result.err).splitlines()]
    # A file is named by its stream's key.
    assert [line for line in lines if BARE_DASH.search(line) and not line.endswith(".jsonl")] == []
    [stream, *_] = cli(c, "status", "move", "--json").json["tables"]["items"]["streams"]
    assert "-" in (stream["source"], stream["target"])


@pytest.mark.parametrize(
    ("streams", "text"),
    [
        ([], ""),
        ([("-", "-")], ""),
        ([("-", "-80"), ("-", "80-")], " on target shard -80, 80-"),
        ([("80-", "-")], " on source shard 80-"),
        ([("-80", "-40"), ("-80", "40-80")], " on -80_to_-40, -80_to_40-80"),
        ([(name, "-") for name in "abcde"], " on 5 streams"),
    ],
)
def test_streams_in_a_sentence(streams, text):
    assert on_streams([Stream(*names) for names in streams]) == text


def test_the_error_that_applications_get(cluster):
    c = with_items(cluster())
    command(c, "switch")
    with pytest.raises(pymysql.OperationalError) as refused:
        c.source.run("DELETE FROM items")
    assert refused.value.args == (1644, "shardferry move: this table takes no writes here; write to keyspace new")


@pytest.mark.parametrize(
    ("name", "rest"), [("reshard", "; write to keyspace new"), ("w" * 56, "; write to keyspace new"), ("w" * 57, "")]
)
def test_the_error_keeps_the_workflow_and_cuts_no_keyspace(cluster, name, rest):
    with cluster().move() as move:
        refusal = refusal_text(reversed_workflow(replace(move.workflow, name=name)), move.workflow.source.shards[0])
    assert refusal == f"shardferry move {name}: this table takes no writes here{rest}"
    assert len(refusal) <= 128


@pytest.mark.slow
@pytest.mark.parametrize("sources", [1, pytest.param(2, marks=SOAK)])
def test_status_says_where_a_reference_table_is_carried_back_from(cluster, cli, sources):
    c = cluster(sources, 4)
    for keyspace in c.config["keyspaces"].values():
        if "sharding" in keyspace:
            keyspace["sharding"]["lookup"] = "reference"
    c.each_source("CREATE TABLE lookup (id INT PRIMARY KEY)")
    command(with_items(c), "switch")
    for number, database in enumerate(c.targets.values()):
        database.run(f"INSERT INTO lookup VALUES ({number})")
    c.sync()
    arrived = ", ".join([*c.targets][number] for (number,) in rows(c.sources, "lookup"))
    tables = cli(c, "status", "move", "--json").json["tables"]
    for each in (tables["lookup"], *tables["lookup"]["streams"]):
        assert f"only those on target shard {arrived} are carried back" in each["reason"]
    assert tables["items"]["reason"] == "the target takes the writes, and they are carried back to the source"


@pytest.mark.slow
def test_a_follower_says_which_side_takes_the_writes(cluster):
    c = with_items(cluster())
    process = c.start("run", "--follow")
    assert any("following until Ctrl-C. old (the source) takes the writes" in line for line in process.stderr)
    command(c, "switch")
    assert any("new (the target) takes the writes" in line for line in process.stderr)
    command(c, "complete")
    assert any("the move has ended" in line or "the move is complete" in line for line in process.stderr)
    process.terminate()
    assert process.wait() == 0
