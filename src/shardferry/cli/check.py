"""`check`: every problem, before any row moves."""

import logging
from collections import defaultdict

import typer

from shardferry.cli.options import AnyWorkflow, AsJson, ConfigPath, open_moves
from shardferry.cli.output import print_json, printable
from shardferry.errors import ConfigError
from shardferry.formatting import plural

_JSON_KEYS = ("level", "cause", "remedy", "workflow", "shard", "table")


def check(workflow: AnyWorkflow = None, config: ConfigPath = None, as_json: AsJson = False) -> None:
    """Run the preflight checks, and show each problem with its remedy. It changes no source or target."""
    from shardferry.config import load_config
    from shardferry.cutover.preflight import switch_obstacles
    from shardferry.cutover.rebalance_checks import rebalance_findings
    from shardferry.cutover.steps import SWITCH_WILL_REFUSE
    from shardferry.engine.blocked import blocked_findings
    from shardferry.planning import discovery
    from shardferry.planning.object_findings import object_findings
    from shardferry.planning.preflight import FurtherCheck, check_moves
    from shardferry.planning.split_changes import condensed

    loaded = load_config(config)
    names = [loaded.workflow(workflow).name] if workflow else list(loaded.workflows)
    if not names:
        raise ConfigError(
            f"{loaded.path} has no workflow", remedy="Add one under `workflows`, with a source and target."
        )
    further: list[FurtherCheck] = [
        lambda move, catalog, _: object_findings(move, catalog),
        rebalance_findings,
        switch_obstacles,
    ]
    # Silence discovery's warnings, which the findings repeat.
    logging.getLogger(discovery.__name__).setLevel(logging.ERROR)
    try:
        with open_moves(loaded.path, None) as moves:
            known = check_moves(moves, names, further)
            blocked = [finding for move in moves if move.name in names for finding in blocked_findings(move, known)]
            findings = sorted([*known, *blocked], key=lambda finding: finding.level)
    finally:
        logging.getLogger(discovery.__name__).setLevel(logging.NOTSET)
    errors = sum(finding.level == "error" for finding in findings)
    if as_json:
        listed = [{key: getattr(finding, key) for key in _JSON_KEYS} for finding in findings]
        print_json({"passed": not errors, "findings": listed})
    else:
        # Print each remedy once: shards on one server, and tables under one rule, have the same.
        causes = defaultdict(list)
        for each in condensed(findings, "check"):
            where = ", ".join(filter(None, [each.workflow, each.shard, each.table and f"table {each.table}"]))
            causes[each.level, each.remedy].append(f"{each.level}: {where}: {each.cause}")
        for (_, remedy), lines in causes.items():
            print(*map(printable, [*lines, *([f"  {remedy}"] if remedy else []), ""]), sep="\n")
        found = f"{plural(errors, 'error')}, {plural(len(findings) - errors, 'warning')}"
        print(f"Checked {plural(len(names), 'workflow')}: {found}.")
        if refusals := sum(SWITCH_WILL_REFUSE in finding.cause for finding in findings):
            print(f"{plural(refusals, 'warning')} will stop `switch`, but not the copy.")
    if errors:
        raise typer.Exit(1)
