from contextlib import ExitStack, nullcontext

from contract.adapters import Base
from support.memory import memory_server


class Adapter(Base):
    quick, is_in_process = None, True

    @staticmethod
    def server(request):
        return nullcontext()

    def __init__(self, server, folder):
        self._closing = ExitStack()
        self._server = self._closing.enter_context(memory_server())
        self.url = self._server.url

    def create(self, table):
        self._server.create(table)

    def put(self, table, rows):
        self._server.put(table, rows)

    def delete(self, table, ids):
        self._server.delete(table, ids)

    def close(self):
        self._closing.close()
