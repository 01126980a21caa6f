"""While the target takes the writes, a restore of a source table ends the way back. Maintenance on it does not."""

import pytest

from support.cutovers import ROWS, command, rows, with_items, writable
from support.restores import Dump, next_second


@pytest.mark.parametrize(
    "statements",
    [
        ["OPTIMIZE TABLE items"],
        ["ALTER TABLE items FORCE, ALGORITHM = COPY"],
        ["ALTER TABLE items ADD INDEX by_n (n)", "ALTER TABLE items DROP INDEX by_n"],
    ],
    ids=["optimize", "copy", "undone"],
)
def test_a_rebuilt_table_still_takes_the_writes_back(cluster, server, cli, statements):
    made = with_items(cluster(server=server))
    command(made, "switch")
    next_second()
    made.source.run(*statements)
    made.target.run("INSERT INTO items VALUES (1000, 1)")
    result = cli(made, "reverse", "move", "--yes")
    assert result.code == 0 and rows(made.sources) == [*ROWS, (1000, 1)], result


@pytest.mark.parametrize("afterwards", [None, "OPTIMIZE TABLE items", "ALTER TABLE items ADD INDEX by_n (n)"])
def test_a_table_restored_with_its_fence_does_not(cluster, server, cli, afterwards):
    made = with_items(cluster(server=server))
    command(made, "switch")
    dump = Dump(made.source)
    made.target.run("INSERT INTO items VALUES (1000, 1)")
    made.sync()
    next_second()
    dump.load("items", logged=False)
    if afterwards:
        made.source.run(afterwards)
    refusal = cli(made, "reverse", "move", "--yes")
    assert refusal.code == 1 and "source's table was restored" in refusal.err, refusal
    assert writable(made) == ([], ["-"]) and rows(made.targets) == [*ROWS, (1000, 1)]
