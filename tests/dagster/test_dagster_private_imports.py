"""Dagster's private names are used in one module, so that an upgrade has one place to check."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PRIVATE = re.compile(r"(dg|dagster\w*)(\.\w+)*\._(?!_)[\w.]+")


def private_names(source):
    """Those that are imported, reached as an attribute, or given as text, as for `python -m`."""
    names = []
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import():
                names += [alias.name for alias in node.names]
            case ast.ImportFrom():
                names += [f"{node.module}.{alias.name}" for alias in node.names]
            case ast.Attribute(ast.Name(name), attribute):
                names.append(f"{name}.{attribute}")
            case ast.Constant(str(text)):
                names.append(text)
    return [name for name in names if PRIVATE.fullmatch(name)]


def test_one_module_has_every_private_dagster_name():
    folders = ("src", "assets", "pipelines", "resources", "deploy", "examples")
    sources = {path: path.read_text() for folder in folders for path in (ROOT / folder).rglob("*.py")}
    found = [path for path, source in sources.items() if "dagster" in source and private_names(source)]
    assert found == [ROOT / "assets" / "dagster_private.py"]


@pytest.mark.parametrize(
    "source",
    [
        "import dagster._core",
        "from dagster import _check",
        "def f():\n from dagster_shared.serdes._x import y",
        "dg._core.storage",
        "run('dagster._daemon')",
    ],
)
def test_each_way_to_reach_a_private_name_is_found(source):
    assert private_names(source)
