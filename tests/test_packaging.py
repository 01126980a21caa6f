import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_package_is_in_the_wheel():
    """setuptools cannot find packages by itself under several roots, so they are listed by hand."""
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    found = {
        ".".join([name, *path.parent.relative_to(ROOT / folder).parts])
        for name, folder in settings["package-dir"].items()
        for path in (ROOT / folder).rglob("*.py")
    }
    assert found == set(settings["packages"])
