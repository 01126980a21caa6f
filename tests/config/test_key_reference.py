"""The tables of keys in docs/reference/config.md come from the config's models."""

import re
from pathlib import Path

from shardferry.config import models
from shardferry.config.sections import Section

PAGE = Path(__file__).parents[2] / "docs/reference/config.md"
TABLE = re.compile(r"(<!-- generated from (\w+) by tests/config/test_key_reference.py -->\n)(?:\|.*\n)*")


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


def table(model):
    body = list(rows(model))
    lines = [("key", "default", "meaning"), ("---",) * 3, *body]
    if all(default == "none" for _, default, _ in body):
        lines = [(key, meaning) for key, _, meaning in lines]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def current_page():
    return TABLE.sub(lambda found: found[1] + table(getattr(models, found[2])), PAGE.read_text())


def test_the_tables_of_keys_are_current():
    assert len(TABLE.findall(PAGE.read_text())) == 6
    assert PAGE.read_text() == current_page(), "run: .venv/bin/python tests/config/test_key_reference.py"


if __name__ == "__main__":
    PAGE.write_text(current_page())
