"""Which side takes a workflow's writes, and what a switch still waits for. It asks only the control store."""

from collections import defaultdict
from collections.abc import Sequence

from shardferry.cutover.checks import unready_flows
from shardferry.cutover.obstacles import merged_tables
from shardferry.cutover.route_hook import HOOK_DUE, again
from shardferry.cutover.shard_groups import plan_handover
from shardferry.cutover.steps import listed
from shardferry.engine.status import TableView
from shardferry.formatting import shard_text, tenants_text
from shardferry.model.workflow import Workflow
from shardferry.planning.catalog import Catalog
from shardferry.planning.move import Move
from shardferry.state.cutovers import Cutover
from shardferry.verify import unverified


def can_switch(workflow: Workflow) -> bool:
    return workflow.target.capabilities.cuts_over and workflow.mode == "stream"


def who_takes_writes(catalog: Catalog) -> str:
    """One sentence."""
    workflow, cutover = catalog.workflow, catalog.cutover
    source, target = f"{workflow.source.name} (the source)", f"{workflow.target.name} (the target)"
    if not can_switch(workflow):
        # Another workflow may have moved them away from its source.
        return f"This workflow only reads {workflow.source.name}, and never moves the application's writes."
    if catalog.disagreement:
        return "It is not known which side takes the writes: the fences disagree with the control store."
    if handover := cutover.handover:
        return (
            f"A {handover.command} is under way or was interrupted, so it may be that neither side takes the writes"
            f" of {shard_text(listed(handover.sources), 'source')}."
        )
    if workflow.tenants and len(cutover.sources) in (0, len(workflow.giving.shards)):
        return f"{target if cutover.sources else source} takes the writes of {tenants_text(workflow.tenants)}."
    if not cutover.sources:
        return f"{source} takes the writes."
    if rest := [shard.name for shard in workflow.giving.shards if shard.name not in cutover.sources]:
        if workflow.shares_databases:
            switched = listed(cutover.sources)
            return f"The rows that leave source shard {switched} are switched, and those of {listed(rest)} are not."
        return f"{target} takes the writes on shard {listed(cutover.targets)}, and {source} on shard {listed(rest)}."
    return f"{target} takes the writes."


def lasting_fence(workflow: Workflow, cutover: Cutover) -> str | None:
    """What to say of a completed move for as long as its fence stands on a source."""
    if not cutover.is_completed or cutover.is_unfenced or not workflow.keeps_sources:
        return None
    return (
        "The source still refuses writes to the moved keys, by triggers that run as shardferry's account. Keep that"
        f" account's privileges, and this workflow in the config, until `shardferry complete {workflow.name}"
        " --unfence`."
    )


def hook_note(catalog: Catalog) -> str | None:
    if not catalog.is_hook_due or catalog.cutover.handover:
        return None
    return f"{HOOK_DUE.capitalize()}: run `shardferry {again(catalog)} {catalog.workflow.name}`."


def notices(catalog: Catalog) -> list[str]:
    """Sentences for a status, beside its tables' states."""
    tenants = who_takes_writes(catalog) if catalog.workflow.tenants else None
    return [*filter(None, [tenants, hook_note(catalog), lasting_fence(catalog.workflow, catalog.cutover)])]


def missing_for_switch(move: Move, tables: Sequence[TableView]) -> list[str] | None:
    """What `switch` would refuse for before it asks a server. None if there is nothing that it could switch."""
    catalog = move.catalog(fresh=False)
    if not can_switch(move.workflow) or catalog.cutover.ending:
        return None
    handover = plan_handover(catalog, catalog.cutover, "switch")
    if handover is None:
        return None
    streams = [stream for stream in catalog.streams if stream.source in handover.sources]
    alike = defaultdict(list)
    for name, what in unready_flows(catalog, handover, tables, unverified(move, streams)):
        alike[what].append(name)
    missing = [*map(str, catalog.mistakes)] if catalog.chosen else ["There are no tables"]
    missing += merged_tables(catalog)
    for what, names in alike.items():
        missing.append(f"{names[0]} {what}" if len(names) == 1 else f"Each of {listed(names)} {what}")
    return missing
