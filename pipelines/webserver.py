"""The three things that the sensor asks of Dagster's webserver."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from http.client import HTTPException
from typing import Any
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, Request, build_opener

import dagster as dg

from shardferry.config import DagsterSettings
from shardferry.errors import ServerError

# Set by `shardferry dev`, whose webserver need not be the one in the config.
URL_VARIABLE = "SHARDFERRY_DEV_URL"
DIGEST_LABEL = "definitions"
# Dagster gives a whole tick 60 s.
_SECONDS, _RELOAD_SECONDS = 10.0, 30.0

_DIGEST = """query($sensor: SensorSelector!) { answer: sensorOrError(sensorSelector: $sensor) {
  __typename ... on Error { message }
  ... on Sensor { metadataEntries { label ... on TextMetadataEntry { text } } } } }"""
_RELOAD = """mutation($location: String!) { answer: reloadRepositoryLocation(repositoryLocationName: $location) {
  __typename ... on Error { message }
  ... on WorkspaceLocationEntry { locationOrLoadError { ... on PythonError { message } } } } }"""
_BACKFILL = """mutation($params: LaunchBackfillParams!) { answer: launchPartitionBackfill(backfillParams: $params) {
  __typename ... on Error { message } ... on LaunchBackfillSuccess { backfillId } } }"""


class UnansweredError(ServerError):
    """The request was sent, and may yet take effect."""


@dataclass(frozen=True)
class Webserver:
    """Each method raises ServerError if it cannot be reached, or refuses."""

    url: str
    location: str
    repository: str
    headers: Mapping[str, str] = field(repr=False)

    def digest(self, sensor: str) -> str | None:
        """Of the definitions that it shows."""
        selector = {"repositoryLocationName": self.location, "repositoryName": self.repository, "sensorName": sensor}
        entries = self._ask(_DIGEST, {"sensor": selector}, "Sensor")["metadataEntries"]
        return next((entry.get("text") for entry in entries if entry["label"] == DIGEST_LABEL), None)

    def reload(self) -> None:
        entry = self._ask(_RELOAD, {"location": self.location}, "WorkspaceLocationEntry", _RELOAD_SECONDS)
        if message := (entry["locationOrLoadError"] or {}).get("message"):
            raise ServerError(f"the code location {self.location} did not load: {message}")

    def backfill(self, partitions: Mapping[dg.AssetKey, Sequence[str]], tags: Mapping[str, str], title: str) -> str:
        """Returns the backfill's id."""
        selectors = [
            {"assetKey": {"path": list(asset.path)}, "partitions": {"ranges": [{"start": k, "end": k} for k in keys]}}
            for asset, keys in partitions.items()
        ]
        pairs = [{"key": key, "value": value} for key, value in tags.items()]
        params = {"partitionsByAssets": selectors, "tags": pairs, "title": title}
        return str(self._ask(_BACKFILL, {"params": params}, "LaunchBackfillSuccess")["backfillId"])

    def _ask(self, query: str, variables: Mapping[str, Any], expected: str, seconds: float = _SECONDS) -> Any:
        body = json.dumps({"query": query, "variables": variables}).encode()
        request = Request(f"{self.url}/graphql", body, {"Content-Type": "application/json"})
        for name, value in self.headers.items():
            # They may hold a token, which must not follow a redirect to another host.
            request.add_unredirected_header(name, value)
        is_local = urlsplit(self.url).hostname in ("127.0.0.1", "::1", "localhost")
        try:
            with build_opener(ProxyHandler({} if is_local else None)).open(request, timeout=seconds) as response:
                reply = json.load(response)
            answer = (reply.get("data") or {}).get("answer") or reply["errors"][0]
        except TimeoutError:
            raise UnansweredError(f"the webserver at {self.url} did not answer in {seconds:.0f} s") from None
        except (OSError, HTTPException) as error:
            raise ServerError(
                f"the webserver at {self.url} cannot be reached ({getattr(error, 'reason', error)})",
                remedy="Correct `dagster.url` in the config, or set it to null if there is none.",
            ) from None
        except (ValueError, LookupError, AttributeError):
            # The error's own text may quote a header.
            raise ServerError(
                f"{self.url} did not answer as Dagster's webserver does",
                remedy="Check `dagster.url` and `dagster.headers` in the config.",
            ) from None
        if answer.get("__typename") != expected:
            raise ServerError(
                f"the webserver at {self.url} refused: {answer.get('message') or answer.get('__typename')}",
                remedy="Check `dagster.url` and `dagster.location` in the config.",
            )
        return answer


def find_webserver(settings: DagsterSettings, context: dg.SensorEvaluationContext) -> Webserver | None:
    origin, own_url = context.code_location_origin, os.environ.get(URL_VARIABLE)
    url, location = own_url or settings.url, settings.location or (origin and origin.location_name)
    if not url or not location:
        return None
    return Webserver(url, location, context.repository_name or "__repository__", {} if own_url else settings.headers)
