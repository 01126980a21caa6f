"""One workflow's servers, as a resource."""

from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg
from pydantic import Field

from shardferry.planning.move import Move
from shardferry.resources.config import ConfigResource
from shardferry.resources.control_store import ControlStoreResource


class ConnectionsResource(dg.ConfigurableResource[Move]):
    """A workflow's source shards, target shards and control store. A shard is connected to only when needed."""

    workflow: str = Field(description="The workflow's name in the config.")
    config: ConfigResource
    store: ControlStoreResource

    @contextmanager
    def open(self) -> Iterator[Move]:
        config = self.config.load()
        workflow = config.workflow(self.workflow)
        with self.store.open() as store:
            yield Move(workflow, store, others=config.workflows.values())
