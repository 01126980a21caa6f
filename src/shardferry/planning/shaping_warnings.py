"""Slips in `computed_columns` and `rename` that leave a config valid. `check` and `run` both warn of them."""

import re
from collections.abc import Iterator
from difflib import get_close_matches

from shardferry.model.findings import Finding
from shardferry.planning.catalog import Catalog
from shardferry.planning.columns import known_columns

# How alike two column names must be, as difflib measures it.
_MISSPELLING = 0.75
# Not PostgreSQL's $TAG$ quotes.
_BARE_VARIABLE = re.compile(r"\$([A-Z][A-Z0-9_]++)(?!\$)")


def shaping_warnings(catalog: Catalog) -> list[Finding]:
    return [*_unmatched_patterns(catalog), *_lost_variables(catalog), *_misspelled_replacements(catalog)]


def _unmatched_patterns(catalog: Catalog) -> Iterator[Finding]:
    workflow = catalog.workflow
    for key, patterns in (("computed_columns", workflow.computed_columns), ("rename", workflow.rename.patterns)):
        for pattern in patterns.patterns if catalog.entries else ():
            if not (pattern.exact or any(workflow.matching([pattern], name) for name in catalog.entries)):
                cause = f"no table matches {pattern} in {key}, so that entry does nothing"
                yield Finding("warning", cause, "Correct it, unless its tables are yet to come.")


def _lost_variables(catalog: Catalog) -> Iterator[Finding]:
    """A hash without its salt can be reversed by trying likely values."""
    for each in (each for _, written in catalog.workflow.computed_columns.entries for each in written or ()):
        subject = f"{each.origin}: computed column {each.column}"
        if bare := _BARE_VARIABLE.search(each.template):
            yield Finding("warning", f"{subject} has {bare[0]} as plain text", f"For a variable, write ${{{bare[1]}}}.")
        if each.template != each.sql == re.sub(r"\$\{[^}]*\}", "", each.template):
            yield Finding("warning", f"{subject} has a variable that is empty", "Set it, or take it out.")


def _misspelled_replacements(catalog: Catalog) -> Iterator[Finding]:
    """A mask under a misspelled name is added as a new column, beside the raw one."""
    for table, spec in catalog.planned.items():
        facts = catalog.entries[table].facts
        for each in known_columns(facts, spec.expressions):
            name = each.column.name
            copied = [c for c in each.inputs if c.lower() not in spec.excluded and c.lower() not in name.lower()]
            if not facts.find_column(name) and (meant := get_close_matches(name, copied, 1, _MISSPELLING)):
                cause = f"computed column {name} is added beside {meant[0]}, whose values are copied as they are"
                yield Finding("warning", cause, f"To replace {meant[0]}, give it that very name.", table=table)
