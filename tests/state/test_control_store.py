import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from shardferry.database import open_engine, writing
from shardferry.errors import ServerError
from shardferry.model.schema import Column
from shardferry.state import Choice, ControlStore, FilterOverride, StreamStatus, TableFacts
from shardferry.state.migrations import LATEST, VERSION_TABLE, migrate
from shardferry.state.tables import metadata


@pytest.mark.parametrize("step_by_step", [True, False])
def test_a_new_store_and_a_migrated_one_have_the_tables_that_the_code_uses(store_url, step_by_step):
    if step_by_step:
        with writing(engine := open_engine(store_url)) as connection:
            migrate(connection)
        engine.dispose()
    with ControlStore(store_url) as store, writing(store.engine) as connection:
        migrate(connection)  # Alembic must find nothing left to do.
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, metadata) == []
        assert context.get_current_revision() == str(LATEST)


def test_what_is_stored_comes_back_after_reopening(store_url):
    name = "it's a `tablé`"
    facts = TableFacts(name, (Column("id", "int"),), 1, 2, missing_on=("-80",), differences=(("a", "b", "c", "d"),))
    status = StreamStatus(name, "-80", "-40", "copying", rows=2**40, caught_up_at=1.5)
    override = {(name, "row_filters"): FilterOverride(("a > :b",), ())}
    with ControlStore(store_url) as store:
        store.save_facts("w", [facts], [])
        store.choose("w", [name], wanted=True)
        store.ask_for_copies("w", [name])
        generation = store.choices("w")[name].generation
        store.save_filter_overrides("w", override)
        store.save_statuses("w", [status])
        store.set_started("w", True)
    with ControlStore(store_url) as store:
        assert store.facts("w") == {name: facts}
        assert store.choices("w") == {name: Choice(wanted=True, generation=generation)}
        assert store.filter_overrides("w") == override
        assert store.statuses("w") == [status]
        assert (store.workflow("w").started, store.workflow("other").started) == (True, None)
        assert store.facts("other") == {}


def test_a_change_to_a_restored_store_gets_a_revision_that_no_worker_has_seen(tmp_path):
    path = tmp_path / "store.db"
    with (
        ControlStore(f"sqlite:///{path}") as store,
        closing(sqlite3.connect(path)) as live,
        closing(sqlite3.connect(":memory:")) as backup,
    ):
        live.backup(backup)
        store.ask_for_copies("w", ["a"])
        seen = store.workflow("w").revision
        backup.backup(live)
        store.ask_for_copies("w", ["b"])
        assert list(store.choices("w")) == ["b"] and store.workflow("w").revision != seen


def test_many_can_open_a_new_store_at_once(store_url):
    def open_and_ask(number):
        with ControlStore(store_url) as store:
            store.ask_for_copies("w", [f"t{number}"])

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(open_and_ask, range(6)))
    with ControlStore(store_url) as store:
        assert [choice.generation > 0 for choice in store.choices("w").values()] == [True] * 6


def test_a_store_from_a_newer_version_is_refused(store_url):
    with ControlStore(store_url) as store, store.engine.begin() as connection:
        connection.execute(text(f"UPDATE {VERSION_TABLE} SET version_num = '999'"))
    with pytest.raises(ServerError, match=r"format 999.*Upgrade shardferry"):
        ControlStore(store_url)
