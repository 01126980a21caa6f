"""Finds the config file and reads it into a Config."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from shardferry.config.files import Place, beside
from shardferry.config.keyspaces import read_keyspace
from shardferry.config.models import ConfigSection, DagsterSection
from shardferry.config.sections import read_section
from shardferry.config.urls import fill_url, parse_state_url
from shardferry.config.variables import read_variables
from shardferry.config.workflows import read_workflow
from shardferry.config.yaml_reader import read_yaml
from shardferry.errors import ConfigError
from shardferry.model.workflow import Config, DagsterSettings

_FILE_NAME = "shardferry.yaml"
_VARIABLE = "SHARDFERRY_CONFIG"


def find_config(path: str | Path | None = None) -> Path | None:
    """The absolute path of the config: `path`, else $SHARDFERRY_CONFIG, else ./shardferry.yaml, else None.

    Raises ConfigError when one of the first two names a file that is not there.
    """
    named = path or os.environ.get(_VARIABLE)
    found = beside(Path.cwd() / _FILE_NAME, str(named or _FILE_NAME))
    try:
        found = found / _FILE_NAME if found.is_dir() else found
        if found.exists():
            return found
    except OSError as error:
        raise ConfigError(f"cannot read {found}: {error.strerror}", remedy="Check the path.") from None
    if named:
        raise ConfigError(
            f"the config {found} does not exist", remedy="Check the path." if path else f"Correct or unset {_VARIABLE}."
        )
    return None


def load_config(path: str | Path | None = None) -> Config:
    """Find, read and check the config, without contacting any server. Raises ConfigError with the file and line."""
    found = find_config(path)
    if found is None:
        raise ConfigError(
            f"there is no {_FILE_NAME} in {Path.cwd()}",
            remedy="Run `shardferry init` to write one, or `shardferry demo` to see one at work, "
            f"or name one with --config or {_VARIABLE}.",
        )
    try:
        return _read(read_yaml(found), read_variables(found.parent))
    except ConfigError as error:
        cause, remedy = error.cause, error.remedy
    # Raised afresh, outside the handler: the parsers' own errors and frames hold the file's text, passwords included.
    raise ConfigError(cause, remedy=remedy)


def load_draft(text: str, path: Path, variables: Mapping[str, str]) -> Config:
    """The config that `path` would give if it held this text. Errors name no line."""
    try:
        return _read(read_yaml(path, text), variables)
    except ConfigError as error:
        cause, remedy = re.sub(rf"^{re.escape(str(path))}\D*\d+: ", "", error.cause), error.remedy
    raise ConfigError(cause, remedy=remedy)


def _read(root: Place, variables: Mapping[str, str]) -> Config:
    path, place = root.path, _without_templates(root)
    if place.node.value is None:
        raise place.error("the config is empty", "Write `keyspaces` and `workflows` in it.")
    section = read_section(ConfigSection, place, variables)
    with (place / "state").locating_errors():
        written = str((place / "state").node.value) if "state" in section.model_fields_set else section.state
        state_url = parse_state_url(fill_url(written, variables), path)
    keyspaces = {
        name: read_keyspace(name, keyspace, place / "keyspaces" / name, variables)
        for name, keyspace in section.keyspaces.items()
    }
    workflows = {
        name: read_workflow(name, workflow, place / "workflows" / name, keyspaces)
        for name, workflow in section.workflows.items()
    }
    return Config(path, state_url, _dagster(section.dagster, place / "dagster"), keyspaces, workflows)


def _without_templates(place: Place) -> Place:
    """Drop the top-level entries that are there only to be pointed at: `x-` keys, and others with an anchor."""
    if not isinstance(place.node.value, dict):
        return place
    kept = {
        key: node
        for key, node in place.node.value.items()
        if key in ConfigSection.model_fields or not (key.startswith("x-") or node.anchor)
    }
    return Place(place.path, replace(place.node, value=kept))


def _dagster(section: DagsterSection, place: Place) -> DagsterSettings:
    if section.url and not re.fullmatch(r"https?://[^\s@/][^\s@]*", section.url):
        raise (place / "url").error(
            "Dagster's url must be a plain http:// or https:// address",
            "Write it as http://host:3000, and put credentials under `headers`.",
        )
    return DagsterSettings(section.url and section.url.rstrip("/"), section.location, section.headers)
