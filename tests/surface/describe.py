"""Lists the public surface of whichever shardferry is imported. It must run on past releases as well as today."""

import contextlib
import dataclasses
import inspect
import io
import json
import pkgutil
import re
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import typer

from shardferry.cli import main
from shardferry.cli.app import app
from shardferry.local.mysqld import LocalMySQL, find_mysqld
from shardferry.pipelines import build_definitions
from shardferry.routes import Routes

# Every Python name that the README, the docs and the examples show.
CALLABLES = (
    "shardferry:read_table",
    "shardferry.config:load_config",
    "shardferry.pipelines:build_definitions",
    *(f"shardferry.routes:Routes.{method}" for method in ("open", "shard_for", "all", "close", "__enter__")),
    *(f"shardferry.spans:{name}" for name in ("Span", "SpanConfig", "SpanEntry")),
    *(f"shardferry.spans:SpanStore.{method}" for method in ("open", "get", "update", "scoped", "close")),
)
RESOURCES = ("ConfigResource", "ConnectionsResource", "ControlStoreResource", "LakeIOManager")

CONFIG = """\
dagster: {url: null}
keyspaces:
  old:
    shards: {"-80": "URL_s0", "80-": "URL_s1"}
    sharding: {"*": {vindex: hash, column: id}}
  new:
    shards: {"-40": "URL_t0", "40-80": "URL_t1", "80-": "URL_t2"}
    sharding: {"*": {vindex: hash, column: id}, a-b: reference}
  files: {lake: lake}
  copies: {lake: copies}
workflows:
  move:
    source: old
    target: new
    tables: [orders, a-b, "missing*"]  # a pattern that matches nothing gives `check` a finding
    row_filters: {orders: total > 0}
    initial_snapshot_filters: {orders: total < 100}
    verify_schedule: "@daily"
    max_lag_seconds: 300
    spans: [{table: orders, priority: 1}]
  to_lake: {source: old, target: files, tables: [orders]}
  refreshed: {source: old, target: copies, tables: [orders], mode: snapshot, schedule: "@daily"}
"""
TABLES = ("orders", "a-b", "ignored")


def describe(server, folder, prefix):
    """The surface, as a set of lines. It makes databases on `server`, whose names start with `prefix`."""
    config = folder / "shardferry.yaml"
    config.write_text(CONFIG.replace("URL", server.url(prefix)))
    with server.connect() as connection, connection.cursor() as cursor:
        for shard in ("s0", "s1"):
            cursor.execute(f"CREATE DATABASE {prefix}_{shard}")
            for table in TABLES:
                cursor.execute(f"CREATE TABLE {prefix}_{shard}.`{table}` (id BIGINT PRIMARY KEY, total INT)")
        # The hash of 1 starts with 16, so the row is on the first shard of both keyspaces.
        cursor.execute(f"INSERT INTO {prefix}_s0.orders VALUES (1, 5)")
        lines = {*_commands(typer.main.get_command(app), "shardferry"), *_json_log(config)}
        # So that verify has a differing row to show.
        cursor.execute(f"UPDATE {prefix}_t0.orders SET total = 6")
    schema = json.loads(_run("schema")[0])
    lines |= {*_config_keys(schema, schema, ""), *_outputs(config), *_python_names(config), *_dagster_names(config)}
    return lines


def _run(*arguments):
    """The command's standard output and standard error, whatever its exit status."""
    with (
        mock.patch.object(sys, "argv", ["shardferry", *map(str, arguments)]),
        contextlib.redirect_stdout(io.StringIO()) as out,
        contextlib.redirect_stderr(io.StringIO()) as err,
        contextlib.suppress(SystemExit),
    ):
        main()
    return out.getvalue(), err.getvalue()


def _commands(command, path):
    yield f"command {path}"
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for index, argument in enumerate(arguments):
        need, count = "required" if argument.required else "optional", "many" if argument.nargs == -1 else "one"
        yield f"command {path}: argument {index} is {need}, and takes {count}"
    for option in (each for each in command.params if each not in arguments):
        takes = "no value" if option.is_flag else "values" if option.multiple else "a value"
        for flag in (*option.opts, *option.secondary_opts):
            yield f"command {path}: {flag} takes {takes}, default {option.default}"
    for name, child in getattr(command, "commands", {}).items():
        yield from _commands(child, f"{path} {name}")


def _config_keys(node, schema, path):
    """From the JSON Schema, whatever its layout. `*` stands for a name that the user chooses."""
    if not isinstance(node, dict):
        return
    if "$ref" in node:
        _, section, name = node["$ref"].split("/")
        yield from _config_keys(schema[section][name], schema, path)
    for form in (*node.get("anyOf", ()), *node.get("oneOf", ()), *node.get("allOf", ())):
        yield from _config_keys(form, schema, path)
    for value in node.get("enum", ()):
        yield f"config {path[1:]} may be {value}"
    if "default" in node:
        yield f"config {path[1:]} defaults to {node['default']}"
    for key, child in node.get("properties", {}).items():
        yield f"config {f'{path}.{key}'[1:]}"
        yield from _config_keys(child, schema, f"{path}.{key}")
    yield from _config_keys(node.get("additionalProperties"), schema, f"{path}.*")
    yield from _config_keys(node.get("items"), schema, f"{path}[]")


def _json_log(config):
    for line in _run("run", "--log-format", "json", "-c", config)[1].splitlines():
        yield from (f"json log: {field}" for field in json.loads(line))


def _outputs(config):
    commands = ["check", "plan", "plan move", "status", "status move", "verify", "verify move", "routes", "routes move"]
    commands += ["tables list move", "spans list", "spans get move orders", "spans update move {}"]
    for command in commands:
        shown = json.loads(_run(*command.split(), "--json", "-c", config)[0])
        yield from (f"json {command}: {field}" for field in _fields(shown, ""))
    for name, labels in re.findall(r"^(\w+)\{(.*)\}", _run("status", "--prometheus", "-c", config)[0], re.MULTILINE):
        yield " ".join(["metric", name, *re.findall(r'(\w+)="', labels), *re.findall(r'state="(.*?)"', labels)])


def _fields(value, path):
    if isinstance(value, dict):
        for key, child in value.items():
            yield f"{path}.{key}"
            yield from _fields(child, f"{path}.{key}")
    elif isinstance(value, list):
        for child in value:
            yield from _fields(child, f"{path}[]")


def _python_names(config):
    for name in CALLABLES:
        yield f"python {name}"
        for index, each in enumerate(inspect.signature(pkgutil.resolve_name(name)).parameters.values()):
            place = "by keyword" if each.kind is each.KEYWORD_ONLY else f"at {index}"
            yield f"python {name}: {each.replace(annotation=each.empty)} {place}"
    for name in RESOURCES:
        for field in pkgutil.resolve_name(f"shardferry.resources:{name}").model_fields:
            yield f"python shardferry.resources:{name}: {field}"
    yield f"python shardferry.config:{pkgutil.resolve_name('shardferry.config:Config').__name__}"
    with Routes.open("move", config) as routes:
        route = routes.shard_for("orders", 1)
    yield from (f"python route.{field.name}" for field in dataclasses.fields(route))
    for name in ("host", "port", "user", "password", "database"):
        if hasattr(route.endpoint, name):
            yield f"python route.endpoint.{name}"
    # Importing the code location would load a config, and freeze the garbage collector's objects.
    if '"defs"' in Path(find_spec("shardferry.pipelines.definitions").origin).read_text():
        yield "python shardferry.pipelines.definitions:defs"


def _dagster_names(config):
    for key_prefix in ((), "eu"):
        definitions = build_definitions(config, key_prefix=key_prefix)
        repository = definitions.get_repository_def()
        for asset in repository.asset_graph.asset_nodes:
            name = f"dagster asset {asset.key.to_user_string()}"
            yield f"{name}: group {asset.group_name}"
            yield from (f"{name}: depends on {key.to_user_string()}" for key in asset.parent_keys)
            yield from (f"{name}: check {key.name}" for key in asset.check_keys)
            yield from (f"{name}: metadata {key}" for key in asset.metadata)
            if asset.partitions_def:
                yield from (f"{name}: partition {key}" for key in asset.partitions_def.get_partition_keys())
        yield from (f"dagster schedule {each.name} launches {each.job_name}" for each in repository.schedule_defs)
        yield from (f"dagster sensor {each.name}" for each in repository.sensor_defs)
        yield from (f"dagster resource {key}: {type(each).__name__}" for key, each in definitions.resources.items())
        for job in definitions.jobs:
            yield f"dagster job {job.name}"
            if not key_prefix:
                yield from _job_settings(repository.get_job(job.name))


def _job_settings(job):
    yield from (f"dagster job {job.name}: tag {key}={value}" for key, value in job.tags.items())
    for node in job.nodes:
        yield f"dagster job {job.name}: op {node.name}"
        for field in getattr(node.definition.config_schema.config_type, "fields", ()):
            yield f"dagster job {job.name}: op {node.name} takes {field}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, LocalMySQL(find_mysqld(), Path(scratch) / "mysql") as local:
        print("\n".join(sorted(describe(local, Path(scratch), "surface"))))
