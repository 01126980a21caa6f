"""`spans`: read and change settings per table, and per keyrange or shard."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shardferry.cli.options import AnyWorkflow, AsJson, ConfigPath, OneWorkflow, open_move, open_moves
from shardferry.cli.output import print_json, print_table
from shardferry.errors import ConfigError, SpanError

if TYPE_CHECKING:
    from shardferry.planning.move import Move
    from shardferry.sharding import KeyRange
    from shardferry.spans import SpanConfig, SpanEntry

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Pause, slow or reorder tables and shards while they run."
)
_Keyrange = Annotated[str, typer.Option("--keyrange", help="As in 80-c0, or -80.")]
_Shard = Annotated[str | None, typer.Option("--shard", help="In place of --keyrange: one shard, by name.")]
_Table = Annotated[str | None, typer.Argument(metavar="[TABLE]", help="Default: every table.")]


@app.command("list")
def list_spans(workflow: AnyWorkflow = None, config: ConfigPath = None, as_json: AsJson = False) -> None:
    """Show every span and its settings."""
    from shardferry.planning.span_settings import get_spans

    with open_moves(config, workflow) as moves:
        _show({move: get_spans(_with_tables(move)) for move in moves}, as_json=as_json)


@app.command()
def get(
    workflow: OneWorkflow,
    table: _Table = None,
    keyrange: _Keyrange = "-",
    shard: _Shard = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Show the spans that overlap a table's keyrange or shard."""
    from shardferry.planning.span_settings import get_spans

    with _open(config, workflow) as move:
        _show({move: get_spans(move, table, _part(move, keyrange, shard))}, as_json=as_json)


@app.command("set")
def set_(
    workflow: OneWorkflow,
    words: Annotated[list[str], typer.Argument(metavar="[TABLE] SETTING=VALUE...", show_default=False)],
    keyrange: _Keyrange = "-",
    shard: _Shard = None,
    config: ConfigPath = None,
) -> None:
    """Override settings, as in `spans set reshard orders --keyrange 80-c0 paused=true`."""
    from shardferry.model.replica_lag import NO_REPLICA, has_replica
    from shardferry.planning.span_requests import parse_settings
    from shardferry.planning.span_settings import get_spans, set_spans

    with _open(config, workflow) as move:
        table = words.pop(0) if "=" not in words[0] or words[0] in move.catalog().entries else None
        part, settings = _part(move, keyrange, shard), parse_settings(words)
        set_spans(move, table, part, settings)
        if settings.get("max_replica_lag_seconds") is not None and not has_replica(move.workflow):
            logging.getLogger(__name__).warning("%s: %s. %s", move.name, NO_REPLICA.cause, NO_REPLICA.remedy)
        _show({move: get_spans(move, table)})


@app.command()
def unset(
    workflow: OneWorkflow,
    words: Annotated[list[str] | None, typer.Argument(metavar="[TABLE] [SETTING...]", help="Default: all.")] = None,
    keyrange: _Keyrange = "-",
    shard: _Shard = None,
    config: ConfigPath = None,
) -> None:
    """Take overrides away, so that the config's settings hold again."""
    from shardferry.planning.span_settings import get_spans, unset_spans
    from shardferry.spans.settings import FIELDS

    with _open(config, workflow) as move:
        table = words.pop(0) if words and (words[0] not in FIELDS or words[0] in move.catalog().entries) else None
        unset_spans(move, table, _part(move, keyrange, shard), words or None)
        _show({move: get_spans(move, table)})


@app.command()
def update(
    workflow: OneWorkflow,
    request: Annotated[
        str, typer.Argument(metavar="[REQUEST]", help="JSON, a file of it, or - for standard input.")
    ] = "-",
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Apply a raw request: {"to_delete": [SPAN], "to_upsert": [{"span": SPAN, "config": {...}}]}."""
    from shardferry.planning.span_requests import parse_request
    from shardferry.planning.span_settings import get_spans, span_shards, update_spans

    try:
        if request.lstrip()[:1] in "{[":
            text: str | bytes = request
        else:
            text = sys.stdin.buffer.read() if request == "-" else Path(request).read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot read {request}: {error.strerror}") from error
    if not text:
        raise SpanError("the request is empty")
    with _open(config, workflow) as move:
        update_spans(move, *parse_request(text, span_shards(move.workflow)))
        _show({move: get_spans(move)}, as_json=as_json)


@contextmanager
def _open(config: Path | None, workflow: str) -> Iterator["Move"]:
    with open_move(config, workflow) as move:
        yield _with_tables(move)


def _with_tables(move: "Move") -> "Move":
    """List the source's tables only if none are known yet: an operator must be able to pause while it is down."""
    from shardferry.planning.discovery import discover

    discover(move, max_age=float("inf"))
    return move


def _part(move: "Move", keyrange: str, shard: str | None) -> "KeyRange":
    from shardferry.planning.span_settings import span_shards

    return span_shards(move.workflow).part(keyrange, shard)


def _show(by_move: "dict[Move, list[SpanEntry[SpanConfig]]]", *, as_json: bool = False) -> None:
    from shardferry.planning.span_requests import entry_json
    from shardferry.planning.span_settings import span_shards
    from shardferry.spans.settings import FIELDS

    if as_json:
        shards = {move: span_shards(move.workflow) for move in by_move}
        print_json({"spans": [entry_json(entry, shards[move]) for move in by_move for entry in by_move[move]]})
    else:
        entries = (entry for each in by_move.values() for entry in each)
        rows = [(e.span, *("-" if v is None else str(v).lower() for v in e.config.to_json().values())) for e in entries]
        print_table(("SPAN", *FIELDS), rows, right=FIELDS)
