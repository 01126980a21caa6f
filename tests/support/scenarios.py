"""Small inputs of the kinds that lose or damage rows in replication. Each file's first line gives its point."""

from pathlib import Path

SCENARIOS = sorted((Path(__file__).parents[1] / "exact" / "scenarios").glob("*.sql"))


def read_scenario(path):
    """The statements to run before the snapshot, and those to run after it."""
    halves = path.read_text().partition("-- setup\n")[2].split("-- changes\n")
    return [[line.removesuffix(";") for line in half.splitlines() if line] for half in halves]
