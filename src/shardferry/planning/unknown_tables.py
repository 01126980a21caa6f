"""Exact names in a workflow's config that match no table of the source."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import get_args

from shardferry.errors import ConfigError
from shardferry.model.workflow import Workflow
from shardferry.patterns import TablePattern, split_name
from shardferry.state import FilterKind, TableFacts
from shardferry.suggestions import did_you_mean

# The keys that keep rows or values from the target.
_WITHHOLDING = (*get_args(FilterKind), "exclude_columns", "computed_columns")


def named_exactly(workflow: Workflow) -> Iterator[tuple[str, TablePattern]]:
    """Each pattern of the workflow that has no wildcard, with the config key that it stands under."""
    return ((key, pattern) for key, pattern in _patterns(workflow) if pattern.exact)


def unknown_tables(workflow: Workflow, facts: Mapping[str, TableFacts]) -> Iterator[ConfigError]:
    schemas, namesakes = workflow.source.schemas, defaultdict(list)
    for name in sorted(facts):
        namesakes[split_name(name, schemas)[0]].append(name)
    for key, pattern in _patterns(workflow):
        found = namesakes.get(pattern.name, ()) if pattern.exact else facts
        if not (pattern.exact or workflow.rename) or any(pattern.matches(name, schemas) for name in found):
            continue
        # Even with a wildcard: a mask or a filter under the target's name would otherwise do nothing, without a word.
        if key != "rename" and (pattern.exact or key in _WITHHOLDING) and (old := _renamed_to(workflow, pattern)):
            remedy = f"That is the target's name. Write the source's: {old}."
        elif not pattern.exact:
            continue
        elif found:
            known = {schema for name in facts for schema in split_name(name, schemas)[1]}
            remedy = f"Did you mean {next(iter(found))}? The source's schemas are {', '.join(sorted(known))}."
        elif key == "rename" and ":" in pattern.name:
            remedy = "Put a space after the colon."
        else:
            remedy = did_you_mean(pattern.name, namesakes) or (
                f"Correct it, or write {pattern}* for a table that is yet to come."
            )
        cause = f"{_origin(workflow, key, pattern)}{key} names {pattern}, and the source has no such table"
        yield ConfigError(cause, remedy=remedy, workflow=workflow.name)


def _patterns(workflow: Workflow) -> Iterator[tuple[str, TablePattern]]:
    sections = {"tables.include": workflow.include, "tables.ignore": workflow.ignore}
    sections |= {key: getattr(workflow, key).patterns for key in _WITHHOLDING}
    sections["rename"] = workflow.rename.patterns.patterns
    sections["spans"] = tuple(rule.table for rule in workflow.spans if rule.table)
    return ((key, pattern) for key, patterns in sections.items() for pattern in patterns)


def _renamed_to(workflow: Workflow, pattern: TablePattern) -> TablePattern | None:
    """The entry of `rename` whose new name the pattern matches, and whose own pattern is another."""
    entries = workflow.rename.patterns.entries
    return next((old for old, new in entries if new and old != pattern and pattern.matches(new.name)), None)


def _origin(workflow: Workflow, key: str, pattern: TablePattern) -> str:
    """The entry's file and line, and a colon, where they are known."""
    origins = {("rename", old): new.origin for old, new in workflow.rename.patterns.entries if new}
    origins |= {("computed_columns", old): each[0].origin for old, each in workflow.computed_columns.entries if each}
    return f"{origins[key, pattern]}: " if (key, pattern) in origins else ""
