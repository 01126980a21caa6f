"""What `check` and `status` say of a shaped lake before a run meets it, and a new copy over a damaged vector."""

import shutil
from pathlib import Path

from support.writers import fill_orders


def said(cli, c, *command):
    done = cli(c, *command)
    return done.code, " ".join((done.out + done.err).split())


def test_check_foresees_what_run_would_refuse(lake, cli):
    c = lake(lake_keep_deleted=True)
    fill_orders(c, 10)
    c.source.run("CREATE TABLE notes (id INT PRIMARY KEY, _deleted_at DATE)")
    code, text = said(cli, c, "check")
    assert code == 1 and "it has a column named _deleted_at" in text
    c.source.run("DROP TABLE notes")
    c.sync()
    c.source.run("DELETE FROM orders WHERE id < 3")
    c.sync()
    assert said(cli, c, "check")[0] == 0
    c.workflow["lake_keep_deleted"] = False
    code, text = said(cli, c, "check")
    assert code == 1 and "keeps 2 deleted rows" in text
    c.workflow.update(lake_keep_deleted=True, rename={"ord*": "orders"})
    code, text = said(cli, c, "check")
    assert code == 1 and "would now come as a merge of tables" in text


def test_raw_values_in_a_table_from_before_a_rename_are_named_until_it_is_deleted(lake, cli):
    c = lake()
    fill_orders(c, 10)
    c.sync()
    c.workflow.update(rename={"orders": "sales"}, computed_columns={"orders": {"status": "MD5(status)"}})
    c.sync()
    assert "orders is from before `rename`" in said(cli, c, "check")[1]
    assert "Earlier values of status remain in the lake table orders" in said(cli, c, "status")[1]
    shutil.rmtree(f"{c.lake}/orders")
    assert said(cli, c, "compact")[0] == 0
    assert "remain" not in said(cli, c, "status")[1] and "rename" not in said(cli, c, "check")[1]


def test_a_new_copy_gets_past_a_damaged_vector_and_keeps_the_deleted_rows(lake, cli):
    c = lake(lake_keep_deleted=True, lake_deletion_vectors=True)
    fill_orders(c, 5000)
    c.sync()
    c.source.run("DELETE FROM orders WHERE id = 7")
    c.sync()
    [vector] = Path(c.lake).rglob("deletion_vector_*.bin")
    vector.write_bytes(bytes(vector.stat().st_size))
    assert cli(c, "tables", "resnapshot", "move", "orders").code == 0
    c.sync()
    rows = c.read("orders").to_pylist()
    assert {row["id"] for row in rows if row["_deleted_at"]} == {7}
    assert sorted(row["id"] for row in rows if not row["_deleted_at"]) == [i for i in range(1, 5001) if i != 7]
