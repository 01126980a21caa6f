"""The config's JSON Schema, for editors. It comes from the models, widened to all that the reader accepts."""

import re
from typing import Any

from shardferry.config.models import ConfigSection
from shardferry.config.sections import Section

_VARIABLE = {"type": "string", "pattern": r"\$\{"}
# A name such as 2024 or `on` needs no quotes.
_TEXT = {"type": ["string", "number", "boolean"]}


def json_schema() -> dict[str, Any]:
    root = ConfigSection.model_json_schema()
    models = {model.__name__: model for model in Section.__subclasses__()}
    definitions = {name: _section(models[name], schema) for name, schema in root.pop("$defs").items()}
    # Other top-level keys may hold anchors, and a schema cannot see those.
    top = _section(ConfigSection, root) | {"additionalProperties": {"type": ["object", "array", "string"]}}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "shardferry",
        **top,
        "definitions": definitions,
    }


def _section(model: type[Section], schema: dict[str, Any]) -> dict[str, Any]:
    required, properties = schema.get("required", []), {}
    for key, written in schema["properties"].items():
        forms = _forms(written)
        if (key not in required or key in model.nullable) and {"type": "null"} not in forms:
            forms.append({"type": "null"})
        properties[key] = {"description": _sentence(written["description"]), "anyOf": forms}
        if isinstance(written.get("default"), str | int | float) and not written["default_note"]:
            properties[key]["default"] = written["default"]
    mapping = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    if model.shorthand is None:
        return mapping
    return {"anyOf": [mapping, *(form for form in properties[model.shorthand]["anyOf"] if form != {"type": "null"})]}


def _sentence(markdown: str) -> str:
    """A key's description as editors show it: without the manual's links."""
    text = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", markdown)
    return f"{text[0].upper()}{text[1:]}."


def _forms(schema: dict[str, Any]) -> list[dict[str, Any]]:
    """A schema for each way to write such a value: `${NAME}` for a number, one name for a list, and so on."""
    if "anyOf" in schema:
        forms = [form for member in schema["anyOf"] for form in _forms(member)]
        return [form for index, form in enumerate(forms) if form not in forms[:index]]
    if "$ref" in schema:
        return [{"$ref": schema["$ref"].replace("$defs", "definitions")}]
    if "enum" in schema:
        return [{"enum": schema["enum"]}, _VARIABLE]
    match kind := schema["type"]:
        case "null":
            return [{"type": "null"}]
        case "string":
            return [_TEXT]
        case "array":
            items = _forms(schema["items"])
            return [{"type": "array", "items": {"anyOf": items}}, *([_TEXT] if items == [_TEXT] else [])]
        case "object":
            values = _forms(schema["additionalProperties"])
            listed = [{"type": "array", "items": _TEXT}] if values == [_TEXT] else []
            return [{"type": "object", "additionalProperties": {"anyOf": [*values, *listed]}}]
        case _:
            bounds: dict[str, Any] = {key: schema[key] for key in ("minimum", "exclusiveMinimum") if key in schema}
            return [{"type": kind, **bounds}, _VARIABLE]
