"""Jobs, schedules and sensors, and the Definitions that hold them together with the assets."""

from shardferry.pipelines.build import build_definitions
from shardferry.pipelines.component import ShardferryAsset

__all__ = ["ShardferryAsset", "build_definitions"]
