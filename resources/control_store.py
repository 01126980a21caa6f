"""The control store, as a resource."""

import dagster as dg

from shardferry.resources.config import ConfigResource
from shardferry.state import ControlStore


class ControlStoreResource(dg.ConfigurableResource[ControlStore]):
    """The control store that the config names."""

    config: ConfigResource

    def open(self) -> ControlStore:
        """Use it as a context manager."""
        return ControlStore(self.config.load().state_url)
