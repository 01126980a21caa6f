import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from shardferry.config.json_schema import json_schema

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def keys_of(schema):
    if isinstance(schema, dict):
        yield from schema.get("properties", {}).items()
    for child in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from keys_of(child)


def test_the_configs_in_the_docs_fit_the_schema(cli):
    schema = cli(None, "schema").json
    jsonschema.Draft7Validator.check_schema(schema)
    blocks = [block for page in PAGES for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)]
    configs = [yaml.safe_load(block) for block in blocks if re.search("^keyspaces:", block, re.MULTILINE)]
    assert len(configs) >= 5
    for config in configs:
        jsonschema.validate(config, schema)


@pytest.mark.parametrize(
    "wrong", [{"mode": "steam"}, {"row_filter": {}}, {"parallelism": 0}, {"spans": [{"paused": "maybe"}]}]
)
def test_the_schema_marks_mistakes(wrong):
    workflow = {"source": "a", "target": "b", "tables": "x, y", "lease_seconds": "${LEASE}", "schedule": None}
    jsonschema.validate({"keyspaces": {}, "workflows": {"w": workflow}}, json_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"keyspaces": {}, "workflows": {"w": workflow | wrong}}, json_schema())


def test_every_key_is_described_and_in_the_reference():
    keys = dict(keys_of(json_schema()))
    assert not [key for key, schema in keys.items() if not schema["description"]]
    page = (ROOT / "docs/reference/config.md").read_text()
    assert not [key for key in keys if not re.search(rf"[`.{{ ]{key}[`:.]", page)]
