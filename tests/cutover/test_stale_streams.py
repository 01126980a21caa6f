"""Whatever writes for a stream is refused by an open fence, which has no triggers to do that."""

from contextlib import closing

import pymysql
import pytest

from shardferry.connectors.mysql.target.verify_reader import MySQLTargetVerifyReader
from shardferry.connectors.target import Destination, Write
from shardferry.errors import TableError, TransientError
from shardferry.model.schema import Alteration, rows_of
from support.cutovers import ROWS, command, fenced_tables, rows, with_items
from support.stale_streams import REFUSAL, STALE_ROW, StaleStream


def test_commits_loads_repairs_and_ddl_are_refused_on_the_side_that_takes_the_writes(cluster):
    made = with_items(cluster())
    command(made, "switch")
    assert fenced_tables(made.targets) == {}
    definition = made.target.definition("items")
    with closing(StaleStream(made)) as stream:
        target, merged = stream.target, Destination(stream.checkpoint.table, frozenset(), ("-", "other"), "")
        with closing(MySQLTargetVerifyReader(stream.workflow, stream.shard)) as reader:
            for attempt in (
                lambda: stream.commit(stream.write),
                lambda: stream.commit(Write(stream.destination, remove_all=True)),
                lambda: target.prepare(stream.destination, Alteration()),
                lambda: target.raise_counter("items", 1000),
                lambda: reader.repairing("-", stream.checkpoint).__enter__(),
                lambda: reader.remove_unowned(merged, None),
            ):
                with pytest.raises(TableError, match=REFUSAL) as refused:
                    attempt()
                assert refused.value.table == "items"
        target.add_loader()
        new_rows = Write(stream.destination, add=[rows_of(["id", "n"], [(b"1000", b"0")])])
        assert not target.commit_in_order([new_rows], {stream.checkpoint.table.name: stream.checkpoint}, lambda: True)
    assert rows(made.targets) == ROWS and made.target.definition("items") == definition

    command(made, "reverse")
    assert fenced_tables(made.sources) == {}
    with closing(StaleStream(made, is_reverse=True)) as stream, pytest.raises(TableError, match=REFUSAL):
        stream.commit(stream.write)
    assert rows(made.sources) == ROWS

    # The same load goes in where the fence is closed.
    with closing(StaleStream(made)) as stream:
        stream.target.add_loader()
        assert stream.target.commit_in_order(
            [new_rows], {stream.checkpoint.table.name: stream.checkpoint}, lambda: True
        )


def test_a_commit_holds_the_fences_row_from_before_its_first_write(cluster):
    made = with_items(cluster())
    command(made, "switch")

    def rows_to_add():
        with pytest.raises(pymysql.OperationalError, match="NOWAIT"):
            made.source.run("SELECT * FROM _shardferry_fence WHERE stream = 'move.reverse' FOR UPDATE NOWAIT")
        yield STALE_ROW

    with closing(StaleStream(made, is_reverse=True)) as stream:
        stream.commit(Write(stream.destination, add=rows_to_add()))
    assert rows(made.sources)[0] == (1, 99)


def test_a_commit_that_began_before_there_was_a_fence_does_not_outlive_the_switch(cluster):
    made = with_items(cluster(lease_seconds=600))

    def rows_to_add():
        assert ("_shardferry_fence",) not in made.target.run("SHOW TABLES")
        command(made, "switch")
        made.target.run("UPDATE items SET n = 1 WHERE id = 1")
        yield STALE_ROW

    with closing(StaleStream(made)) as stream, pytest.raises(TransientError):
        stream.commit(Write(stream.destination, add=rows_to_add()))
    assert fenced_tables(made.targets) == {} and rows(made.targets) == [(1, 1), *ROWS[1:]]
