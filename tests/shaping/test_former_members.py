"""A merged table's rows whose member no longer feeds it may be the only copy, and no new copy corrects them."""

import pytest

both_targets = pytest.mark.parametrize("kind", ["cluster", "lake"])


def members(make, **workflow):
    c = make(rename={"orders_*": "orders"}, **workflow)
    for n in (1, 2, 3):
        c.source.run(f"CREATE TABLE orders_{n} (id INT PRIMARY KEY, email VARCHAR(64))")
        c.source.insert(f"orders_{n}", [(n, f"u{n}@example.org")])
    c.sync()
    return c


def alter_the_others(c, clause):
    c.source.run(*(f"ALTER TABLE orders_{n} {clause}" for n in (2, 3)))


def values(c, column):
    if c.target:
        return dict(c.target.run(f"SELECT id, {column} FROM orders"))
    return {row["id"]: row[column] for row in c.read("orders").to_pylist()}


@both_targets
def test_check_names_them_and_a_mask_reaches_them(request, cli, kind):
    c = members(request.getfixturevalue(kind))
    c.source.run("DROP TABLE orders_1")
    c.workflow["computed_columns"] = {"orders_*": {"email": "REVERSE(email)"}}
    c.sync()
    assert values(c, "email") == {1: None, 2: "gro.elpmaxe@2u", 3: "gro.elpmaxe@3u"}
    said = " ".join(cli(c, "check").out.split())
    assert "keeps the rows of orders_1" in said
    condition = said.partition("delete those where ")[2].partition(")")[0] + ")"
    c.target.run(f"DELETE FROM orders WHERE {condition}") if c.target else c.delta("orders").delete(condition)
    assert values(c, "email").keys() == {2, 3} and "orders_1" not in cli(c, "check").out


@both_targets
def test_they_keep_a_renamed_column_when_a_new_member_joins(request, kind):
    c = members(request.getfixturevalue(kind))
    c.source.run("DROP TABLE orders_1")
    alter_the_others(c, "RENAME COLUMN email TO mail")
    c.source.run("CREATE TABLE orders_0 LIKE orders_2")
    c.sync()
    assert values(c, "mail")[1] == "u1@example.org"


@pytest.mark.slow
@both_targets
def test_one_that_was_out_while_a_column_went_and_came_back_is_copied_again(request, kind):
    c = members(request.getfixturevalue(kind))
    c.workflow["tables"] = {"ignore": "orders_1"}
    for clause in ("DROP email", "ADD email VARCHAR(64)"):
        alter_the_others(c, clause)
        c.sync()
    del c.workflow["tables"]
    c.sync()
    assert values(c, "email") == {1: "u1@example.org", 2: None, 3: None}


def test_a_narrower_type_blocks_a_mysql_table_until_they_are_deleted(cluster):
    c = members(cluster)
    c.source.run("DROP TABLE orders_1", "UPDATE orders_2 SET email = '2'", "UPDATE orders_3 SET email = '3'")
    alter_the_others(c, "MODIFY email VARCHAR(3)")
    assert "may not hold the values of the rows that orders keeps of orders_1" in c.try_sync()["orders_2"]
    assert values(c, "email")[1] == "u1@example.org"
    c.target.run("DELETE FROM orders WHERE id = 1")
    c.sync()
    assert values(c, "email") == {2: "2", 3: "3"}


@both_targets
def test_a_member_with_an_expression_of_its_own_is_blocked_and_the_others_keep_their_values(request, kind):
    c = members(request.getfixturevalue(kind), computed_columns={"orders_*": {"region": "'eu'"}})
    c.workflow["computed_columns"]["orders_2"] = {"region": "'us'"}
    blocked = c.try_sync()
    assert [*blocked] == ["orders_2"] and "compute region by different expressions" in blocked["orders_2"]
    assert values(c, "region") == dict.fromkeys((1, 2, 3), "eu")


def test_members_that_generate_a_column_differently_are_blocked_in_mysql(cluster):
    c = cluster(rename={"orders_*": "orders"})
    for n in (1, 2):
        c.source.run(f"CREATE TABLE orders_{n} (id INT PRIMARY KEY, net INT, gross INT AS (net * {n + 1}) STORED)")
    assert "column gross is generated differently" in c.try_sync()["orders_2"]


@both_targets
def test_one_altered_member_holds_up_no_copy_of_another(request, kind):
    c = members(request.getfixturevalue(kind))
    c.source.run("ALTER TABLE orders_1 ADD note TEXT", "TRUNCATE orders_2", "CREATE TABLE orders_4 LIKE orders_3")
    c.source.insert("orders_4", [(4, "new")])
    assert [*c.try_sync()] == ["orders_1"]
    assert values(c, "email") == {1: "u1@example.org", 3: "u3@example.org", 4: "new"}
