"""A module for each engine: its commands, what it refuses, and what it says of itself."""

from agentbench.core.point import ATOM, SGLANG, SIMULATOR, VLLM
from agentbench.engines import atom, sglang, simulator, vllm
from agentbench.engines.common import Engine, Values

ENGINES: dict[str, Engine] = {
    VLLM: vllm.ENGINE,
    SGLANG: sglang.ENGINE,
    ATOM: atom.ENGINE,
    SIMULATOR: simulator.ENGINE,
}


def engine_behind(values: Values) -> str | None:
    """Whose series these are."""
    prefixes = {key.partition(":")[0] for key in values}
    return next((name for name in ENGINES if name in prefixes), None)


def translated(values: Values) -> Values:
    """With vLLM's series beside another engine's."""
    return values | ENGINES[engine_behind(values) or VLLM].translate(values)


def counter_delay_s(engine: str | None) -> float:
    return ENGINES.get(engine or VLLM, vllm.ENGINE).counter_delay_s


def rank_key(engine: str | None) -> str | None:
    return ENGINES.get(engine or VLLM, vllm.ENGINE).rank_key
