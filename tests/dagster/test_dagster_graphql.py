"""What the sensor's GraphQL client sends, and what it says of each failure. The webserver is a stand-in on loopback."""

import json
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from shardferry.errors import ServerError
from shardferry.local.server import free_port
from shardferry.pipelines import webserver
from shardferry.pipelines.webserver import UnansweredError, Webserver

TOKEN = "Bearer s3cret"
SENSOR = {"__typename": "Sensor", "metadataEntries": [{"label": "definitions", "text": "abc"}]}


class Handler(BaseHTTPRequestHandler):
    """A handler that records each request, and answers as the test has told its server to."""

    def do_POST(self):
        server = self.server
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.seen.append((self.path, self.headers["Authorization"]))
        if server.stalls == "before the headers":
            server.ended.wait()
            return
        self.send_response(server.status)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", str(len(server.body)))
        self.end_headers()
        if server.stalls:
            server.ended.wait()
        else:
            self.wfile.write(server.body.encode())

    do_GET = do_POST


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.body = 200, json.dumps({"data": {"answer": SENSOR}})
        server.seen, server.stalls, server.ended = [], None, threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.ended.set()
        server.shutdown()


def client(port, token=TOKEN):
    return Webserver(f"http://127.0.0.1:{port}", "location", "repository", {"Authorization": token})


def error_of(call):
    with pytest.raises(ServerError) as raised:
        call()
    assert "s3cret" not in "".join(traceback.format_exception(raised.value))
    return raised.value


def test_the_headers_reach_a_local_webserver_whatever_the_environment_says(server, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login someone password other")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")
    assert client(server.server_port).digest("sensor") == "abc"
    assert server.seen == [("/graphql", TOKEN)]


@pytest.mark.parametrize(
    ("status", "body", "message"),
    [
        (401, "", "cannot be reached (Unauthorized)"),
        (302, "", "did not answer as Dagster's webserver does"),
        (307, "", "cannot be reached (Temporary Redirect)"),
        (200, "<html>", "did not answer as Dagster's webserver does"),
        (200, "[]", "did not answer as Dagster's webserver does"),
        (200, '{"errors": [{"message": "no such field"}]}', "refused: no such field"),
        (200, '{"data": {"answer": {"__typename": "SensorNotFoundError"}}}', "refused: SensorNotFoundError"),
    ],
)
def test_a_wrong_answer_is_explained_and_no_redirect_gets_the_token(server, status, body, message):
    server.status, server.body = status, body
    assert message in str(error_of(lambda: client(server.server_port).digest("sensor")))
    assert [path for path, token in server.seen if token] == ["/graphql"]


def test_a_refusal_is_not_taken_for_a_timeout_that_the_caller_is_handling(server):
    server.status, server.body = 401, ""
    try:
        raise TimeoutError
    except TimeoutError:
        error = error_of(client(server.server_port).reload)
    assert type(error) is ServerError and "(Unauthorized)" in error.cause


def test_a_closed_port_is_not_taken_for_a_request_that_may_take_effect():
    error = error_of(client(free_port()).reload)
    assert type(error) is ServerError and error.cause.endswith("Connection refused)")


def test_a_header_that_cannot_be_sent_is_not_quoted(server):
    assert "`dagster.headers`" in str(error_of(client(server.server_port, f"{TOKEN}\nmore").reload))


@pytest.mark.parametrize("when", ["before the headers", "before the body"])
def test_a_request_that_times_out_may_yet_take_effect(server, monkeypatch, when):
    server.stalls = when
    monkeypatch.setattr(webserver, "_RELOAD_SECONDS", 0.1)
    assert type(error_of(client(server.server_port).reload)) is UnansweredError
