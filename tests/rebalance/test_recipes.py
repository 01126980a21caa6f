"""The manual's three recipes, run as they are written."""

import re
from pathlib import Path

import pytest
import yaml

from support.buckets import Layout, counted, hashed
from support.rebalances import JOBS

PAGE = (Path(__file__).parents[2] / "docs/guides/rebalancing.md").read_text()
CONFIGS = dict(zip(("split", "double", "acme"), re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL), strict=True))
SHOPS = {
    "split": {"old": hashed(4), "new": Layout("hash", dict.fromkeys(["-40", "40-80", "80-c0", "c0-e0", "e0-"]))},
    "double": {"old": counted("mod", 4), "new": counted("mod", 8)},
    "acme": JOBS["tenants"],
}


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.soak] * (name != "acme")) for name in CONFIGS])
def test_the_recipe(shop, cli, name):
    made = shop("double", **SHOPS[name])
    urls = [database.url for database in made.databases.values()]
    text = re.sub(r"mysql://app@db(\d)/app", lambda at: urls[int(at[1])], CONFIGS[name])
    # The test's shop has one table more than the manual's.
    notes = "      notes: {parent: items, join: {item_id: id}}\n"
    made.config = yaml.safe_load(text.replace("      countries:", f"{notes}      countries:"))
    hook = made.folder / "update-directory"
    hook.write_text('#!/bin/sh\ncat > "pod$2.json"\n')
    hook.chmod(0o700)
    for line in re.search(r"```sh\n(.*?)```", PAGE, re.DOTALL)[1].splitlines():
        _, *words = line.partition("#")[0].replace("WORKFLOW", name).split()
        result = cli(made, *words)
        assert result.code == 0, (line, result)
    made.assert_rows(on_old=False, on_new=True)
    assert (made.folder / "pod2.json").exists() == (name == "acme")
