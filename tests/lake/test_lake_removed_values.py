"""A column that is excluded or replaced leaves the table at once, and every file once the retention is over."""

import hashlib
import json
import logging
import shutil
import time
from contextlib import suppress

import pytest

from shardferry.connectors.delta import checkpoints, removals
from shardferry.connectors.delta.files import Folder
from shardferry.engine.compaction import compact
from shardferry.model.flow import Stream
from shardferry.planning.table_selection import resnapshot_tables
from support.background import repeating
from support.cluster import wait_for
from support.engine import catch_up, snapshot
from support.forked import Worker
from support.leaks import files_holding, holds
from support.readers import READERS
from support.shaped_lake import lake_rows, source_rows

# It sorts first, so that it is also in the statistics.
ADDRESS = "a.planted@example.org"
VECTORS = {"lake_deletion_vectors": True}
EXCLUDE = {"exclude_columns": {"users": ["email"]}}
MASK = {"computed_columns": {"users": {"email": "SHA2(email, 256)"}}}


def planted(c, rows=40):
    c.each_source("CREATE TABLE users (id INT PRIMARY KEY, email VARCHAR(64), visits INT)")
    c.insert("users", [(id, ADDRESS if id % 4 == 0 else f"user{id}@example.org", 0) for id in range(rows)])
    c.sync()
    return c


def compacted(c):
    with c.move() as move:
        compact(move)


def leaks(c, text=ADDRESS):
    return files_holding(c.folder / "lake", text)


def remaining(c, cli):
    return cli(c, "status", "move", "--json").json["remaining_values"]


def assert_rows(c, **options):
    assert lake_rows(c, "users", "_source_shard", "id", "visits", **options) == source_rows(c, "users", "id, visits")


def stop_in_a_new_copy(c):
    """Leaves staged files."""
    c.workflow["spans"] = [{"chunk_bytes": 300}]
    with c.move() as move:
        resnapshot_tables(move, ["users"])
    with c.engine(lambda status: status.state == "copying" and status.rows and engine.stop.set()) as engine:
        snapshot(engine)
    assert c.views()["users"].state == "copying"


@pytest.mark.parametrize(
    ("removal", "lake"),
    [
        pytest.param(EXCLUDE, {}, id="excluded"),
        pytest.param(MASK, VECTORS, id="replaced-vectors"),
        pytest.param(EXCLUDE, VECTORS, id="excluded-vectors", marks=pytest.mark.soak),
        pytest.param(MASK, {}, id="replaced", marks=pytest.mark.soak),
    ],
    indirect=["lake"],
)
def test_a_planted_address_is_in_no_file_after_compact(lake, cli, caplog, monkeypatch, removal):
    caplog.set_level(logging.DEBUG, "shardferry")
    monkeypatch.setattr(checkpoints, "_LEAST_INTERVAL", 3)
    c = planted(lake(2, lake_keep_deleted=True))
    for id in (0, 1, 8):
        c.each_source(f"DELETE FROM users WHERE id = {id}", "UPDATE users SET visits = visits + 1 WHERE id = 4")
        c.sync()
    stop_in_a_new_copy(c)
    table = c.folder / "lake" / "users"
    data = next(path for path in leaks(c) if path.parent.name.startswith("_source_shard"))
    # What killed writers leave behind.
    shutil.copy(data, data.with_name(f"{0:016x}-{0:016x}.parquet"))
    data.with_name(f"{0:016x}-{1:016x}.parquet").write_bytes(data.read_bytes()[:-4])
    (table / "_shardferry_drafts" / "draft").write_text(ADDRESS)
    assert any("checkpoint" in path.name for path in leaks(c)) and not remaining(c, cli)

    c.workflow.update(removal)
    assert "The next run takes them out" in remaining(c, cli)["users"]["message"]
    c.sync()
    assert ADDRESS not in repr(c.read("users").to_pydict())
    for command in ("compact", "status"):
        assert "Earlier values of email remain in the files of the lake table users" in cli(c, command).out
    assert remaining(c, cli)["users"]["erasable_at"] == pytest.approx(time.time() + 168 * 3600, abs=60)
    assert leaks(c)

    copies, c.workflow["lake_retention_hours"] = c.copies("users"), 0
    assert "remain" not in cli(c, "compact").out
    assert not leaks(c) and not remaining(c, cli)
    c.each_source("UPDATE users SET visits = 9 WHERE id > 30")
    c.sync()
    for reader in READERS:
        assert_rows(c, deleted=False, reader=reader)
    assert lake_rows(c, "users", "id", deleted=True).keys() == {(0,), (1,), (8,)}
    assert c.copies("users") == copies
    assert not leaks(c) and ADDRESS not in caplog.text
    assert not files_holding(c.folder / ".shardferry", ADDRESS)


@pytest.mark.slow
def test_a_column_is_blanked_whenever_it_is_computed_in_another_way(lake, cli):
    c = planted(lake(lake_keep_deleted=True, lake_retention_hours=0))
    salted = {"email": "SHA2(CONCAT('salt', email), 256)", "twice": "id * 2"}
    for gone, (columns, selected) in enumerate(
        [(MASK["computed_columns"]["users"], "SHA2(email, 256)"), (salted, salted["email"]), (None, "email")]
    ):
        c.source.run(f"DELETE FROM users WHERE id = {gone}")
        c.sync()
        c.workflow["computed_columns"] = {"users": columns}
        assert "email" in remaining(c, cli)["users"]["columns"]
        c.sync()
        c.source.run(f"UPDATE users SET email = 'new{gone}@example.org' WHERE id = 39")
        c.sync()
        live = lake_rows(c, "users", "_source_shard", "id", "email", deleted=False)
        assert live == source_rows(c, "users", f"id, {selected}")
        assert lake_rows(c, "users", "email", deleted=True) == {(None,): gone + 1}
        assert cli(c, "verify").code == 0
        compacted(c)
        assert bool(leaks(c, hashlib.sha256(ADDRESS.encode()).hexdigest())) == (gone == 0)


def test_a_writer_with_the_old_config_cannot_put_raw_values_into_a_masked_column(lake):
    c = planted(lake(2))
    with c.engine() as stale:
        c.workflow.update(MASK)
        with c.engine() as engine:
            snapshot(engine, streams=[Stream("-80", "-")])
        c.sources["80-"].run("UPDATE users SET visits = 1")
        outcomes = catch_up(stale, streams=[Stream("80-", "-")])
    assert [each.state for each in outcomes] == ["blocked"]
    assert "@" not in repr(c.read("users")["email"].to_pylist())


@pytest.mark.parametrize("removal", [pytest.param(EXCLUDE, marks=pytest.mark.soak), MASK], ids=["excluded", "replaced"])
def test_an_edit_that_is_undone_before_every_shard_has_run_leaves_no_column_empty(lake, removal):
    c = planted(lake(2))
    c.workflow.update(removal)
    with c.engine() as engine:
        snapshot(engine, streams=[Stream("-80", "-")])
    del c.workflow[next(iter(removal))]
    c.sync()
    c.assert_equal()
    copies = c.copies("users")
    c.sync()
    assert c.copies("users") == copies


def test_files_that_a_paused_copy_needs_stay_until_it_ends(lake, cli):
    c = planted(lake(lake_retention_hours=0))
    stop_in_a_new_copy(c)
    c.workflow.update(EXCLUDE)
    stop_in_a_new_copy(c)
    assert "once the new copy of users has finished" in cli(c, "compact").out
    c.sync()
    compacted(c)
    assert not leaks(c) and not remaining(c, cli)


def test_a_column_that_an_earlier_release_excluded_is_erased_once_and_costs_no_copy(lake, cli, monkeypatch):
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(removals, "_KEY", "unknown to later releases")
        earlier_release.setattr("shardferry.connectors.delta.target.save_columns", lambda *_: None)
        c = planted(lake())
        c.workflow.update(EXCLUDE)
        c.sync()
    c.source.run("INSERT INTO users VALUES (100, '', 0)")
    c.sync()
    copies = c.copies("users")
    # The stream's record now predates its files, and the commit that says why is about to go.
    c.delta("users").optimize.compact()
    assert "email may remain" in remaining(c, cli)["users"]["message"]
    assert "email may remain" in cli(c, "compact").out
    c.workflow["lake_retention_hours"] = 0
    compacted(c)
    assert not leaks(c) and not remaining(c, cli)
    version = c.delta("users").version()
    compacted(c)
    c.sync()
    assert (c.delta("users").version(), c.copies("users")) == (version, copies)
    assert_rows(c)


def test_statistics_that_another_writer_left_in_its_tombstones_are_erased(lake):
    c = planted(lake(lake_retention_hours=0))
    c.source.run("UPDATE users SET visits = 1")
    c.sync()
    last = max((c.folder / "lake" / "users" / "_delta_log").glob("*.json"))
    stats = json.dumps(json.dumps({"numRecords": 40, "minValues": {"email": ADDRESS}}))
    last.write_text(last.read_text().replace('{"remove":{', f'{{"remove":{{"stats":{stats},'))
    c.workflow.update(EXCLUDE)
    c.sync()
    c.source.run("UPDATE users SET visits = 2")
    c.sync()
    c.delta("users").create_checkpoint()
    assert any("checkpoint" in path.name for path in leaks(c))
    compacted(c)
    assert not leaks(c)
    for reader in READERS:
        assert_rows(c, reader=reader)


def test_a_table_that_never_had_the_column_has_nothing_to_erase(lake, cli):
    c = planted(lake(exclude_columns={"*": ["email", "phone"]}))
    c.source.run("CREATE TABLE t (id INT PRIMARY KEY, other INT)")
    c.sync()
    c.source.run("ALTER TABLE t DROP other")
    c.sync()
    c.source.run("ALTER TABLE t ADD phone TEXT")
    c.sync()
    compacted(c)
    assert not leaks(c) and not remaining(c, cli)


@pytest.mark.soak
def test_compact_can_be_cut_short_at_any_deletion(lake, cli, monkeypatch):
    c = planted(lake(lake_retention_hours=0))
    c.workflow.update(EXCLUDE)
    c.sync()
    copies, delete = c.copies("users"), Folder.delete

    def delete_and_die(folder, path):
        delete(folder, path)
        raise KeyboardInterrupt

    monkeypatch.setattr(Folder, "delete", delete_and_die)
    while remaining(c, cli):
        with suppress(KeyboardInterrupt):
            compacted(c)
        for reader in READERS:
            assert_rows(c, reader=reader)
    c.sync()
    assert not leaks(c) and c.copies("users") == copies


@pytest.mark.soak
@pytest.mark.parametrize("place", ["folder", "s3"], indirect=True)
def test_erasing_beside_a_follower_costs_no_copy(lake, place):
    c = planted(lake(2, lake=place, lake_retention_hours=0, lake_deletion_vectors=True))
    c.workflow.update(EXCLUDE)
    c.sync()
    copies, version, cursor = c.copies("users"), c.delta("users").version(), c.source.connect().cursor()
    with Worker(c.path, follow=True, is_silent=True):
        with repeating(lambda: cursor.execute("UPDATE users SET visits = visits + 1 LIMIT 2"), 0.02):
            wait_for(lambda: c.delta("users").version() > version)
            compacted(c)
        expected = source_rows(c, "users", "id, visits")
        wait_for(lambda: lake_rows(c, "users", "_source_shard", "id", "visits") == expected)
    table = Folder(c.lake, "users")
    assert not [path for path in table.listing() if holds(table.read_bytes(path), ADDRESS)]
    assert c.copies("users") == copies
