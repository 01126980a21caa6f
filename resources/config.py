"""The config, as a resource."""

import dagster as dg
from pydantic import Field

from shardferry.config import Config, load_config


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
