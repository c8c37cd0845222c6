"""What an agent's prompts share, where its log tells only their sizes and which reply each one follows."""

from collections.abc import Hashable, Iterable, Iterator, Mapping

import msgspec

from agentbench.core.blocks import Runs
from agentbench.core.groups import grouped
from agentbench.workload.recording import MAX_CALL_TOKENS, RecordedCall
from agentbench.workload.sessions import Agent, Session, Strands
from agentbench.workload.tally import Tally

MAIN = ""
_BYTES_PER_TOKEN = 4


class Reply(msgspec.Struct, kw_only=True, gc=False):
    session: str
    agent: str
    start_s: float | None
    end_s: float
    model: str
    input_tokens: int
    output_tokens: int
    cached_tokens: int | None
    has_reasoning: bool
    follows: Hashable = None  # the id of the last reply in its prompt
    user_bytes: int | None = None  # of what a user wrote since then
    is_opening: bool = False  # its prompt is known to hold no reply
    is_compacted: bool = False


class _Placed(msgspec.Struct, frozen=True, gc=False):
    call: RecordedCall
    before: "_Placed | None"
    reasoning_at_tokens: int | None  # where the first reasoning since the user's last message lies


def sessions(
    replies: Mapping[Hashable, Reply], joined: Iterable[tuple[str, str]], tally: Tally
) -> Iterator[Session]:
    """Sessions that are `joined` become one, since their prompts share a history."""
    leaders: dict[str, str] = {}

    def leader(name: str) -> str:
        while name in leaders:
            name = leaders[name]
        return name

    for one, other in joined:
        if leader(one) != leader(other):
            leaders[leader(one)] = leader(other)
    in_order = sorted(replies.items(), key=lambda pair: pair[1].end_s)
    for own in grouped(in_order, lambda pair: leader(pair[1].session)).values():
        yield _session(own, tally)


def _session(replies: list[tuple[Hashable, Reply]], tally: Tally) -> Session:
    by_agent = grouped((reply for _, reply in replies), lambda reply: reply.agent)
    agents = {name: Agent([], _preamble_tokens(own)) for name, own in by_agent.items()}
    tally.inferred["sizes of a system prompt and tools, from an agent's opening prompt"] += sum(
        agent.preamble_tokens > 0 for agent in agents.values()
    )
    strands, placed, followed = Strands(), dict[Hashable, _Placed](), set[tuple[str, Hashable]]()
    openings: dict[tuple[str, str], Runs] = {}
    for name, reply in replies:
        agent, before = agents[reply.agent], placed.get(reply.follows)
        earlier, shared_tokens, cause = _shared(reply, before)
        if not earlier:
            earlier, shared_tokens = openings.get((reply.agent, reply.model), ()), agent.preamble_tokens
        if before and (reply.agent, reply.follows) in followed:
            cause = cause or "rewinds and forks, which keep the history up to an earlier reply"
        elif not (before or cause or (reply.is_opening and not agent.calls)):
            cause = "calls whose history is not in the log, which keep only the system prompt and tools"
        if cause:
            tally.inferred[cause] += 1
        tally.inferred["calls with no logged start, which take no time"] += reply.start_s is None
        if reply.cached_tokens is not None:
            tally.provider_cached(reply.input_tokens, reply.cached_tokens)
        # A tool can answer while its reply still streams, but the next call waits for both.
        start_s = min(max(reply.start_s or reply.end_s, before.call.end_s if before else 0), reply.end_s)
        blocks = strands.after(earlier, shared_tokens, min(reply.input_tokens, MAX_CALL_TOKENS))
        call = RecordedCall(
            start_s, 0, reply.end_s - start_s, reply.model, reply.input_tokens, reply.output_tokens, blocks
        )
        reasoning_at = before.reasoning_at_tokens if before and reply.user_bytes is None else None
        if not reasoning_at or reasoning_at > shared_tokens:
            reasoning_at = reply.input_tokens if reply.has_reasoning else None
        placed[name] = _Placed(call, before, reasoning_at)
        followed.add((reply.agent, reply.follows))
        openings.setdefault((reply.agent, reply.model), blocks)
        agent.calls.append(call)
    return Session(agents.pop(MAIN, Agent()), list(agents.values()))


def _shared(reply: Reply, before: _Placed | None) -> tuple[Runs, int, str | None]:
    """An earlier prompt, how many of its tokens this one begins with, and why if that is not plain."""
    if reply.is_compacted:
        return (), 0, "compactions, which keep only the system prompt and tools"
    cause = None
    while before and before.call.model != reply.model:
        before, cause = before.before, "changes of model, which share nothing with another model's prompts"
    if not before:
        return (), 0, cause
    call, reasoning_at = before.call, before.reasoning_at_tokens
    # Some providers drop a turn's reasoning at the user's next message. Then the last reply does not fit.
    is_short = reply.input_tokens < call.input_tokens + call.output_tokens
    if is_short and reply.user_bytes is not None and reasoning_at and reasoning_at <= reply.input_tokens:
        return call.blocks, reasoning_at, cause or "prompts that lost the last turn's reasoning"
    if reply.input_tokens < call.input_tokens:
        return (), 0, cause or "prompts that shrank, which keep only the system prompt and tools"
    return call.blocks, call.input_tokens, cause


def _preamble_tokens(replies: list[Reply]) -> int:
    openings = [r.input_tokens - (r.user_bytes or 0) // _BYTES_PER_TOKEN for r in replies if r.is_opening]
    return max(0, min(min(openings, default=0), *(reply.input_tokens for reply in replies)))
