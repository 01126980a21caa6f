import re
from pathlib import Path

from typer.main import get_command

from shardferry.cli.app import app

PAGE = (Path(__file__).parents[2] / "docs/reference/cli.md").read_text()


def commands(group, prefix=""):
    for name, command in group.commands.items():
        yield from commands(command, f"{name} ") if hasattr(command, "commands") else [(prefix + name, command)]


def test_every_command_is_in_the_reference_with_its_flags():
    for name, command in commands(get_command(app)):
        lines = [line for line in PAGE.splitlines() if re.match(rf"(\| )?(`[^`]+`(,| and) )*`{name}[ `]", line)]
        assert lines, name
        flags = {flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")}
        assert flags - {"--config"} == set(re.findall(r"--[a-z-]+", " ".join(lines))), name
