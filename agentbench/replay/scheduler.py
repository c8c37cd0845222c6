"""Decides which call goes out when. It has no clock and does no I/O, so any clock can drive it.

due(now)            the calls to send now
complete(call, now) a response has ended
next_due_s()        when to ask again, if nothing completes before
warm, open(now)     primers and warm-up are over; begin the measured window
"""

import hashlib
import math
from collections import deque
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import count

from numpy.random import default_rng

from agentbench.core.records import Phase
from agentbench.core.scenario import Scenario
from agentbench.workload.trace import ROOT, Call, Trace

# Enough to keep any server's queue full, without holding every lane's prompt in memory at once.
MAX_UNMEASURED_IN_FLIGHT = 128


@dataclass(frozen=True, slots=True)
class Send:
    lane: int
    play: int
    trace: Trace
    stream: int
    turn: int
    phase: Phase
    due_s: float

    @property
    def call(self) -> Call:
        return self.trace.streams[self.stream].calls[self.turn]

    @property
    def system_tokens(self) -> int:
        return self.trace.streams[self.stream].system_blocks(self.turn) * self.trace.block_tokens

    @property
    def output_tokens(self) -> int:
        return self.call.asked_tokens if self.phase == "measure" else 1


@dataclass(slots=True)
class _Play:
    """A lane's pass through one trace."""

    lane: int
    number: int
    trace: Trace
    done: list[int]  # for each stream, the turns that have ended or will never be sent
    unspawned: dict[int, list[int]] = field(default_factory=dict)  # children, by their spawning turn
    timers: dict[int, float] = field(default_factory=dict)  # by stream, on the timers' clock
    held: list[int] = field(default_factory=list)  # streams that are due, but wait for another
    in_flight: int = 0
    idle_since_s: float = 0.0

    def has_more(self, stream: int) -> bool:
        return self.done[stream] < len(self.trace.streams[stream].calls)

    def next_call(self, stream: int) -> Call:
        return self.trace.call((stream, self.done[stream]))

    def may_send(self, stream: int) -> bool:
        waits = self.next_call(stream).waits
        return all(self.done[other] > turn or not self.has_more(other) for other, turn in waits)


_Step = tuple[int, int, Trace, int, int]  # lane, play, trace, stream, turn


class Scheduler:
    def __init__(
        self, traces: list[Trace], scenario: Scenario, conc: int, seed: int, *, is_whole: bool = True
    ) -> None:
        """Primers need only a trace for each lane. Given just those, it is `warm` until `take_all`."""
        assert is_whole or len(traces) >= conc
        self._traces, self._stride = traces, conc
        self._scenario = scenario
        self.phase: Phase = "primer"
        self.window_end_s: float | None = None
        self.in_flight = 0

        self._plays: list[_Play] = []
        self._offsets_s: list[float] = []
        self._positions: list[int] = []  # where each lane starts, in its first trace
        self._warmups: list[deque[_Step]] = []
        primers = [primer for lane in range(conc) for primer in self._place_lane(lane, seed)]
        # The context that has been idle longest goes first, and so is first in line for eviction.
        self._ready = deque(step for _, step in sorted(primers, key=lambda primer: -primer[0]))
        self.unmeasured_left = len(self._ready)
        if is_whole:
            self.take_all(traces)

        self._heap: list[tuple[float, int, _Play, int]] = []
        self._ties = count()
        self._skipped_s = 0.0  # the timers' clock is ahead of the caller's by the idle time skipped
        self._idle_since_s = 0.0

    @property
    def warm(self) -> bool:
        return not self.unmeasured_left

    def take_all(self, traces: list[Trace]) -> None:
        """They begin with those that it has."""
        self._traces, conc = traces, len(self._positions)
        # A stride with a factor in common with the count would keep each lane among a few traces.
        self._stride = next(stride for stride in count(conc) if math.gcd(stride, len(traces)) == 1)
        for lane, position in enumerate(self._positions):
            self._plan_warmup(lane, position)
        self.unmeasured_left += sum(map(len, self._warmups))
        self._leave_primers()

    def open(self, now_s: float) -> None:
        self.phase = "measure"
        self.window_end_s = now_s + self._scenario.duration_s
        self._idle_since_s = now_s
        for play, offset_s in zip(self._plays, self._offsets_s, strict=True):
            if play.trace.open_loop:
                self._set_timer(play, ROOT, now_s + play.next_call(ROOT).start_s)
            else:
                self._resume(play, now_s, offset_s)
        self._cap_system_idle()

    def due(self, now_s: float) -> list[Send]:
        sends = []
        while self._ready and self.in_flight < MAX_UNMEASURED_IN_FLIGHT:
            sends.append(Send(*self._ready.popleft(), self.phase, now_s))
            self.in_flight += 1
        if self.window_end_s is None or now_s >= self.window_end_s:
            return sends
        while (due_s := self.next_due_s()) is not None and due_s <= now_s:
            _, _, play, stream = heappop(self._heap)
            del play.timers[stream]
            if play.may_send(stream):
                sends.append(
                    Send(play.lane, play.number, play.trace, stream, play.done[stream], "measure", due_s)
                )
                play.in_flight += 1
                self.in_flight += 1
                if play.trace.open_loop and stream + 1 < len(play.done):
                    # One timer at a time: setting a million as the window opens would stall it.
                    gap_s = play.next_call(stream + 1).start_s - play.next_call(stream).start_s
                    self._set_timer(play, stream + 1, due_s + gap_s)
                elif stream == ROOT:
                    self._spawn(play, now_s, overlapping=True)
            else:
                play.held.append(stream)
                self._cap_tree_idle(play)
                self._cap_system_idle()
        return sends

    def next_due_s(self) -> float | None:
        while self._heap:
            timer_s, _, play, stream = self._heap[0]
            if play.timers.get(stream) == timer_s:
                return timer_s - self._skipped_s
            heappop(self._heap)  # that timer has been moved
        return None

    def complete(self, send: Send, now_s: float, *, overflowed: bool = False) -> None:
        self.in_flight -= 1
        if send.phase != "measure":
            self.unmeasured_left -= 1
            if send.phase == "warmup" and self._warmups[send.lane]:
                self._ready.append(self._warmups[send.lane].popleft())
            self._leave_primers()
            return

        play, stream = self._plays[send.lane], send.stream
        play.in_flight -= 1
        play.idle_since_s = self._idle_since_s = now_s
        if overflowed:
            self._end_stream(play, stream)
        else:
            if stream == ROOT:
                self._spawn(play, now_s, overlapping=False)
            play.done[stream] += 1
            if play.has_more(stream):
                self._set_timer(
                    play, stream, now_s + self._pause(play.trace.streams[stream].pause_s(send.turn + 1))
                )
        for released in [held for held in play.held if play.may_send(held)]:
            play.held.remove(released)
            self._set_timer(play, released, now_s)

        if not (play.in_flight or play.timers or play.trace.open_loop):
            play = self._plays[send.lane] = self._new_play(send.lane, play.number + 1, position=0)
            self._resume(play, now_s, 0.0)
        self._cap_tree_idle(play)
        self._cap_system_idle()

    def _trace_for(self, lane: int, play: int) -> Trace:
        # No shared rotation: who finishes first must not decide what a lane plays next.
        return self._traces[(lane + play * self._stride) % len(self._traces)]

    def _new_play(self, lane: int, number: int, position: int) -> _Play:
        trace = self._trace_for(lane, number)
        return _Play(lane, number, trace, trace.turns_before(position))

    def _place_lane(self, lane: int, seed: int) -> list[tuple[float, _Step]]:
        """Choose where the lane starts. Returns its primers, with their ages."""
        trace = self._trace_for(lane, 0)
        starts_s = [call.start_s for call in trace.calls()]
        # Drawn as AIPerf draws it, so that one seed gives both tools the same starts.
        digest = hashlib.sha256(f"{seed}:{trace.id}:{lane}".encode()).digest()
        rng = default_rng(int.from_bytes(digest[:8], "big"))
        first_s, last_s = min(starts_s), max(starts_s)
        instant_s = min(first_s + rng.uniform(*self._scenario.start_range) * (last_s - first_s), last_s)
        position = next(i for i, start_s in enumerate(starts_s) if start_s >= instant_s)

        primers = [
            (instant_s - trace.call((stream, done - 1)).start_s, (lane, 0, trace, stream, done - 1))
            for stream, done in enumerate(trace.turns_before(position))
            if self._scenario.primers and 0 < done < len(trace.streams[stream].calls)
        ]
        if position:
            gap_s = starts_s[position] - starts_s[position - 1]
            share_left = (starts_s[position] - instant_s) / gap_s
        elif self._scenario.warmup_requests and len(starts_s) > 1:
            gap_s, share_left = max(starts_s[1] - starts_s[0], 0.0), rng.random()
        else:
            gap_s = share_left = 0.0
        # The gap is capped, not the offset: else all lanes in long pauses would wake at the cap, together.
        tree_cap_s = self._scenario.tree_idle_cap_s
        self._offsets_s.append(
            share_left * self._pause(gap_s if tree_cap_s is None else min(gap_s, tree_cap_s))
        )
        self._positions.append(position)
        return primers

    def _plan_warmup(self, lane: int, position: int) -> None:
        # One call at a time, in recorded order: where the window finds a lane is then the same in every arm.
        warmup: deque[_Step] = deque()
        number, trace = 0, self._trace_for(lane, 0)
        for _ in range(self._scenario.warmup_requests):
            warmup.append((lane, number, trace, *trace.order[position]))
            position += 1
            if position == len(trace.order):
                number, position = number + 1, 0
                trace = self._trace_for(lane, number)
        self._warmups.append(warmup)
        self._plays.append(self._new_play(lane, number, position))

    def _leave_primers(self) -> None:
        if self.phase == "primer" and self._warmups and not (self._ready or self.in_flight):
            self.phase = "warmup"
            self._ready.extend(warmup.popleft() for warmup in self._warmups if warmup)

    def _resume(self, play: _Play, now_s: float, offset_s: float) -> None:
        """Start the streams that are live at the play's position, as far apart as they were recorded."""
        live = []
        for number, stream in enumerate(play.trace.streams):
            if not play.has_more(number):
                continue
            if stream.spawn and stream.spawn.turn >= play.done[ROOT]:
                play.unspawned.setdefault(stream.spawn.turn, []).append(number)
            else:
                live.append((play.next_call(number).start_s, number))
        play.idle_since_s = now_s
        first_s = min(live, default=(0.0, ROOT))[0]
        for start_s, number in live:
            self._set_timer(play, number, now_s + offset_s + self._pause(start_s - first_s))

    def _spawn(self, play: _Play, now_s: float, *, overlapping: bool) -> None:
        waiting = play.unspawned.get(play.done[ROOT], [])
        for child in list(waiting):
            spawn = play.trace.streams[child].spawn
            if spawn and spawn.overlaps == overlapping:
                waiting.remove(child)
                self._set_timer(play, child, now_s + self._pause(spawn.delay_s))

    def _end_stream(self, play: _Play, stream: int) -> None:
        ended = [stream]
        if stream == ROOT:
            ended += [child for children in play.unspawned.values() for child in children]
        for number in ended:
            play.done[number] = len(play.trace.streams[number].calls)

    def _pause(self, recorded_s: float) -> float:
        cap_s = self._scenario.pause_cap_s
        return recorded_s if cap_s is None else min(recorded_s, cap_s)

    def _set_timer(self, play: _Play, stream: int, due_s: float) -> None:
        play.timers[stream] = timer_s = due_s + self._skipped_s
        heappush(self._heap, (timer_s, next(self._ties), play, stream))

    def _cap_tree_idle(self, play: _Play) -> None:
        cap_s = self._scenario.tree_idle_cap_s
        if cap_s is None or play.in_flight or not play.timers:
            return
        excess_s = min(play.timers.values()) - self._skipped_s - (play.idle_since_s + cap_s)
        if excess_s > 0:
            for stream, timer_s in list(play.timers.items()):
                self._set_timer(play, stream, timer_s - self._skipped_s - excess_s)

    def _cap_system_idle(self) -> None:
        cap_s = self._scenario.system_idle_cap_s
        if cap_s is not None and not self.in_flight and (due_s := self.next_due_s()) is not None:
            self._skipped_s += max(0.0, due_s - (self._idle_since_s + cap_s))
