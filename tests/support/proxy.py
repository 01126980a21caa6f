"""A TCP relay to a test server on loopback, which can cut its connections, go silent, or lead elsewhere."""

import socket
import threading
from contextlib import suppress


class Proxy:
    """A TCP relay in front of a test server, through which a test breaks connections."""

    def __init__(self, server):
        self.server = server
        self.accepted = self.cuts = 0
        # Called for each new connection: the bytes that it may carry before it is cut.
        self.allowance = lambda: float("inf")
        # Called with all the bytes that pass, in either direction.
        self.on_data = lambda data: None
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._flowing = threading.Event()
        self._flowing.set()
        self._is_up = True
        self._sockets = set()
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def url(self, database, options=""):
        return f"mysql://root@127.0.0.1:{self.port}/{database.name}" + (f"?{options}" if options else "")

    def cut(self):
        for each in list(self._sockets):
            _shut(each)

    def lead_to(self, server):
        self.server = server
        self.cut()

    def down(self):
        self._is_up = False
        self.cut()

    def freeze(self):
        """Connections stay open, and new ones are accepted, but no byte passes."""
        self._flowing.clear()

    def up(self):
        self._is_up = True
        self._flowing.set()

    def close(self):
        _shut(self._listener)
        self._listener.close()
        self.cut()
        self._flowing.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self.accepted += 1
                threading.Thread(target=self._relay, args=(client, [self.allowance()]), daemon=True).start()

    def _relay(self, client, left):
        with suppress(OSError), client, socket.socket() as upstream:
            pair = {client, upstream}
            self._sockets |= pair
            try:
                if self._is_up:
                    upstream.connect(("127.0.0.1", self.server.port))
                    for each in pair:
                        each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    back = threading.Thread(target=self._pump, args=(upstream, client, left), daemon=True)
                    back.start()
                    self._pump(client, upstream, left)
                    back.join()
            finally:
                self._sockets -= pair

    def _pump(self, source, sink, left):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self._flowing.wait()
                if len(data) > left[0]:
                    self.cuts += 1
                    sink.sendall(data[: int(left[0])])
                    break
                left[0] -= len(data)
                self.on_data(data)
                sink.sendall(data)
        self._flowing.wait()
        _shut(source)
        _shut(sink)


def _shut(each):
    with suppress(OSError):
        each.shutdown(socket.SHUT_RDWR)
