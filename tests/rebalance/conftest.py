import pytest

from support.rebalances import JOBS, Shop


@pytest.fixture
def shop(mysql, tmp_path):
    """Makes a Shop: one of the JOBS by its name, with any of its arguments replaced."""
    made = []

    def make(job="tenants", server=None, **options):
        folder = tmp_path / f"shop{len(made)}"
        folder.mkdir()
        made.append(Shop(folder, server or mysql, **(JOBS[job] | options)))
        return made[-1]

    yield make
    for each in made:
        each.close()
