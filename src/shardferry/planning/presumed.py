"""Presume the tables that the config names, so that they have Dagster assets whatever is known of them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from shardferry.errors import TableError
from shardferry.model.ancestry import ParentLink
from shardferry.model.schema import Column, ForeignKey, UniqueIndex
from shardferry.model.workflow import Workflow
from shardferry.patterns import qualified, split_name
from shardferry.planning.catalog import Catalog, build_catalog
from shardferry.sharding import Bucketed, Child, Rule, Sharded
from shardferry.state import Choice, TableFacts

_DEFAULT_SCHEMA = "public"
# Stands for the columns of a foreign key that only the source can name. Users read it in the table's rule.
_UNKNOWN_JOIN = (("its foreign key", "key"),)


def with_named_tables(catalog: Catalog) -> Catalog:
    """Add a plan for each target table that the config names and that has none, as if it had the config's columns.

    Those are the tables that `include` names exactly, and the new names in `rename`. That covers a source that has not
    been listed, a cancelled move, and a table that is removed or dropped. The added facts have no columns. The result
    is for definitions only: nothing may be copied by it.
    """
    workflow, namesakes = catalog.workflow, defaultdict(list)
    for name in catalog.entries:
        namesakes[split_name(name, workflow.source.schemas)[0]].append(name)
    renamed = [pattern for pattern, new in workflow.rename.patterns.entries if new]
    names: set[str] = set()
    for pattern in (*(p for p in workflow.include if p.exact), *(p for p in renamed if not p.has_wildcard)):
        known = [name for name in namesakes[pattern.name] if pattern.matches(name, workflow.source.schemas)]
        names.update(known or [_table_name(workflow, pattern.schema, pattern.name)])
    # A table that is named like the pattern, as `orders_*`, stands in for a merged table's members.
    stand_ins = {_table_name(workflow, each.schema_text, each.name) for each in renamed if each.has_wildcard}
    # A view or a routine that `include` names is no table.
    names -= {name for name, entry in catalog.entries.items() if entry.facts.is_object}
    names = {name for name in names | stand_ins if catalog.target_of(name).name not in catalog.by_target}
    choices = dict.fromkeys(stand_ins, Choice(wanted=True))
    presumed = build_catalog(workflow, _presumed_facts(workflow, names), choices, {}, discovered=False).entries
    added = {name: replace(presumed[name], facts=TableFacts(name, ())) for name in names if presumed[name].spec}
    return replace(catalog, entries=dict(sorted({**catalog.entries, **added}.items()))) if added else catalog


def _table_name(workflow: Workflow, schema: str | None, name: str) -> str:
    return qualified(schema or _DEFAULT_SCHEMA, name) if workflow.source.capabilities.has_schemas else name


def _presumed_facts(workflow: Workflow, names: set[str]) -> dict[str, TableFacts]:
    """The tables and their ancestors, with the columns and keys that their rules need."""
    rules: dict[str, list[Rule | Child]] = {}
    waiting = [*names]
    while waiting:
        if (table := waiting.pop()) not in rules:
            rules[table] = [*_rules(workflow, table)]
            waiting += (rule.parent for rule in rules[table] if isinstance(rule, Child))
    links = {table: _links(own) for table, own in rules.items()}
    referred_keys = defaultdict(list)
    for link in (link for own in links.values() for link in own):
        referred_keys[link.parent].append(link.parent_columns)
    has_text_tenants = not all(tenant.removeprefix("-").isdecimal() for tenant in workflow.tenants)
    texts, facts = _text_columns(rules, links, has_text_tenants), {}
    for table, own in rules.items():
        groups = [*workflow.exclude_columns.all(table, workflow.source.schemas), *referred_keys[table]]
        groups += [rule.columns for rule in own if isinstance(rule, Sharded)] + [link.columns for link in links[table]]
        columns = {name.lower(): name for group in groups for name in group}
        # Of two joins to one parent, the target's is the one that needs a foreign key.
        keys = {k.parent: ForeignKey(k.parent, k.columns, k.parent, k.parent_columns) for k in links[table]}
        facts[table] = TableFacts(
            table,
            # Beyond what a vindex can take, pruning asks only whether a type is the same on both sides.
            tuple(Column(name, "text" if (table, lower) in texts else "bigint") for lower, name in columns.items()),
            foreign_keys=tuple(keys.values()),
            unique_indexes=tuple(UniqueIndex(None, key) for key in referred_keys[table]),
        )
    return facts


def _rules(workflow: Workflow, table: str) -> Iterator[Rule | Child]:
    """The source's first. A target's rules are written with the target's names, and are given with the source's."""
    source, target, rename = workflow.source, workflow.target, workflow.rename
    for keyspace, name in ((source, table), (target, rename.target_of(table).name)):
        try:
            rule = keyspace.sharding and keyspace.sharding.rule_for(name, keyspace.schemas | source.schemas)
        except TableError:
            continue  # Planning meets the same error, and gives it as the table's reason.
        if isinstance(rule, Child) and keyspace is target:
            yield replace(rule, parent=rename.on_source(rule.parent))
        elif rule:
            yield rule


def _links(rules: list[Rule | Child]) -> list[ParentLink]:
    """A rule without `join` is presumed to mean the other side's, if that names the same parent."""
    children = [rule for rule in rules if isinstance(rule, Child)]
    written = {rule.parent: rule.join for rule in children if rule.join}
    joins = ((rule.parent, rule.join or written.get(rule.parent, _UNKNOWN_JOIN)) for rule in children)
    return [ParentLink(tuple(c for c, _ in join), parent, tuple(c for _, c in join)) for parent, join in joins]


def _text_columns(
    rules: dict[str, list[Rule | Child]], links: dict[str, list[ParentLink]], has_text_tenants: bool
) -> set[tuple[str, str]]:
    """Each table and lower-cased column that holds texts, by `owns` or `tenants`, or is joined to one that does."""
    texts = {
        (table, rule.columns[0].lower())
        for table, own in rules.items()
        for rule in own
        if isinstance(rule, Sharded) and rule.columns and (has_text_tenants or _owns_texts(rule))
    }
    joined = [
        {(table, ours.lower()), (link.parent, theirs.lower())}
        for table, own in links.items()
        for link in own
        for ours, theirs in zip(link.columns, link.parent_columns)
    ]
    while more := {column for pair in joined if pair & texts for column in pair} - texts:
        texts |= more
    return texts


def _owns_texts(rule: Sharded) -> bool:
    vindex = rule.vindex
    return isinstance(vindex, Bucketed) and not (
        vindex.count or vindex.ownership is None or vindex.ownership.is_numeric
    )
