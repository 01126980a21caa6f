import re
from pathlib import Path

import pytest

from shardferry.config import load_config

ROOT = Path(__file__).parents[2]
# The reference's own examples need files beside them, and are loaded with the other config tests.
PAGES = [ROOT / "README.md", *(page for page in sorted((ROOT / "docs").rglob("*.md")) if page.name != "config.md")]
# `ops` begins a Dagster run's config and `type` a component's, which are not ours.
EXAMPLES = [
    pytest.param(example, id=page.name)
    for page in PAGES
    for example in re.findall(r"^```yaml\n(?!ops:|type:)(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
]
# For the examples that show a part of a config.
KEYSPACES = """
keyspaces:
  commerce: {url: "mysql://app@db1/commerce"}
  customer: {url: "mysql://app@db2/customer"}
"""


@pytest.mark.parametrize("example", EXAMPLES)
def test_every_config_in_the_docs_loads(example, tmp_path, monkeypatch):
    for name in re.findall(r"\$\{(\w+)", example):
        monkeypatch.setenv(name, "value")
    is_whole = re.search("^keyspaces:", example, re.MULTILINE)
    (tmp_path / "shardferry.yaml").write_text(example if is_whole else example + KEYSPACES)
    assert bool(load_config(tmp_path / "shardferry.yaml").workflows) == ("workflows:" in example)
