"""Two workflows never write one lake table."""

from support.writers import fill_orders


def test_run_refuses_the_table_until_one_workflow_renames_it(lake, cli):
    c = lake()
    fill_orders(c, 10)
    c.config["workflows"]["second"] = second = {"source": "old", "target": "new"}
    for command in (["run", "move"], ["run", "second"], ["check"]):
        done = cli(c, *command)
        said = " ".join((done.out + done.err).split())
        assert done.code == 1 and "to the same target" in said and "`rename`" in said
        assert c.count("orders") == 0
    second["rename"] = {"orders": "sales"}
    assert [cli(c, "run", name).code for name in ("move", "second")] == [0, 0]
    assert (c.count("orders"), c.count("sales")) == (10, 10)


def test_the_workflow_that_has_the_table_goes_on(lake, cli):
    c = lake()
    fill_orders(c, 10)
    c.sync()
    c.config["workflows"]["second"] = {"source": "old", "target": "new", "rename": {"ord*": "orders"}}
    c.source.run("DELETE FROM orders WHERE id = 1")
    assert [cli(c, "run", name).code for name in ("second", "move")] == [1, 0]
    c.assert_equal()
