"""The config, its control store, and one workflow's servers, as resources."""

from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg
from pydantic import Field

from shardferry.config import Config, load_config
from shardferry.planning.move import Move
from shardferry.state import ControlStore


class ConfigResource(dg.ConfigurableResource[Config]):
    """shardferry.yaml. It is read where it is used, so its passwords stay out of Dagster's database."""

    path: str = Field(description="The config file.")

    def load(self) -> Config:
        return load_config(self.path)

    @staticmethod
    def holding(config: Config) -> "ConfigResource":
        """A resource that returns this config, which may have been changed in code, and never reads the file."""

        class LoadedConfigResource(ConfigResource):
            """A config that was loaded along with the definitions."""

            # The config is in a closure, since Dagster would store a field, passwords and all.
            def load(self) -> Config:
                return config

        return LoadedConfigResource(path=str(config.path))


class ControlStoreResource(dg.ConfigurableResource[ControlStore]):
    """The control store that the config names."""

    config: ConfigResource

    def open(self) -> ControlStore:
        return ControlStore(self.config.load().state_url)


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
