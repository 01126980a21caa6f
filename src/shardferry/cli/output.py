"""Tables, figures and JSON on standard output."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_json_by_workflow(reports: Mapping[str, Mapping[str, Any]], named: str | None) -> None:
    """The report of the workflow that was named; or, when none was, all of them under `workflows`."""
    print_json({"workflows": reports} if named is None else reports[named])


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], *, right: Sequence[str] = ()) -> None:
    """Nothing is cut or wrapped, so that a name or a remedy can be copied and searched for."""
    cells = [[printable("" if cell is None else str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    for number, row in enumerate(cells):
        padded = (cell.rjust(w) if name in right else cell.ljust(w) for cell, w, name in zip(row, widths, header))
        line = "  ".join(padded).rstrip()
        print(f"\x1b[1m{line}\x1b[0m" if number == 0 and sys.stdout.isatty() else line)


def printable(text: str) -> str:
    """Names and values come from users' databases, so escape their control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else " " if c.isspace() else ascii(c)[1:-1] for c in text)
