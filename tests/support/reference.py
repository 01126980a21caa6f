"""The parts of the config and command reference that are made from the code. `make docs` rewrites them."""

import re

from typer.main import get_command

from shardferry.cli.app import app
from shardferry.config import models
from shardferry.config.sections import Section
from support.manual import DOCS

CONFIG_PAGE, COMMAND_PAGE = DOCS / "reference" / "config.md", DOCS / "reference" / "cli.md"
KEYS = re.compile(r"(<!-- generated from (\w+) by `make docs` -->\n)(?:\|.*\n)*")
COMMAND = re.compile(r"(<!-- generated from the command ([a-z -]+) by `make docs` -->\n).*?(?=<!-- end -->)", re.DOTALL)


def shown(default):
    if default in (None, [], {}):
        return "none"
    if isinstance(default, bool):
        return f"`{str(default).lower()}`"
    if isinstance(default, int):
        return f"`{default >> 20}MiB`" if default and default % 2**20 == 0 else str(default)
    return f"`{', '.join(default) if isinstance(default, list) else default}`"


def rows(model, prefix=""):
    for name, field in sorted(model.model_fields.items(), key=lambda item: not item[1].is_required()):
        if isinstance(field.default, Section):
            yield from rows(field.annotation, f"{name}.")
            continue
        note = field.json_schema_extra["default_note"] or "{}"
        default = "required" if field.is_required() else note.format(shown(field.default))
        yield f"`{prefix}{name}`", default, field.description


def table(header, *body):
    return "".join(f"| {' | '.join(line)} |\n" for line in (header, ("---",) * len(header), *body))


def keys_of(model):
    body = list(rows(model))
    if all(default == "none" for _, default, _ in body):
        return table(("key", "meaning"), *((key, meaning) for key, _, meaning in body))
    return table(("key", "default", "meaning"), *body)


def commands(group=None, prefix=""):
    for name, command in (group or get_command(app)).commands.items():
        yield from commands(command, f"{name} ") if hasattr(command, "commands") else [(prefix + name, command)]


def usage_of(name, command):
    """The arguments, the help and the flags. The page explains `[WORKFLOW]` and the usual `--config` once."""
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    options = [each for each in command.params if each not in arguments and (each.name != "config" or each.default)]
    body = [(f"`{each.metavar}`", each.help) for each in arguments if each.help and each.name != "workflow"]
    body += [(f"`{flag_of(each)}`", meaning_of(each)) for each in options]
    usage = " ".join(["shardferry", name, *(each.metavar for each in arguments)])
    return f"`{usage}`\n\n{command.help}\n\n" + (table(("option", "meaning"), *body) + "\n" if body else "")


def flag_of(option):
    return ", ".join(option.opts) + ("" if option.is_flag else f" {option.metavar or option.name.upper()}")


def meaning_of(option):
    if option.required:
        return f"Required. {option.help}"
    if option.is_flag or option.default is None or not option.show_default:
        return option.help
    return f"{option.help} Default: `{option.default}`."


def current_pages():
    named = dict(commands())
    return {
        CONFIG_PAGE: KEYS.sub(lambda found: found[1] + keys_of(getattr(models, found[2])), CONFIG_PAGE.read_text()),
        COMMAND_PAGE: COMMAND.sub(
            lambda found: found[1] + usage_of(found[2], named[found[2]]), COMMAND_PAGE.read_text()
        ),
    }


if __name__ == "__main__":
    for page, text in current_pages().items():
        page.write_text(text)
