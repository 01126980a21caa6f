"""`check`: every problem, before any row moves."""

import logging

import typer

from shardferry.cli.options import AnyWorkflow, AsJson, ConfigPath, open_moves
from shardferry.cli.output import print_json, printable
from shardferry.errors import ConfigError
from shardferry.formatting import plural

_JSON_KEYS = ("level", "cause", "remedy", "workflow", "shard", "table")


def check(workflow: AnyWorkflow = None, config: ConfigPath = None, as_json: AsJson = False) -> None:
    """Run the preflight checks, and show each problem with its remedy. It changes no source or target."""
    from shardferry.cli.findings import finding_lines
    from shardferry.config import load_config
    from shardferry.cutover.preflight import colliding_ids, switch_obstacles
    from shardferry.cutover.rebalance_checks import rebalance_findings
    from shardferry.cutover.steps import SWITCH_WILL_REFUSE
    from shardferry.engine.blocked import blocked_findings
    from shardferry.planning import discovery
    from shardferry.planning.object_findings import object_findings
    from shardferry.planning.preflight import FurtherCheck, check_moves

    loaded = load_config(config)
    names = [loaded.workflow(workflow).name] if workflow else list(loaded.workflows)
    if not names:
        raise ConfigError(
            f"{loaded.path} has no workflow", remedy="Add one under `workflows`, with a source and target."
        )
    further: list[FurtherCheck] = [
        lambda move, catalog, _: object_findings(move, catalog),
        rebalance_findings,
        colliding_ids,
        switch_obstacles,
    ]
    # Silence discovery's warnings, which the findings repeat.
    logging.getLogger(discovery.__name__).setLevel(logging.ERROR)
    try:
        with open_moves(loaded.path, None) as moves:
            known = check_moves(moves, names, further)
            blocked = [finding for move in moves if move.name in names for finding in blocked_findings(move, known)]
            workflows = {move.name: move.workflow for move in moves}
            findings = sorted([*known, *blocked], key=lambda finding: finding.level)
    finally:
        logging.getLogger(discovery.__name__).setLevel(logging.NOTSET)
    errors = sum(finding.level == "error" for finding in findings)
    if as_json:
        listed = [{key: getattr(finding, key) for key in _JSON_KEYS} for finding in findings]
        print_json({"passed": not errors, "findings": listed})
    else:
        for line in finding_lines(findings, workflows):
            print(printable(line))
        found = f"{plural(errors, 'error')}, {plural(len(findings) - errors, 'warning')}"
        print(f"Checked {plural(len(names), 'workflow')}: {found}.")
        if refusals := sum(SWITCH_WILL_REFUSE in finding.cause for finding in findings):
            print(f"{plural(refusals, 'warning')} will stop `switch`, but not the copy.")
        if blocked:
            print(f"{plural(len(blocked), 'error')} came from the last run, and only the next run can clear that.")
    if errors:
        raise typer.Exit(1)
