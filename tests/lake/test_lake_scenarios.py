import pytest

from support.scenarios import SCENARIOS, read_scenario


@pytest.mark.parametrize(
    "after_each", [pytest.param(True, marks=pytest.mark.soak), False], ids=["each statement", "at the end"]
)
@pytest.mark.parametrize("path", SCENARIOS, ids=lambda path: path.stem)
def test_lake_ends_equal_to_source(lake, path, after_each):
    setup, changes = read_scenario(path)
    c = lake()
    c.source.run(*setup)
    c.sync()
    c.assert_equal()
    for statement in changes:
        c.source.run(statement)
        if after_each:
            c.sync()
    c.sync()
    c.assert_equal()
