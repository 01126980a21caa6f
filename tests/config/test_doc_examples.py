import re
from pathlib import Path

import pytest

from shardferry.config import load_config

ROOT = Path(__file__).parents[2]
# The reference's own examples need files beside them, and are loaded with the other config tests.
PAGES = [ROOT / "README.md", *(page for page in sorted((ROOT / "docs").glob("*.md")) if page.name != "config.md")]
EXAMPLES = [
    pytest.param(example, id=page.name)
    for page in PAGES
    for example in re.findall(r"^```yaml\n(keyspaces:.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
]


@pytest.mark.parametrize("example", EXAMPLES)
def test_whole_configs_in_the_docs_load(example, tmp_path, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "value")
    (tmp_path / "shardferry.yaml").write_text(example)
    assert load_config(tmp_path / "shardferry.yaml").workflows
