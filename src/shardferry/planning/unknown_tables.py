"""Exact names in a workflow's config that match no table of the source."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import get_args

from shardferry.errors import ConfigError
from shardferry.model.workflow import Workflow
from shardferry.patterns import TablePattern, split_name
from shardferry.state import FilterKind, TableFacts
from shardferry.suggestions import did_you_mean


def named_exactly(workflow: Workflow) -> Iterator[tuple[str, TablePattern]]:
    """Each pattern of the workflow that has no wildcard, with the config key that it stands under."""
    sections = {"tables.include": workflow.include, "tables.ignore": workflow.ignore}
    sections |= {
        key: getattr(workflow, key).patterns for key in (*get_args(FilterKind), "exclude_columns", "computed_columns")
    }
    sections["rename"] = workflow.rename.patterns.patterns
    sections["spans"] = tuple(rule.table for rule in workflow.spans if rule.table)
    return ((key, pattern) for key, patterns in sections.items() for pattern in patterns if pattern.exact)


def unknown_tables(workflow: Workflow, facts: Mapping[str, TableFacts]) -> Iterator[ConfigError]:
    schemas, namesakes = workflow.source.schemas, defaultdict(list)
    for name in sorted(facts):
        namesakes[split_name(name, schemas)[0]].append(name)
    for key, pattern in named_exactly(workflow):
        if not (found := namesakes.get(pattern.name)):
            remedy = did_you_mean(pattern.name, namesakes)
            remedy = remedy or f"Correct it, or write {pattern}* for a table that is yet to come."
        elif not any(pattern.matches(name, schemas) for name in found):
            known = {schema for name in facts for schema in split_name(name, schemas)[1]}
            remedy = f"Did you mean {found[0]}? The source's schemas are {', '.join(sorted(known))}."
        else:
            continue
        yield ConfigError(
            f"{key} names {pattern}, and the source has no such table", remedy=remedy, workflow=workflow.name
        )
