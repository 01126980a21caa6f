"""The command line, run inside the test's process."""

import json
import sys
from typing import NamedTuple

import pytest

from shardferry.cli import main


class Result(NamedTuple):
    """A command's exit status and output."""

    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(monkeypatch, capsys):
    def run(cluster, *arguments):
        monkeypatch.setattr(sys, "argv", ["shardferry", *arguments, *(["-c", str(cluster.path)] if cluster else [])])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        return Result(ended.value.code, *capsys.readouterr())

    return run
