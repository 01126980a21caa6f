"""`init` and `schema`."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shardferry.cli.output import print_json, printable
from shardferry.errors import ConfigError, ServerError, TableError
from shardferry.formatting import plural

if TYPE_CHECKING:
    from shardferry.config.starter import Starter, StarterRequest
    from shardferry.config.starter_rules import Proposal
    from shardferry.model.workflow import Workflow

_URL = "[NAME=]URL"


def init(
    context: typer.Context,
    source: Annotated[
        list[str],
        typer.Option(metavar=_URL, help="Once per source shard. Keyranges as names (-80=URL) allow pruning."),
    ],
    target: Annotated[
        list[str] | None,
        typer.Option(metavar=_URL, help="Once per target shard. Default names: even keyranges, or db0, db1..."),
    ] = None,
    shards: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, max=4096, help="Make this many even shards of one --target, numbered at its {n}."
        ),
    ] = None,
    lake: Annotated[str | None, typer.Option(help="A folder or s3://bucket/prefix, in place of --target.")] = None,
    column: Annotated[
        str | None, typer.Option(help="The column to shard by. Default: a guess from the source.")
    ] = None,
    vindex: Annotated[
        str,
        typer.Option(
            help="Such as mod, crc32 or java_hash. Default: hash for an integer column, xxhash for any other.",
            show_default=False,
        ),
    ] = "hash",
    offline: Annotated[bool, typer.Option("--offline", help="Do not connect to the source.")] = False,
    workflow: Annotated[str, typer.Option(help="The workflow's name.")] = "move",
    config: Annotated[Path, typer.Option("--config", "-c", help="The file to write.")] = Path("shardferry.yaml"),
) -> None:
    """Write a config from connection URLs, with a rule for each table. Passwords go to the .env file beside it."""
    from shardferry.config.json_schema import json_schema
    from shardferry.config.starter import SCHEMA_FILE, StarterRequest, write_starter
    from shardferry.config.variables import read_variables

    if context.args:
        raise ConfigError("an argument follows no option", remedy="Write --source or --target before each URL.")
    origin = context.get_parameter_source("vindex")
    given_vindex = None if origin and origin.name == "DEFAULT" else vindex.lower()
    request = StarterRequest(source, target or [], shards, lake, given_vindex, workflow)
    path = Path(os.path.expanduser(config)).absolute()  # noqa: PTH111 - pathlib raises for ~nobody
    try:
        path = path / "shardferry.yaml" if path.is_dir() else path
        if os.path.lexists(path):
            raise ConfigError(f"{path} exists", remedy="Remove it, or name another file with --config.")
        taken = read_variables(path.parent)
        proposal, note = _propose(request, column, path, taken, offline=offline)
        starter = write_starter(request, proposal, taken)
        loaded, unset = _load(request, starter, path, taken)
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
    if unset:
        print(f"Set {', '.join(unset)} in the environment, or in {path.parent / '.env'}.")
    if note:
        print(printable(note))
    if starter.guesses:
        print(f"Review {plural(starter.guesses, 'line')} marked `guess` in the config.")
    print("Next: `shardferry check`, then `shardferry plan` and `shardferry run`.")


def schema() -> None:
    """Print the config's JSON Schema, for an editor."""
    from shardferry.config.json_schema import json_schema

    print_json(json_schema())


def _propose(
    request: "StarterRequest", column: str | None, path: Path, taken: Mapping[str, str], *, offline: bool
) -> tuple["Proposal | None", str | None]:
    """The rules to write, and what to tell the user of where they came from."""
    from shardferry.config.starter import stand_ins, write_starter
    from shardferry.config.starter_rules import Proposal
    from shardferry.planning.source_survey import propose_from_source

    unseen = Proposal(column) if column else None
    if offline or request.lake:
        return unseen, None
    # A draft finds the request's mistakes before any server is contacted. Any column will do for that.
    draft, _ = _load(request, write_starter(request, Proposal(column or "id"), taken), path, taken)
    if not (draft.target.sharding or (column and draft.source.sharding)):
        return unseen, None
    if unset := stand_ins(request.sources, taken):
        why = f"could not connect to the source: the variable {next(iter(unset))} is not set"
    else:
        try:
            if proposal := propose_from_source(draft, column):
                tables = plural(len(proposal.rules), "table")
                return proposal, f"Proposed rules for the source's {tables}, by the column {proposal.column}."
            why = "found no tables on the source"
        except (ServerError, TableError) as error:
            why = f"could not connect to the source: {error.cause.rstrip('.')}"
    if not column:
        cause = f"the target has several shards, and init {why}"
        raise ConfigError(cause, remedy="Name the column to shard by, with --column.")
    return unseen, f"Every table is sharded by {column}, since init {why}. Add a rule for each table that lacks it."


def _load(
    request: "StarterRequest", starter: "Starter", path: Path, taken: Mapping[str, str]
) -> tuple["Workflow", list[str]]:
    """The workflow that the new config gives, and the variables that the user has yet to set."""
    from shardferry.config.loading import load_draft
    from shardferry.config.starter import stand_ins

    variables = {**taken, **starter.secrets}
    unset = stand_ins([*request.sources, *request.targets], variables)
    try:
        config = load_draft(starter.text, path, {**unset, **variables})
    except ConfigError as error:
        if unset:
            # A stand-in may be what was refused.
            error.remedy = f"{error.remedy or ''} If that is not the fault, set {', '.join(unset)} first.".lstrip()
        raise
    return config.workflow(request.workflow), [*unset]


def _add_variables(path: Path, variables: Mapping[str, str]) -> None:
    from shardferry.config.files import read_text

    if not variables:
        return
    before = read_text(path) if path.exists() else ""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"})
    lines = [*before.splitlines(), *(f'{name}="{value.translate(escapes)}"' for name, value in variables.items())]
    path.touch(mode=0o600)
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
