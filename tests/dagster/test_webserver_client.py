"""The GraphQL client's errors, against a server of the test's own."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from shardferry.errors import ServerError
from shardferry.pipelines.webserver import UnansweredError, Webserver


@pytest.mark.parametrize(("code", "reason"), [(401, "Unauthorized"), (307, "Temporary Redirect")])
def test_a_refusal_is_named_even_while_the_caller_handles_a_timeout(code, reason):
    class Refusing(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(code)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        try:
            raise TimeoutError
        except TimeoutError:
            with pytest.raises(ServerError, match=reason) as raised:
                Webserver(f"http://127.0.0.1:{server.server_port}", "location", "repository", {}).reload()
    assert not isinstance(raised.value, UnansweredError)
