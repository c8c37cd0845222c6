"""A trace's prompts in an engine's own blocks, with no text between them."""

from collections.abc import Hashable

from agentbench.core.blocks import Runs


class Strands:
    """Names for the cache model. Like the prompt text, plays of a trace share its system message alone."""

    def __init__(self, block_tokens: int) -> None:
        self._block_tokens = block_tokens
        self._names: dict[Hashable, int] = {}

    def runs(
        self,
        trace: str,
        play: Hashable,
        blocks: Runs,
        tokens_each: float,
        system_tokens: float,
        prompt_tokens: int,
    ) -> Runs:
        """An engine's block belongs to the strand in which it ends, which fixes all that it holds."""
        size, names, runs = self._block_tokens, self._names, []
        position = done = 0
        last, system = prompt_tokens // size, int(system_tokens // size)
        for first, count in blocks:
            position += count
            end = min(int(position * tokens_each // size), last)
            if done < system and done < end:
                shared = min(end, system)
                runs.append((names.setdefault((trace, first), len(names) + 1), shared - done))
                done = shared
            if done < end:
                runs.append((names.setdefault((play, first, done), len(names) + 1), end - done))
                done = end
        return tuple(runs)
