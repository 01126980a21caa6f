"""`init` and `schema`."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from shardferry.cli.output import print_json
from shardferry.errors import ConfigError
from shardferry.formatting import plural

_URL = "[NAME=]URL"


def init(
    context: typer.Context,
    source: Annotated[
        list[str],
        typer.Option(metavar=_URL, help="Once per source shard. Keyranges as names (-80=URL) allow pruning."),
    ],
    target: Annotated[
        list[str] | None, typer.Option(metavar=_URL, help="Once per target shard. Default names: even keyranges.")
    ] = None,
    shards: Annotated[
        int | None,
        typer.Option(min=1, max=4096, help="Make this many even shards of one --target, numbered at its {n}."),
    ] = None,
    lake: Annotated[str | None, typer.Option(help="A folder or s3://bucket/prefix, in place of --target.")] = None,
    column: Annotated[str | None, typer.Option(help="The column to shard every table by.")] = None,
    vindex: Annotated[str, typer.Option(help="hash for an integer column, xxhash for any other.")] = "hash",
    workflow: Annotated[str, typer.Option(help="The workflow's name.")] = "move",
    config: Annotated[Path, typer.Option("--config", "-c", help="The file to write.")] = Path("shardferry.yaml"),
) -> None:
    """Write a config from connection URLs. Passwords go to the .env file beside it."""
    from shardferry.config.json_schema import json_schema
    from shardferry.config.loading import load_draft
    from shardferry.config.starter import SCHEMA_FILE, write_starter
    from shardferry.config.variables import read_variables

    if context.args:
        raise ConfigError("an argument follows no option", remedy="Write --source or --target before each URL.")
    path = Path(os.path.expanduser(config)).absolute()  # noqa: PTH111 - pathlib raises for ~nobody
    try:
        path = path / "shardferry.yaml" if path.is_dir() else path
        if os.path.lexists(path):
            raise ConfigError(f"{path} exists", remedy="Remove it, or name another file with --config.")
        taken = read_variables(path.parent)
        starter = write_starter(
            source, target or [], shards=shards, lake=lake, column=column, vindex=vindex, workflow=workflow, taken=taken
        )
        loaded = load_draft(starter.text, path, {**taken, **starter.secrets}).workflow(workflow)
        path.parent.mkdir(parents=True, exist_ok=True)
        new = {name: value for name, value in starter.secrets.items() if name not in taken}
        _add_variables(path.parent / ".env", new)
        path.with_name(SCHEMA_FILE).write_text(json.dumps(json_schema(), indent=2) + "\n", encoding="utf-8")
        path.write_text(starter.text, encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"cannot write {error.filename}: {error.strerror}", remedy="Check the path.") from None
    where = "a lake" if lake else f"{len(loaded.target.shards):,}"
    print(f"Wrote {path}: workflow {workflow}, from {plural(len(loaded.source.shards), 'shard')} to {where}.")
    if new:
        print(f"Added {', '.join(new)} to {path.parent / '.env'}. Keep that file out of version control.")
    print("Next: `shardferry check`, then `shardferry plan` and `shardferry run`.")


def schema() -> None:
    """Print the config's JSON Schema, for an editor."""
    from shardferry.config.json_schema import json_schema

    print_json(json_schema())


def _add_variables(path: Path, variables: Mapping[str, str]) -> None:
    from shardferry.config.files import read_text

    if not variables:
        return
    before = read_text(path) if path.exists() else ""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"})
    lines = [*before.splitlines(), *(f'{name}="{value.translate(escapes)}"' for name, value in variables.items())]
    path.touch(mode=0o600)
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
