import pytest

from support.scenarios import SCENARIOS, read_scenario


@pytest.mark.parametrize(
    "after_each", [True, pytest.param(False, marks=pytest.mark.soak)], ids=["each statement", "at the end"]
)
@pytest.mark.parametrize("path", SCENARIOS, ids=lambda path: path.stem)
def test_target_ends_equal_to_source(cluster, path, after_each):
    setup, changes = read_scenario(path)
    c = cluster()
    c.source.run(*setup)
    c.sync()
    for statement in changes:
        c.source.run(statement)
        if after_each:
            c.sync()
    c.sync()
    assert c.target.tables() == c.source.tables()
    c.assert_equal()
