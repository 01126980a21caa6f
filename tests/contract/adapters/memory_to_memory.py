from contract.adapters import memory
from contract.targets import in_memory


class Adapter(memory.Adapter):
    open_target = staticmethod(in_memory)
