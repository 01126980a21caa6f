"""Messages as Dagster shows them: bounded, with the job for each command that they name, and safe in Markdown."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from shardferry.assets.names import Names
from shardferry.cutover.steps import listed
from shardferry.formatting import shard_text
from shardferry.model.flow import Stream, on_streams
from shardferry.planning.catalog import Entry

# A table, one of its streams, and what is wrong there.
Trouble = tuple[str, Stream, str]
_MAX_LINES, _MAX_EXCEPTIONS = 20, 4

_SAME_NAME = ("start", "stop", "verify", "compact", "switch", "reverse", "complete", "cancel", "recover")
_JOBS = {command: command for command in _SAME_NAME} | {
    "run": "snapshot",
    "tables add": "tables_add",
    "tables remove": "tables_remove",
    "tables resnapshot": "tables_resnapshot",
    "tables reset-filters": "tables_reset_filters",
}
_SHOWN_BY_STATUS = ("status", "plan", "tables list")
_COMMAND = rf"(?<!\(or )`shardferry (?P<command>{'|'.join([*_JOBS, *_SHOWN_BY_STATUS])})(?P<arguments>(?: [^`]*)?)`"
_FLAG = r"(?<!\S)--(?:(?P<switch>leave-behind|no-reverse|allow-data-loss|drop)|(?P<option>keyrange|shard|timeout))\b"
# Other text in backticks is matched too, so that the flags in it are left alone.
_REMEDY = re.compile(rf"{_COMMAND}|`[^`]*`|{_FLAG}")

# What can begin Markdown within a line. An `_` after a letter or digit cannot, and `[` covers links and images.
_INLINE_SYNTAX = re.compile(r"[\\`*\[\]<~|$]|&(?=#?\w+;)|(?<![^\W_])_")
_BLOCK_SYNTAX = re.compile(r"^(\d*)((?<=\d)[.)](?= |$)|(?<!\d)[#>]|(?<!\d)[-+](?=[ -]|$))")
# GitHub's Markdown makes links of bare addresses, whatever is escaped in them, unless they are code.
_ADDRESS = re.compile(r"((?:https?://|www\.|[\w.+-]+@)[^\s`]*[^\s`.,:;)])", re.IGNORECASE)


def with_jobs(text: str, names: Names) -> str:
    """Name the job beside each command in a message, and write each flag as that job's run config."""

    def translate(found: re.Match[str]) -> str:
        if found["switch"]:
            return f"{found['switch'].replace('-', '_')}: true"
        if not (command := found["command"]):
            return "shards" if found["option"] == "shard" else found["option"] or found[0]
        arguments = found["arguments"].split()
        if command in _SHOWN_BY_STATUS:
            return f"the asset {names.status.to_user_string()} (or {found[0]})"
        if arguments and not command.startswith("tables") and arguments[0] not in (names.workflow, "--repair"):
            return found[0]
        article = "The" if text.endswith(". ", 0, found.start()) else "the"
        return f"{article} job {names.of('repair' if '--repair' in arguments else _JOBS[command])} (or {found[0]})"

    return _REMEDY.sub(translate, text)


def markdown(text: str) -> str:
    """One line of text that Markdown shows literally. It escapes no more than it must: Dagster's lists show it raw."""
    parts = _ADDRESS.split(" ".join(text.split()))
    parts[::2] = [_INLINE_SYNTAX.sub(r"\\\g<0>", part) for part in parts[::2]]
    parts[1::2] = [f"`{address}`" for address in parts[1::2]]
    return _BLOCK_SYNTAX.sub(r"\1\\\2", "".join(parts))


def summary(lines: list[str]) -> str:
    if len(lines) > _MAX_LINES:
        lines = [*lines[:_MAX_LINES], f"And {len(lines) - _MAX_LINES:,} more: see `shardferry status`."]
    return "\n".join(lines)


def blocked_lines(entries: Iterable[Entry | None]) -> list[str]:
    return [f"{entry.facts.name} is blocked: {entry.blocked}" for entry in entries if entry and entry.blocked]


def trouble_lines(verb: str, troubles: Iterable[Trouble]) -> list[str]:
    """The streams on which a table has the same reason share one line."""
    streams = defaultdict(list)
    for table, stream, reason in troubles:
        streams[table, reason].append(stream)
    return [f"{table} {verb}{on_streams(where)}: {reason}" for (table, reason), where in streams.items()]


def by_member(texts: Mapping[str, str]) -> str:
    """What holds for a target table, given what holds for each member. It names only those that differ from most."""
    alike = defaultdict(list)
    for member, text in texts.items():
        alike[text].append(member)
    usual = max(alike, key=lambda text: len(alike[text]))
    others = [f"for {listed(members)}: {text}" for text, members in alike.items() if text != usual]
    if len(others) > _MAX_EXCEPTIONS:
        others[_MAX_EXCEPTIONS:] = [f"and {len(others) - _MAX_EXCEPTIONS:,} more: see `shardferry plan`"]
    return "; ".join([*others, f"for the others: {usual}"]) if others else usual


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def explain_partitions(streams: Sequence[Stream]) -> str:
    # db0_to_db0 would not show which name is the source's.
    example = next((stream for stream in streams if stream.source != stream.target), streams[0])
    return f"Each partition is a pair of shards: {example.key} holds the rows that go from {shard_pair(example)}."


def shard_pair(stream: Stream) -> str:
    return f"{shard_text(stream.source, 'source')} to {shard_text(stream.target, 'target')}"
