"""The last release's code, taken from this repository's git history, to run beside today's."""

import io
import os
import subprocess
import tarfile
from pathlib import Path

RELEASE = "6d49256"
_REPOSITORY = Path(__file__).parents[2]
_DAGSTER_FOLDERS = ("pipelines", "assets", "resources")


def has_commit(commit):
    """False in a shallow clone or a source archive, and where git is not installed."""
    try:
        _git("cat-file", "-e", f"{commit}^{{commit}}")
    except (FileNotFoundError, subprocess.CalledProcessError):
        return False
    return True


def install(commit, folder):
    """Lays the commit's package out in `folder`, as its wheel would. Returns the environment that imports it.

    It runs on this interpreter, with today's dependencies.
    """
    with tarfile.open(fileobj=io.BytesIO(_git("archive", commit, "src", *_DAGSTER_FOLDERS))) as archive:
        archive.extractall(folder)
    for name in _DAGSTER_FOLDERS:
        (folder / name).rename(folder / "src" / "shardferry" / name)
    return os.environ | {"PYTHONPATH": str(folder / "src")}


def _git(*arguments):
    return subprocess.run(["git", "-C", _REPOSITORY, *arguments], capture_output=True, check=True).stdout
