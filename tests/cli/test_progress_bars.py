from shardferry.cli.progress import progress_bars
from shardferry.errors import TransientError
from shardferry.planning.move import Move
from shardferry.state import StreamStatus
from support.sqlite import Files


def test_an_outage_of_the_control_store_does_not_end_the_run(tmp_path):
    """The bars read the catalog in the thread that iterates the engine's events, where an error would stop it."""
    shown = []

    def unreachable(_):
        raise TransientError("the control store cannot be reached")

    def events():
        for rows in range(3):
            yield StreamStatus("t", "-", "-", "copying", rows=rows)
            shown.append(rows)

    with Files(tmp_path).move() as move, progress_bars() as bars:
        assert bars.show(Move(move.workflow, move.store, catalogs=unreachable), events()) == []
    assert shown == [0, 1, 2]
