"""vLLM."""

from agentbench.core.point import VLLM
from agentbench.engines.engine import Engine
from agentbench.engines.vllm.command import READER
from agentbench.engines.vllm.launch import LAUNCHER
from agentbench.engines.vllm.monitor import MONITOR

ENGINE = Engine(name=VLLM, title="vLLM", launcher=LAUNCHER, reader=READER, monitor=MONITOR)
