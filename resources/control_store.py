"""The control store, as a resource."""

import dagster as dg

from shardferry.resources.config import ConfigResource
from shardferry.state import ControlStore


class ControlStoreResource(dg.ConfigurableResource[ControlStore]):
    """The control store that the config names."""

    config: ConfigResource

    def open(self) -> ControlStore:
        return ControlStore(self.config.load().state_url)
