"""Every transition of a flow, as a table. The expected values are those of the diagram in docs/architecture.md."""

from dataclasses import replace
from itertools import product

import pytest

from shardferry.engine import lifecycle
from shardferry.engine.lifecycle import (
    BeginCopy,
    Blocked,
    BuildIndexes,
    CatchUp,
    CopyChunk,
    DeleteStale,
    Wait,
    is_copied,
    next_action,
)
from shardferry.model.checkpoint import Checkpoint, Phase
from shardferry.model.flow import Flow, Stream
from shardferry.model.schema import Column, Table

COPYING, DELETING, CATCHING_UP, LIVE = Phase.COPYING, Phase.DELETING_STALE, Phase.CATCHING_UP, Phase.LIVE
KEYED = Table("t", (Column("id", "int"),), ("id",), "")
KEYLESS = replace(KEYED, key=())
FLOW = Flow("t", Stream("-", "-80"), ("filters", 7))
NOW = 100.0


def at(phase, **fields):
    return replace(Checkpoint(phase, KEYED, "filters", 7, 1.0, position="log:5", cursor="50"), **fields)


# The flow's circumstances, its checkpoint, and the action and state to expect.
ACTIONS = [
    ({}, None, BeginCopy, "waiting"),
    ({}, at(COPYING), CopyChunk, "copying"),
    ({}, at(DELETING), DeleteStale, "copying"),
    ({}, at(CATCHING_UP), CatchUp, "copying"),
    ({}, at(LIVE), CatchUp, "live"),
    ({"lacks_indexes": True}, at(LIVE), BuildIndexes, "indexing"),
    ({"lacks_indexes": True}, at(COPYING), CopyChunk, "copying"),
    ({"lacks_indexes": True}, at(CATCHING_UP), CatchUp, "copying"),
    # A long copy stops to apply changes.
    ({"catch_up_due": NOW - 1}, at(COPYING), CatchUp, "copying"),
    ({"catch_up_due": NOW - 1}, at(DELETING), CatchUp, "copying"),
    ({"catch_up_due": NOW}, at(COPYING), CopyChunk, "copying"),
    ({"catch_up_due": NOW - 1}, None, BeginCopy, "waiting"),
    # With `mode: snapshot` there is no log.
    ({"catch_up_due": NOW - 1}, at(COPYING, position=None), CopyChunk, "copying"),
    ({"catch_up_due": NOW - 1}, at(DELETING, position=None), DeleteStale, "copying"),
    ({}, at(LIVE, position=None), Wait, "live"),
    ({"lacks_indexes": True}, at(LIVE, position=None), BuildIndexes, "indexing"),
    # Other filters, or a resnapshot, outdate a copy in any phase.
    *(({}, at(phase, fingerprint="other"), BeginCopy, "waiting") for phase in Phase),
    *(({"lacks_indexes": True}, at(phase, generation=6), BeginCopy, "waiting") for phase in Phase),
]


@pytest.mark.parametrize(("circumstances", "checkpoint", "kind", "state"), ACTIONS)
def test_next_action(circumstances, checkpoint, kind, state):
    flow = replace(FLOW, **circumstances)
    action = next_action(flow, checkpoint, NOW)
    assert (type(action), action.state) == (kind, state)
    assert is_copied(flow, checkpoint) == (state in ("indexing", "live"))


HOLDS = [
    ({"switched": "s"}, Wait("s", "switched")),
    ({"paused": "p"}, Wait("p", "paused")),
    ({"paused": "p", "switched": "s"}, Wait("p", "paused")),
    ({"blocked": "b"}, Blocked("b")),
    ({"blocked": "b", "paused": "p", "switched": "s"}, Blocked("b")),
]


def test_a_hold_comes_before_any_work():
    for (circumstances, checkpoint, *_), (hold, expected) in product(ACTIONS, HOLDS):
        assert next_action(replace(FLOW, **circumstances, **hold), checkpoint, NOW) == expected


def test_the_tables_have_every_action():
    covered = {kind for *_, kind, _ in ACTIONS} | {type(action) for _, action in HOLDS}
    assert covered == set(lifecycle.Action.__subclasses__())


@pytest.mark.parametrize(
    ("checkpoint", "reason"),
    [
        (None, None),
        (at(LIVE, generation=6), "copying again, as asked"),
        (at(LIVE, generation=6, fingerprint="other"), "copying again, as asked"),
        (at(LIVE, fingerprint="other"), "copying again, since its filters or other settings have changed"),
    ],
)
def test_a_new_copy_says_why(checkpoint, reason):
    assert next_action(FLOW, checkpoint).reason == reason


@pytest.mark.parametrize(
    ("checkpoint", "phase"),
    [
        (at(COPYING), CATCHING_UP),
        (at(COPYING, position=None), LIVE),
        (at(COPYING, is_recopy=True), DELETING),
        (at(COPYING, is_recopy=True, position=None), DELETING),
        # A table without a key is replaced whole, so it has no stale rows.
        (at(COPYING, is_recopy=True, table=KEYLESS), CATCHING_UP),
        (at(DELETING, is_recopy=True), CATCHING_UP),
        (at(DELETING, is_recopy=True, position=None), LIVE),
    ],
)
def test_the_last_chunk_of_a_pass(checkpoint, phase):
    assert checkpoint.at_end_of_pass() == replace(checkpoint, phase=phase, cursor=None)


@pytest.mark.parametrize(("phase", "is_caught_up"), list(product(Phase, [False, True])))
def test_only_the_end_of_the_last_catch_up_makes_a_copy_live(phase, is_caught_up):
    expected = LIVE if (phase, is_caught_up) == (CATCHING_UP, True) else phase
    assert at(phase).after_changes("log:9", is_caught_up=is_caught_up) == at(expected, position="log:9")
