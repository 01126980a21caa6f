"""The control store, as a resource."""

import dagster as dg

from shardferry.errors import ConfigError
from shardferry.resources.config import ConfigResource
from shardferry.state import ControlStore


class ControlStoreResource(dg.ConfigurableResource[ControlStore]):
    """The control store that the config names."""

    config: ConfigResource

    def open(self) -> ControlStore:
        """Use it as a context manager."""
        return ControlStore(self.config.load().state_url)


def require_shared_store(url: str, spreader: str, *, example: str = "postgresql://user:${PASSWORD}@host/db") -> None:
    """Each machine would make a SQLite file of its own, and know nothing of the others' filters, leases or cutovers."""
    if url.startswith("sqlite"):
        raise ConfigError(
            f"{spreader} may run this on several machines, which cannot share a control store in SQLite",
            remedy=f"Keep it in PostgreSQL: set `state: {example}` in the config. See docs/deployment.md.",
        )
