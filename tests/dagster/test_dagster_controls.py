"""The jobs that steer a workflow."""

import dagster as dg

from shardferry.planning.span_settings import get_spans
from support.dagster_runs import failure, fill


def spans(cluster):
    with cluster.move() as move:
        return {str(entry.span): (entry.config.paused, entry.config.priority) for entry in get_spans(move)}


def test_tables_are_added_copied_again_and_removed(cluster, project):
    c = cluster(tables={"ignore": ["extra"]})
    for table in ("orders", "extra"):
        fill(c, table)
    p = project(c)
    assert "Did you mean extra?" in failure(p.run("tables_add", {"tables": ["extar"]}, succeeds=False)).replace("'", "")
    p.run("tables_add", {"tables": ["extra"]})
    c.sync()
    c.assert_equal()

    c.target.run("DELETE FROM extra WHERE id < 5")
    p.run("tables_resnapshot", {"tables": ["ex*"]})
    c.sync()
    c.assert_equal()

    p.run("tables_remove", {"tables": ["extra"]})
    c.source.run("DELETE FROM extra")
    c.sync()
    assert c.target.count("extra") == 40


def test_filters_are_reset_by_a_job(cluster, project):
    c = cluster()
    fill(c, "orders")
    p = project(c)
    p.run("snapshot", {"row_filters": {"orders": "n < 4"}})
    assert c.target.count("orders") == 3
    p.run("tables_reset_filters", {"tables": ["*"]})
    p.run("stream")
    c.assert_equal()


def test_spans_are_set_updated_and_unset(cluster, project):
    c = cluster()
    fill(c, "orders", 0)
    p = project(c)
    p.run("spans_set", {"table": "orders", "keyrange": "80-", "settings": {"paused": True, "priority": 2}})
    assert spans(c) == {"/move/orders/-80": (False, 0), "/move/orders/80-": (True, 2)}
    p.run("spans_unset", {"table": "orders", "settings": ["paused"]})
    assert spans(c) == {"/move/orders/-80": (False, 0), "/move/orders/80-": (False, 2)}

    split = [{"span": "/move/orders/80-c0", "config": {"priority": 7}}]
    assert "/move/orders/80-" in failure(p.run("spans_update", {"to_upsert": split}, succeeds=False))
    p.run("spans_update", {"to_delete": ["/move/orders/80-"], "to_upsert": split})
    assert spans(c)["/move/orders/80-c0"] == (False, 7)
    assert "Did you mean paused?" in failure(p.run("spans_set", {"settings": {"pausd": True}}, succeeds=False))
    p.run("spans_unset")
    assert list(spans(c).values()) == [(False, 0)]


def test_tables_are_paused_and_resumed_whatever_paused_them(cluster, project):
    c = cluster(spans=[{"table": "by_config", "paused": True}])
    for table in ("a", "b", "by_config"):
        fill(c, table, 0)
    p = project(c)

    def paused_after(job, *tables):
        p.run(job, {"tables": list(tables)})
        return {name for name, view in c.views().items() if view.state == "paused"}

    assert paused_after("pause", "a") == {"a", "by_config"}
    assert paused_after("resume", "by_*") == {"a"}
    assert paused_after("pause", "*") == {"a", "b", "by_config"}
    assert paused_after("resume", "b") == {"a", "by_config"}
    assert paused_after("resume", "*") == set()
    c.workflow["spans"].append({"table": "b", "paused": True})
    p.discover()
    assert c.views()["b"].state == "paused"
    assert "no table matches c" in failure(p.run("pause", {"tables": ["a", "c"]}, succeeds=False))
    assert c.views()["a"].state == "waiting"


def test_no_prefilled_config_acts_on_every_table(cluster, project):
    c = cluster()
    fill(c, "orders", 0)
    p = project(c)
    p.run("spans_set", {"table": "orders", "settings": {"priority": 3}})
    # What the Launchpad scaffolds for the keys that have no default.
    for job, scaffolded in (
        ("pause", {"tables": []}),
        ("spans_set", {"settings": {"paused": True}}),
        ("spans_unset", {}),
    ):
        op = f"move_{job}_op"
        prefilled = dg.validate_run_config(p.repository.get_job(f"move_{job}"), {"ops": {op: {"config": scaffolded}}})
        assert "no table is named" in failure(p.run(job, prefilled["ops"][op]["config"], succeeds=False))
    assert list(spans(c).values()) == [(False, 3)]
    p.run("spans_unset", {"table": None})
    assert list(spans(c).values()) == [(False, 0)]
