"""A command's steps and refusals. Every change is a step, and a dry run notes the step without taking it."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import ParamSpec, TypeVar

from shardferry.errors import ConfigError, ShardferryError
from shardferry.model.findings import Finding
from shardferry.planning.split_changes import causes_by_remedy

TIMEOUT_SECONDS = 30.0
SWITCH_WILL_REFUSE = "`switch` will refuse"
_NAMES_SHOWN = 8
_REASONS_SHOWN = 20
_P = ParamSpec("_P")
_Result = TypeVar("_Result")


@dataclass
class Steps:
    """The steps that a command took, or would take. With no steps, there was nothing to do."""

    dry_run: bool = False
    # Called with each step before it is taken.
    observer: Callable[[str], None] | None = field(default=None, repr=False)
    taken: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # How long neither side took writes.
    pause_seconds: float | None = None

    def take(self, what: str, action: Callable[_P, _Result], *args: _P.args, **kwargs: _P.kwargs) -> _Result | None:
        """Note the step, and call `action` with these arguments. A dry run calls nothing, and returns None."""
        if self.observer:
            self.observer(what)
        self.taken.append(what)
        return None if self.dry_run else action(*args, **kwargs)


def refuse(
    command: str, reasons: Iterable[str], kind: type[ShardferryError] = ShardferryError, remedy: str | None = None
) -> None:
    """Raise an error that lists the reasons, if there are any."""
    reasons = [*dict.fromkeys(reasons)]
    if len(reasons) > _REASONS_SHOWN:
        reasons[_REASONS_SHOWN:] = [f"and {len(reasons) - _REASONS_SHOWN} more"]
    if reasons:
        lines = "".join(f"\n- {_sentence(reason)}" for reason in reasons)
        raise kind(f"cannot {command}:{lines}" + (f"\n{remedy}" if remedy else ""))


def _sentence(text: str) -> str:
    """An SQL statement at the end keeps its semicolon alone, so that it can be pasted."""
    return text if text.endswith(";") else f"{text.rstrip('.')}."


def warn_of(steps: Steps, findings: Iterable[Finding]) -> None:
    """Add findings to a command's warnings. Those with one remedy stand together, and the last of them has it."""
    once = dict.fromkeys(replace(finding, shard=None) for finding in findings)
    for remedy, (*others, last) in causes_by_remedy(once).items():
        steps.warnings += [*others, f"{last}. {remedy.rstrip('.')}" if remedy else last]


def require_consent(command: str, losses: list[str], remedy: str, steps: Steps, *, is_given: bool) -> None:
    """Refuse to remove the last copy of some data, unless --allow-data-loss `is_given`."""
    if not is_given:
        refuse(command, losses, ConfigError, remedy)
    steps.warnings += [f"--allow-data-loss was given, though {loss.rstrip('.')}" for loss in dict.fromkeys(losses)]


def listed(names: Collection[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join([*names][:_NAMES_SHOWN]) + more
