"""Each job from its copy to `complete`, with clients writing moving and resident rows throughout."""

import pytest

from support.cutovers import command, verified
from support.rebalances import JOBS, TABLES, Clients

IN_MAKE_TEST = ("tenants", "one more")
EACH_JOB = [job if job in IN_MAKE_TEST else pytest.param(job, marks=pytest.mark.soak) for job in JOBS]


@pytest.mark.slow
@pytest.mark.parametrize("job", EACH_JOB)
def test_switch_reverse_switch_and_complete(shop, job):
    made = shop(job)
    definitions = {(name, table): db.definition(table) for name, db in made.in_use.items() for table in TABLES}
    mover = next(user for user in made.rows if made.moves(user))
    old, new = made.home(mover), made.home(mover, is_switched=True)
    with Clients(made) as clients:
        clients.await_writes("old")
        verified(made)
        command(made, "switch")
        assert made.takers(mover) == [new]
        clients.await_writes("new")
        command(made, "reverse")
        assert made.takers(mover) == [old]
        clients.await_writes("old")
        command(made, "switch")
        clients.await_writes("new")
        clients.await_writes("resident")
    made.sync()
    made.assert_rows(on_old=True, on_new=True)
    with Clients(made) as clients:
        clients.await_writes("new")
    made.sync()
    kept = {table: made.expected(table, lambda u: made.moves(u) and made.home(u) == old) for table in TABLES}
    command(made, "complete")

    made.assert_rows(on_old=False, on_new=True)
    assert {table: sorted(made.databases[old].run(f"SELECT * FROM _{table}_old")) for table in TABLES} == kept
    for (name, table), definition in definitions.items():
        if name in made.targets or made.tenants:
            assert made.databases[name].definition(table) == definition
    if old in made.targets or made.tenants:
        assert made.takers(mover) == [new]
    command(made, "complete", drop=True, unfence=True)
    made.assert_rows(on_old=False, on_new=True)
    for database in made.databases.values():
        assert {name for (name,) in database.run("SHOW TABLES") if name.startswith("_")} <= {"_shardferry_moving"}
        assert database.run("SHOW TRIGGERS") == []


@pytest.mark.slow
@pytest.mark.parametrize("job", EACH_JOB)
def test_cancel_after_a_reverse_leaves_all_as_it_was(shop, job):
    made = shop(job)
    with Clients(made) as clients:
        verified(made)
        command(made, "switch")
        clients.await_writes("new")
        command(made, "reverse")
        command(made, "cancel")
        clients.await_writes("old")
    made.assert_rows(on_old=True, on_new=False)
    for database in made.in_use.values():
        assert [name for (name,) in database.run("SHOW TABLES") if name.startswith("_")] == []
        assert database.run("SHOW TRIGGERS") == []


@pytest.mark.soak
@pytest.mark.parametrize("job", ["tenants", "one more"])
def test_on_mariadb(shop, mariadb, job):
    made = shop(job, server=mariadb)
    verified(made)
    for name in ("switch", "reverse", "switch"):
        command(made, name)
        with Clients(made) as clients:
            clients.await_writes("new" if name == "switch" else "old")
    command(made, "complete")
    made.assert_rows(on_old=False, on_new=True)
