"""Links single logged calls into sessions, and works out what their prompts share."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby, islice, takewhile
from typing import Any

import msgspec

from agentbench.core.blocks import Runs
from agentbench.core.groups import grouped
from agentbench.workload.prefixes import CHARACTERS_PER_TOKEN, Prefix
from agentbench.workload.recording import MAX_CALL_TOKENS, RecordedCall
from agentbench.workload.sessions import Agent, Session, Strands
from agentbench.workload.tally import Tally

ASSUMED_PAUSE_S = 1.0
ASSUMED_OUTPUT_TOKENS = 200
_RECENT_CALLS = 8  # of an agent: so many side calls may lie between two turns that only sizes link
_TEMPLATE_TOKENS = 256  # a chat template's own, at most
_EPOCH_S = (1e9, 4e9)  # 2001 to 2096
_UNITS = {"seconds": 1.0, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}

_AgentKey = tuple[int | None, int | None]  # its subagent and its name


class LoggedCall(msgspec.Struct, kw_only=True, gc=False):
    """None is what the log does not tell. Each id is from `id_of`."""

    start_s: float | None
    duration_s: float | None
    model: int | None
    input_tokens: int | None  # with the cached ones
    output_tokens: int | None
    cached_tokens: int | None
    prompt: Prefix | None
    reply_characters: int = 0
    reply: int | None = None
    previous_reply: int | None = None  # of a conversation that the provider holds
    session: int | None = None
    trace: int | None = None  # one task, of a session that may have more
    subagent: int | None = None
    agent_name: int | None = None


def id_of(*names: Any) -> int | None:
    """Stands for a name while the source is read."""
    return hash(repr(names)) if names[-1] else None


def token_count(value: Any, name: str) -> int | None:
    if value is None:
        return None
    if not (digits := str(value).removesuffix(".0")).isdecimal() or len(digits) > 19:
        raise ValueError(f"`{name}` is not a count of tokens")
    return int(digits)


def epoch_unit(time: float) -> tuple[str, float] | None:
    """The unit in which it is a recent date, and how many of that make a second."""
    return next((unit for unit in _UNITS.items() if _EPOCH_S[0] <= time / unit[1] < _EPOCH_S[1]), None)


def sessions_of(calls: list[LoggedCall], tally: Tally) -> Iterator[Session]:
    """`calls` is in the log's order."""
    ordered = list(_once(_in_time_order(calls), tally))
    uses, links = Counter(call.session for call in ordered), _Links()
    # LiteLLM makes an id up for each request that brings none, so one that is used once tells nothing.
    found = grouped(
        ordered, lambda call: links.session(call, call.session if uses[call.session] > 1 else None, tally)
    )
    for members in found.values():
        lone = members[0]
        tally.inferred["calls with no messages and no session, which show no reuse whatever they had"] += (
            len(members) == 1 and not lone.prompt
        )
        yield _session(members, tally)


def _in_time_order(calls: list[LoggedCall]) -> list[LoggedCall]:
    """One without a time stays behind the line before it. Within a clock's tick, the shorter is first."""
    keys, last = [], (min((call.start_s for call in calls if call.start_s), default=0.0), 0)
    for number, call in enumerate(calls):
        if call.start_s:
            last = (call.start_s, call.prompt.characters if call.prompt else call.input_tokens or 0)
        keys.append((*last, number))
    return [calls[key[-1]] for key in sorted(keys)]


def _once(calls: list[LoggedCall], tally: Tally) -> Iterator[LoggedCall]:
    """Some servers use a reply's id again, so a repeat must also have its sizes and overlap it."""
    ends_s: dict[tuple[int | None, ...], float] = {}
    for call in calls:
        key, start_s = (call.reply, call.input_tokens, call.output_tokens), call.start_s or 0.0
        if call.reply and start_s <= ends_s.get(key, -1):
            tally.skipped["repeated records of a call"] += 1
            continue
        ends_s[key] = start_s + (call.duration_s or 0.0)
        yield call


@dataclass(slots=True)
class _Links:
    """Finds the session of each call, given in time order."""

    # The session that sent each prefix first, and whether that was after its opening call.
    owners: dict[Prefix, tuple[object, bool]] = field(default_factory=dict)
    # Sessions by a whole prompt of theirs that no call has yet gone on from. Several can open alike.
    waiting: dict[Prefix, list[object]] = field(default_factory=dict)
    by_id: dict[int | None, object] = field(default_factory=dict)  # of a trace or a reply

    def session(self, call: LoggedCall, named: int | None, tally: Tally) -> object:
        new, seen = _new_pieces(call.prompt, self.owners)
        continued = self._continued(call.prompt, seen) if call.prompt and seen else None
        in_trace = self.by_id.get(call.trace)
        known = named or self.by_id.get(call.previous_reply)
        session = known or continued or in_trace or object()
        tally.inferred["calls linked to a conversation by their messages"] += bool(continued and not known)
        tally.inferred["calls linked to a conversation by their trace"] += bool(
            in_trace and not (continued or known)
        )
        self.by_id.update((key, session) for key in (call.trace, call.reply) if key)
        self.owners.update(dict.fromkeys(new, (session, bool(continued))))
        if call.prompt and call.prompt.author != "preamble":
            self.waiting.setdefault(call.prompt, []).append(session)
        return session

    def _continued(self, prompt: Prefix, seen: Prefix) -> object:
        """A system prompt, a first message or worked examples can open many conversations."""
        # Where another conversation got the same reply, this one's last prompt ends before `seen`.
        for piece in (seen, *_last_turn(prompt)):
            if piece is not prompt and self.waiting.get(piece):
                return self.waiting[piece].pop()
        owner, is_later_turn = self.owners[seen]
        has_further_reply = 0 < seen.reply_characters < prompt.reply_characters
        return owner if (is_later_turn and seen.reply_characters) or has_further_reply else None


def _last_turn(prompt: Prefix) -> Iterator[Prefix]:
    """Back to the reply before the last. Further back, a rewind would take another's opening for its own."""
    runs = groupby(prompt.lineage(), lambda piece: piece.author == "model")
    return (piece for _, run in islice(runs, 3) for piece in run)


def _new_pieces(prompt: Prefix | None, known: dict[Any, Any]) -> tuple[list[Prefix], Prefix | None]:
    """Those that are not known, from the last one back, and the longest prefix that is."""
    new = list(takewhile(lambda piece: piece not in known, prompt.lineage())) if prompt else []
    return new, new[-1].parent if new else prompt


def _session(calls: list[LoggedCall], tally: Tally) -> Session:
    _estimate_outputs(calls, tally)
    has_whole_seconds = not any(call.start_s % 1 for call in calls if call.start_s)
    agents, layout = dict[int | None, Agent]({None: Agent()}), _Layout(tick_s=float(has_whole_seconds))
    end_s = next((call.start_s for call in calls if call.start_s), 0.0) - ASSUMED_PAUSE_S
    for call in calls:
        tally.inferred[f"start times, each {ASSUMED_PAUSE_S:g} s after the call before"] += not call.start_s
        tally.inferred["durations of 0, so the pause after each includes the call"] += call.duration_s is None
        recorded = layout.place(call, call.start_s or end_s + ASSUMED_PAUSE_S, tally)
        end_s, agent = recorded.end_s, agents.setdefault(call.subagent, Agent())
        if call.prompt and not agent.calls:
            agent.preamble_tokens = layout.preamble_tokens(call.prompt, call.model)
        agent.calls.append(recorded)
        if call.input_tokens and call.cached_tokens is not None:
            tally.provider_cached(call.input_tokens, call.cached_tokens)
    return Session(agents.pop(None), list(agents.values()))


def _estimate_outputs(calls: list[LoggedCall], tally: Tally) -> None:
    """A reply that was not logged is often in the next prompt."""
    if all(call.output_tokens is not None for call in calls):
        return
    ended: dict[Prefix, LoggedCall] = {}
    for call in calls:
        if call.prompt:
            if seen := _new_pieces(call.prompt, ended)[1]:
                replied = call.prompt.reply_characters - seen.reply_characters
                ended[seen].reply_characters = ended[seen].reply_characters or replied
            ended[call.prompt] = call
    for call in (call for call in calls if call.output_tokens is None):
        call.output_tokens = _tokens(call.reply_characters) or ASSUMED_OUTPUT_TOKENS
        how = "from the reply's length" if call.reply_characters else f"of {ASSUMED_OUTPUT_TOKENS} tokens"
        tally.inferred[f"output sizes {how}"] += 1


def _tokens(characters: int) -> int:
    return -(-characters // CHARACTERS_PER_TOKEN)


@dataclass(slots=True)
class _Layout:
    """Gives block ids to the calls of one session, in time order."""

    tick_s: float  # of the log's clock: a call can seem to start almost this much too early
    strands: Strands = field(default_factory=Strands)
    # By model: a prefix's tokens, and the blocks of a prompt that has it. Later calls take both as they are.
    placed: dict[int | None, dict[Prefix, tuple[int, Runs]]] = field(default_factory=dict)
    models: dict[object, int | None] = field(default_factory=dict)  # the last, by whole prompt and by agent
    with_history: set[_AgentKey] = field(default_factory=set)
    recent: dict[tuple[int | None, ...], deque[RecordedCall]] = field(default_factory=dict)

    def place(self, call: LoggedCall, start_s: float, tally: Tally) -> RecordedCall:
        agent, placed = (call.subagent, call.agent_name), self.placed.setdefault(call.model, {})
        new, seen = _new_pieces(call.prompt, placed)
        shared_tokens, earlier = placed[seen] if seen else (0, ())
        characters = call.prompt.characters if call.prompt else 0
        seen_characters = seen.characters if seen else 0
        tokens = call.input_tokens
        if tokens is None:
            tokens = shared_tokens + _tokens(characters - seen_characters)
            tally.inferred[f"prompt sizes, at {CHARACTERS_PER_TOKEN} characters a token"] += bool(tokens)
        if new and shared_tokens >= tokens:  # another tokenizer, or a share that was put too high
            shared_tokens = tokens * seen_characters // characters
        recent = self.recent.setdefault((*agent, call.model), deque(maxlen=_RECENT_CALLS))
        if call.prompt and call.prompt.has_history:
            self.with_history.add(agent)
        # Some logs have only a call's newest messages, which are too short for its tokens.
        is_whole = call.prompt and (
            tokens <= 2 * characters + _TEMPLATE_TOKENS
            or call.prompt.has_media
            or agent in self.with_history
            or (new and seen in self.models)
        )
        before = _new_pieces(call.prompt, self.models)[1] if is_whole else agent
        if before and self.models.get(before, call.model) != call.model:
            tally.inferred["changes of model, which share nothing with another model's prompts"] += 1
        if not is_whole and (last := _outgrown(recent, start_s, self.tick_s, tokens)):
            shared_tokens, earlier, start_s = last.input_tokens, last.blocks, max(start_s, last.end_s)
            tally.inferred["prompts taken to extend an earlier one, by their sizes alone"] += 1
        blocks = self.strands.after(earlier, shared_tokens, tokens) if tokens <= MAX_CALL_TOKENS else ()
        for piece in new:
            share = (piece.characters - seen_characters) / (characters - seen_characters)
            placed[piece] = (shared_tokens + int(share * (tokens - shared_tokens)), blocks)
        if call.prompt:
            placed[call.prompt], self.models[call.prompt] = (tokens, blocks), call.model
        self.models[agent] = call.model
        duration_s, output_tokens = call.duration_s or 0.0, call.output_tokens or 0
        recent.append(RecordedCall(start_s, 0, duration_s, str(call.model), tokens, output_tokens, blocks))
        return recent[-1]

    def preamble_tokens(self, prompt: Prefix, model: int | None) -> int:
        pieces = list(takewhile(lambda piece: piece.author == "preamble", [*prompt.lineage()][::-1]))
        return self.placed[model][pieces[-1]][0] if pieces else 0


def _outgrown(recent: deque[RecordedCall], start_s: float, tick_s: float, tokens: int) -> RecordedCall | None:
    """Takes out the largest call that had ended, and was smaller."""
    ended = (call for call in recent if call.end_s <= start_s or call.end_s < start_s + tick_s)
    fitting = [call for call in ended if call.input_tokens < tokens]
    if last := max(fitting, key=lambda call: call.input_tokens, default=None):
        recent.remove(last)
    return last
