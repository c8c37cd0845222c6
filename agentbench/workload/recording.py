"""A session as it was recorded, before it is divided into streams. Readers and the generator make these."""

import msgspec

from agentbench.core.blocks import Runs

# Recorded times are rounded, so "has ended by" allows this much.
EPSILON_S = 1e-6
MAX_CALL_TOKENS = 20_000_000


class RecordedCall(msgspec.Struct, frozen=True, order=True, gc=False):
    """Calls sort by time, then by their place in the file."""

    start_s: float
    position: int
    duration_s: float
    model: str
    input_tokens: int
    output_tokens: int
    blocks: Runs

    @property
    def end_s(self) -> float:
        return self.start_s + self.duration_s


class Subagent(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    position: int  # among the session's top-level calls
    start_s: float
    end_s: float
    preamble_tokens: int
    calls: tuple[RecordedCall, ...]


class Recording(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    block_tokens: int
    preamble_tokens: int
    calls: tuple[RecordedCall, ...]
    subagents: tuple[Subagent, ...]
