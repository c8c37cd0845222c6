"""The sizes and habits of one engine's two cache tiers."""

import msgspec


class Tiers(msgspec.Struct, frozen=True, kw_only=True):
    gpu_tokens: int
    block_tokens: int  # a GPU hit is a whole number of these
    host_tokens: int = 0
    chunk_tokens: int = 1  # and a host hit ends on a multiple of these too
    lazy: bool = False  # the host takes only what the GPU evicts
    stores_output: bool = True  # the host also keeps generated tokens, which no later prompt has
    # When the first in the queue has not been looked up, all that wait are, and their hits are locked.
    looks_ahead: bool = False
    watermark: float = 1.0  # the share of the host tier at which eviction begins
    evicted_share: float = 0.0  # of its contents, dropped at once when it does

    @property
    def usable_host_tokens(self) -> int:
        return int(self.host_tokens * self.watermark)

    @property
    def host_is_shadowed(self) -> bool:
        """An eager tier repeats the GPU's contents, so it serves only what it keeps for longer."""
        return bool(self.host_tokens) and not self.lazy and self.usable_host_tokens <= self.gpu_tokens


def shards(heads: int, ranks: int, dcp: int) -> int:
    """KV is split by head. With more ranks than heads, they hold copies unless DCP splits those."""
    return min(ranks, min(ranks, heads) * dcp)
