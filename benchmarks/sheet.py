"""The figures of one case, and the goals that they are held to."""

import statistics
from dataclasses import dataclass, field
from typing import Any


class WrongResult(Exception):
    """A program ended well, and what it made is not what it should be."""


def require_equal(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise WrongResult(f"{what}: found {found}, expected {expected}")


@dataclass
class Sheet:
    work: str = ""
    # By name, which ends in the unit: one value for each run.
    samples: dict[str, list[float]] = field(default_factory=dict)
    # Whether --add or --saved-peers brought runs of different sittings together.
    is_pieced: bool = False
    goals: list[dict[str, Any]] = field(default_factory=list)

    def record(self, name: str, value: float) -> None:
        self.samples.setdefault(name, []).append(round(float(value), 4))

    def median(self, name: str) -> float:
        return statistics.median(self.samples[name])

    def at_least(self, name: str, value: float, bound: float) -> None:
        self.goals.append({"name": name, "value": round(value, 3), "at least": bound, "holds": value >= bound})

    def at_most(self, name: str, value: float, bound: float) -> None:
        self.goals.append({"name": name, "value": round(value, 3), "at most": bound, "holds": value <= bound})

    def outruns(self, peer: str, ratio: float, ours: str = "shardferry") -> None:
        self.at_least(f"{ours}, times as fast as {peer}", self.median(f"{peer}, s") / self.median(f"{ours}, s"), ratio)

    def __str__(self) -> str:
        lines = [self.work]
        for name, values in self.samples.items():
            lines.append(f"  {name:<58}{self.median(name):>14,.2f}   ({min(values):,.2f} to {max(values):,.2f})")
        for goal in self.goals:
            bound = "at least" if "at least" in goal else "at most"
            verdict = "holds" if goal["holds"] else "MISSED"
            lines.append(f"  {goal['name']:<58}{goal['value']:>14,.2f}   {bound} {goal[bound]}: {verdict}")
        return "\n".join(lines)
