"""What `plan` and `tables list` show of renamed and merged tables, and of computed columns."""

import json

import pytest


@pytest.mark.slow
def test_64_members_are_one_line_and_a_replaced_column_is_not_an_excluded_one(lake, cli):
    members = [f"orders_{number:02}" for number in range(64)]
    c = lake(
        1,
        rename={"orders_*": "orders", "users": "people"},
        exclude_columns={"users": ["phone"]},
        computed_columns={"users": {"email": "SHA2(CONCAT('pepper', email), 256)"}, "orders_*": {"next": "id + 1"}},
    )
    c.source.run(
        *(f"CREATE TABLE {name} (id INT PRIMARY KEY)" for name in members),
        "CREATE TABLE users (id INT PRIMARY KEY, email VARCHAR(99), phone VARCHAR(20))",
        "ALTER TABLE orders_07 ADD odd INT",
    )
    plan, listed = cli(c, "plan").out, cli(c, "tables", "list", "move").out
    lines = [" ".join(line.split()) for line in (plan + listed).splitlines()]
    assert len(lines) < 25 and "pepper" not in plan + listed
    for start in (
        "orders (from orders_00 and 63 more), people (from users)",
        "orders_00 and 63 more computed column next bigint, from id",
        "orders_07 blocked orders_07 and orders_00 are merged into orders, and disagree",
        "users excluded columns phone",
        "users replaced column email varchar(128), from email",
        "orders_00 and 62 more orders ",
        "users people ",
    ):
        assert any(line.startswith(start) for line in lines), (start, lines)
    assert len(cli(c, "tables", "list", "move", "orders_*").out.splitlines()) == 65

    reports = [json.loads(cli(c, *command, "move", "--json").out) for command in (["plan"], ["tables", "list"])]
    for report in reports:
        users = report["tables"]["users"]
        assert (report["merged_tables"], users["target_table"]) == ({"orders": members}, "people")
        assert users["computed_columns"] == [
            {"name": "email", "type": "varchar(128)", "inputs": ["email"], "replaces": True}
        ]
    assert reports[0]["tables"]["users"]["excluded_columns"] == ["phone"]
