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
        """Gives this very config, which may have been changed in code, and does not read the file again."""

        class LoadedConfigResource(ConfigResource):
            """A config that was loaded along with the definitions."""

            # In a closure, since Dagster stores a resource's fields.
            def load(self) -> Config:
                return config

        return LoadedConfigResource(path=str(config.path))
