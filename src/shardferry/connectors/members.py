"""What every target says of the members of a merged table."""

from collections.abc import Sequence

from shardferry.errors import TableError
from shardferry.model.findings import Finding


def former_members(merged: str, members: Sequence[str], condition: str) -> Finding:
    """For rows whose source table was dropped, renamed or ignored, or has been given another name by `rename`."""
    cause = f"the merged table {merged} keeps the rows of {', '.join(members)}, which no longer get changes there"
    return Finding("warning", cause, f"If they are not wanted, delete those where {condition}.")


def waits_for_older_member(merged: str, member: str) -> TableError:
    """A new member leaves any change of the table's columns to the older members.

    Only their history tells a renamed column from a dropped one, and what an added one holds. Without it they would
    all be copied again, and the rows that no source has any more would lose a renamed column's values.
    """
    return TableError(
        f"it is new in the merged table {merged}, which has yet to follow a change of {member}'s columns",
        remedy=f"It goes on by itself once {member} has caught up.",
    )
