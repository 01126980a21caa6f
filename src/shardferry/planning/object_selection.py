"""Which of a database's views, routines and events go with a workflow's tables. It asks no server."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from shardferry.model.objects import Inventory, ObjectName, SchemaObject
from shardferry.model.workflow import Workflow
from shardferry.planning.catalog import Catalog


def merged(inventories: Mapping[str, Inventory]) -> Inventory:
    """The objects of several shards, which are given by name, as those of one database."""
    (first_shard, first), *others = inventories.items()
    found = {item.id: (first_shard, item) for item in first.objects}
    for shard, inventory in others:
        for item in inventory.objects:
            known_on, known = found.setdefault(item.id, (shard, item))
            if known.problem is None and not known.has_text_of(item):
                problem = item.problem or f"source shards {known_on} and {shard} disagree on its definition"
                found[item.id] = shard, replace(known, problem=problem, remedy=item.remedy or "Make them equal.")
    hidden = {kind: finding for each in inventories.values() for kind, finding in each.hidden.items()}
    tables = frozenset[str]().union(*(each.tables for each in inventories.values()))
    return replace(first, objects=tuple(item for _, item in found.values()), tables=tables, hidden=hidden)


def select_objects(catalog: Catalog, source: Inventory) -> list[SchemaObject]:
    """All but the triggers, each after those that it needs. One that stays behind has the reason as its `problem`."""
    workflow, chosen = catalog.workflow, {*catalog.chosen, *catalog.compared}
    objects = _in_order(source, (item for item in source.objects if item.kind != "trigger"))
    named, is_whole = _named(workflow, source, chosen), not staying_tables(catalog, source)

    def why_not(item: SchemaObject) -> str | None:
        tables = tables_reached(source, item)
        if ignored := workflow.matching(workflow.ignore, item.name):
            return f"it is ignored by {ignored[0]}"
        if named is not None and item.id not in named:
            return "no pattern in tables.include matches it"
        if staying := sorted(tables - chosen):
            return f"it needs table {staying[0]}, which the workflow does not move"
        if renamed := sorted(name for name in tables if catalog.target_of(name).name != name):
            return f"it needs table {renamed[0]}, which is named {catalog.target_of(renamed[0]).name} on the target"
        if item.kind == "event" and item.source and not tables and not is_whole and named is None:
            return "it names none of the tables that the workflow moves"
        return None

    return [replace(item, problem=why, remedy=None) if (why := why_not(item)) else item for item in objects]


def staying_tables(catalog: Catalog, inventory: Inventory) -> set[str]:
    """The application's tables that the workflow does not move."""
    entries = catalog.entries
    rest = inventory.tables - {*catalog.chosen, *catalog.compared}
    return {name for name in rest if name not in entries or not entries[name].facts.left_out}


def tables_reached(inventory: Inventory, item: SchemaObject) -> set[str]:
    """The tables of its own database that the object uses, itself or through others."""
    needs = (name for each in inventory.reached_from(item) for name in each.needs)
    return {name.name for name in needs if name.kind == "table" and not name.database}


def _named(workflow: Workflow, source: Inventory, tables: Collection[str]) -> set[ObjectName] | None:
    """The objects that `include` chooses, with all that they and the tables' triggers need.

    None unless it has a pattern that matches objects and no table. A list of tables says nothing about objects.
    """
    objects = [item for item in source.objects if item.kind != "trigger"]
    for_tables = {pattern for table in source.tables for pattern in workflow.matching(workflow.include, table)}
    for_objects = [pattern for pattern in workflow.include if pattern not in for_tables]
    if not any(workflow.matching(for_objects, item.name) for item in objects):
        return None
    roots = [item for item in objects if workflow.matching(workflow.include, item.name)]
    roots += [trigger for trigger in source.of_kind("trigger") if trigger.table in tables]
    return {each.id for item in roots for each in source.reached_from(item)}


def _in_order(source: Inventory, objects: Iterable[SchemaObject]) -> Iterator[SchemaObject]:
    """Procedures may call one another in a circle, which is then cut anywhere: the server does not mind their order."""
    seen: set[ObjectName] = set()

    def visit(item: SchemaObject) -> Iterator[SchemaObject]:
        if item.id not in seen:
            seen.add(item.id)
            for needed in filter(None, map(source.find, item.needs)):
                yield from visit(needed)
            yield item

    for item in objects:
        yield from visit(item)
