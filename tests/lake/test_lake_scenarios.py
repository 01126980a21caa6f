import pytest

from support.lake import soak_with_vectors
from support.scenarios import SCENARIOS, read_scenario


@pytest.mark.parametrize(
    ("place", "after_each"),
    [
        ("folder", False),
        pytest.param("folder", True, marks=pytest.mark.soak),
        pytest.param("s3", False, marks=pytest.mark.soak),
        pytest.param("s3", True, marks=pytest.mark.soak),
    ],
    indirect=["place"],
)
@pytest.mark.parametrize("path", SCENARIOS, ids=lambda path: path.stem)
@soak_with_vectors
def test_lake_ends_equal_to_source(lake, place, path, after_each):
    setup, changes = read_scenario(path)
    c = lake(lake=place)
    c.source.run(*setup)
    c.sync()
    c.assert_equal()
    for statement in changes:
        c.source.run(statement)
        if after_each:
            c.sync()
    c.sync()
    c.assert_equal()
