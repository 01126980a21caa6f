"""The sensor's GraphQL requests to Dagster's webserver: read the digest of its definitions, and reload them."""

import os
import ssl
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import dagster as dg
import requests

from shardferry.config import DagsterSettings
from shardferry.errors import ServerError

# Set by `shardferry dev`, whose webserver need not be the one in the config.
URL_VARIABLE = "SHARDFERRY_DEV_URL"
DIGEST_LABEL = "definitions"
# Dagster gives a whole tick 60 s.
_SECONDS, _RELOAD_SECONDS = 10.0, 30.0
_STARTING = "That is expected while `shardferry dev` starts."
_STARTING_OR_WRONG_URL = (
    "If it is still starting, wait. Otherwise correct `dagster.url` in the config, or set it to null if there is none."
)

_DIGEST = """query($sensor: SensorSelector!) { answer: sensorOrError(sensorSelector: $sensor) {
  __typename ... on Error { message }
  ... on Sensor { metadataEntries { label ... on TextMetadataEntry { text } } } } }"""
_RELOAD = """mutation($location: String!) { answer: reloadRepositoryLocation(repositoryLocationName: $location) {
  __typename ... on Error { message }
  ... on WorkspaceLocationEntry { locationOrLoadError { ... on PythonError { message } } } } }"""


class UnansweredError(ServerError):
    """A time-out after the request was sent, so the request may yet take effect."""


@dataclass(frozen=True)
class Webserver:
    """A client of Dagster's webserver. Each method raises ServerError if the server is unreachable, or refuses."""

    url: str
    location: str
    repository: str
    headers: Mapping[str, str] = field(repr=False)

    def digest(self, sensor: str) -> str | None:
        """The digest of the definitions that the webserver shows."""
        selector = {"repositoryLocationName": self.location, "repositoryName": self.repository, "sensorName": sensor}
        entries = self._ask(_DIGEST, {"sensor": selector}, "Sensor")["metadataEntries"]
        return next((entry.get("text") for entry in entries if entry["label"] == DIGEST_LABEL), None)

    def reload(self) -> None:
        entry = self._ask(_RELOAD, {"location": self.location}, "WorkspaceLocationEntry", _RELOAD_SECONDS)
        if message := (entry["locationOrLoadError"] or {}).get("message"):
            raise ServerError(f"the code location {self.location} did not load: {message}")

    def _ask(self, query: str, variables: Mapping[str, Any], expected: str, seconds: float = _SECONDS) -> Any:
        callers_error = sys.exception()
        try:
            response = self._post({"query": query, "variables": variables}, seconds)
            # A 301, 302 or 303, as to a login page, is reported below as an answer that is not Dagster's.
            if response.status_code > 303:
                raise requests.HTTPError(response.reason)
            reply = response.json()
            answer = (reply.get("data") or {}).get("answer") or reply["errors"][0]
        except (ValueError, LookupError, AttributeError):
            # Leave the error's own text out, since it may quote a header.
            raise ServerError(
                f"{self.url} did not answer as Dagster's webserver does",
                remedy="Check `dagster.url` and `dagster.headers` in the config.",
            ) from None
        except OSError as error:
            cause = _root_cause(error, callers_error)
            if isinstance(cause, TimeoutError) and not isinstance(error, requests.ConnectTimeout):
                raise UnansweredError(f"the webserver at {self.url} did not answer in {seconds:.0f} s") from None
            raise ServerError(
                f"the webserver at {self.url} cannot be reached ({cause})",
                remedy=_STARTING if self.url == os.environ.get(URL_VARIABLE) else _STARTING_OR_WRONG_URL,
            ) from None
        if answer.get("__typename") != expected:
            raise ServerError(
                f"the webserver at {self.url} refused: {answer.get('message') or answer.get('__typename')}",
                remedy="Check `dagster.url` and `dagster.location` in the config.",
            )
        return answer

    def _post(self, body: Mapping[str, Any], seconds: float) -> requests.Response:
        url, system = f"{self.url}/graphql", ssl.get_default_verify_paths()
        with requests.Session() as session:
            # With trust_env, a ~/.netrc entry would replace the Authorization header.
            session.trust_env = False
            if urlsplit(url).hostname not in ("127.0.0.1", "::1", "localhost"):
                # ALL_PROXY is left out: it usually names a SOCKS proxy, which needs a driver that we do not install.
                proxies = requests.utils.get_environ_proxies(url)
                session.proxies = {scheme: proxies[scheme] for scheme in ("http", "https") if scheme in proxies}
            # Trust the system's certificates, which may include a company's own.
            session.verify = system.cafile or system.capath or True
            # The headers may hold a token, which must not follow a redirect to another host.
            return session.post(url, json=body, headers=self.headers, timeout=seconds, allow_redirects=False)


def _root_cause(error: BaseException, callers_error: BaseException | None) -> BaseException:
    """The socket's own error, which requests wraps in several others. The chain goes on to what the caller handles."""
    inner = error.__context__
    return error if inner is None or inner is callers_error else _root_cause(inner, callers_error)


def find_webserver(settings: DagsterSettings, context: dg.SensorEvaluationContext) -> Webserver | None:
    origin, own_url = context.code_location_origin, os.environ.get(URL_VARIABLE)
    url, location = own_url or settings.url, settings.location or (origin and origin.location_name)
    if not url or not location:
        return None
    return Webserver(url, location, context.repository_name or "__repository__", {} if own_url else settings.headers)
