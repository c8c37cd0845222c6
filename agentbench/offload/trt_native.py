"""TensorRT-LLM's own host cache. We only read its size."""

from agentbench.core.point import BYTES_PER_GB
from agentbench.offload.backend import ENGINE_BLOCKS, Backend, Budget, size_in
from agentbench.shell.command import EngineCommand

_KEY = "host_cache_size"


def read_budget(command: EngineCommand, _: int) -> Budget:
    return Budget(size_in(command.settings.get(_KEY) or "0") / BYTES_PER_GB, _KEY)


BACKEND = Backend(
    name="native",
    aliases=(),
    connectors=_KEY,
    distributions=(),
    variable_prefixes=(),
    configure={},
    settings={},
    check=None,
    check_versions=None,
    shm_remedy=None,
    read_budget=read_budget,
    reads="host.cache",
    storage=ENGINE_BLOCKS,
    evidence=None,
    sidecar=None,
)
