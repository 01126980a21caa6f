"""The command line, run inside the test's process."""

import json
import sys
from functools import cache
from typing import NamedTuple

import pytest
import typer.main

from shardferry.cli import main

# Typer builds its parser from all the commands' signatures at each call, which takes longer than most commands.
_parser_of = cache(typer.main.get_command)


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
    monkeypatch.setattr(typer.main, "get_command", _parser_of)

    def run(cluster, *arguments):
        monkeypatch.setattr(sys, "argv", ["shardferry", *arguments, *(["-c", str(cluster.path)] if cluster else [])])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        return Result(ended.value.code, *capsys.readouterr())

    return run
