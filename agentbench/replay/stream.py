"""Reads one streamed chat completion: bytes and their arrival times in, a status and timings out."""

import math
import re
from dataclasses import dataclass, field
from typing import Annotated, Any

import msgspec

from agentbench.core.records import Status

MAX_EVENT_BYTES = 8 * 2**20
# What a proxy has held back may reach us in several reads, which are this close together.
_BURST_S = 0.005
_LEAST_TOKEN_S = 0.00025  # no GPU decodes faster
# Tokens differ in length, so fewer than these cannot be told from one by their text.
_FEWEST_ESTIMATED = 3
# Their text is trusted where the count of chunks nearly agrees, or it is so much of the whole reply.
_AGREEING_SHARE, _PLAIN_SHARE = 0.5, 0.3

_CR, _LF = b"\r\n"  # as numbers, which are quicker to look for

_OVERFLOW = re.compile(
    r"context length|maximum context|context_length_exceeded|prompt is too long"
    r"|exceeds the available context size|longer than the maximum model length"
    r"|cannot be greater than max_model_len",
    re.IGNORECASE,
)

_Tokens = Annotated[int, msgspec.Meta(ge=0, le=2**40)]


class _Function(msgspec.Struct, gc=False):
    name: str | None = None
    arguments: str | None = None


class _ToolCall(msgspec.Struct, gc=False):
    function: _Function | None = None


class _Reasoning(msgspec.Struct, gc=False):
    """Envoy AI Gateway's, up to 1.0, in place of the text. It may hold only a signature."""

    text: str | None = None

    def __len__(self) -> int:
        return len(self.text or "")


class _Delta(msgspec.Struct, gc=False):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | _Reasoning | None = None
    tool_calls: list[_ToolCall] | None = None

    def characters(self) -> int:
        count = len(self.content or "") + len(self.reasoning or self.reasoning_content or "")
        for call in self.tool_calls or ():
            if function := call.function:
                count += len(function.name or "") + len(function.arguments or "")
        return count


class _Choice(msgspec.Struct, gc=False):
    delta: _Delta | None = None
    finish_reason: str | None = None


class _PromptDetails(msgspec.Struct, gc=False):
    cached_tokens: _Tokens | None = None


class _Usage(msgspec.Struct, gc=False):
    prompt_tokens: _Tokens | None = None
    completion_tokens: _Tokens | None = None
    prompt_tokens_details: _PromptDetails | None = None


class _Chunk(msgspec.Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None
    object: str | None = None


_decode = msgspec.json.Decoder(_Chunk).decode


@dataclass(slots=True)
class Reply:
    """What has arrived so far. Token counts come from the server's `usage`, never from chunks."""

    first_text_s: float | None = None
    last_text_s: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    finish_reason: str | None = None
    error: str | None = None
    done: bool = False

    _event: bytes = b""  # its name
    _line: bytearray = field(default_factory=bytearray)
    _data: list[bytes] = field(default_factory=list)
    _event_bytes: int = 0
    _after_cr: bool = False
    _now_s: float = 0.0
    _characters: int = 0
    _text_chunks: int = 0
    _burst: tuple[float, int, int, int | None] = (0.0, 0, 0, None)  # its end, characters, chunks and tokens
    _timed_tokens: int | None = None  # those that `usage` had counted by last_text_s
    _finish_s: float | None = None
    _longest_gap_s: float = 0.0

    @property
    def over(self) -> bool:
        return self.done or self.error is not None

    def feed(self, received: bytes, now_s: float) -> None:
        self._now_s = now_s
        # Nearly every read is one whole event, which needs none of the care for lines.
        if (
            received[-3:] == b"}\n\n"
            and received[:7] == b"data: {"
            and received.find(_LF) + 2 == len(received) < MAX_EVENT_BYTES
            and _CR not in received
            and not (self._line or self._data or self._event or self._after_cr)
        ):
            self._read_event(received[6:-2])
            return
        # A line may end in CR, LF or CRLF, and a read may end between the CR and the LF.
        if self._after_cr and received.startswith(b"\n"):
            received = received[1:]
        self._after_cr = received.endswith(b"\r")
        lines = received.splitlines()
        unfinished = lines.pop() if lines and received[-1] not in b"\r\n" else b""
        if lines and self._line:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        for line in lines:
            self._read_line(line)
        self._line += unfinished
        if self._event_bytes + len(self._line) > MAX_EVENT_BYTES:
            self.error = f"an event is larger than the limit of {MAX_EVENT_BYTES:,} bytes"

    def close(self) -> None:
        """The body has ended. Some servers leave out the blank line after their last event."""
        self.feed(b"\r\n\n", self._now_s)

    def status(self, asked_tokens: int) -> Status:
        """For a response that has ended. Sets `error` where the stream stopped without saying why."""
        complete = self.output_tokens is not None and self.output_tokens >= asked_tokens
        if self.error is None and self.finish_reason in ("abort", "error"):
            self.error = f"the server ended the request with finish_reason {self.finish_reason}"
        elif self.error is None and not (self.finish_reason or complete):
            self.error = "the stream ended before the reply was finished"
        if self.error is not None:
            return "overflow" if _OVERFLOW.search(self.error) else "failed"
        return "ok" if complete or self.output_tokens is None else "short"

    def first_tokens(self) -> int | None:
        """Those that came with the first text, or just after it and ahead of the later pace."""
        if self.first_text_s is None or self.last_text_s is None or not (total := self.output_tokens):
            return None
        burst_end_s, characters, chunks, counted = self._burst
        if self.last_text_s == burst_end_s:
            return total if burst_end_s - self.first_text_s <= _LEAST_TOKEN_S * (total - 1) else 1
        if counted and counted < total and burst_end_s == self.first_text_s:
            return counted
        in_burst = counted if counted and counted < total else self._estimated(total, characters, chunks)
        stretch = (self.last_text_s - self.first_text_s) / (self.last_text_s - burst_end_s)
        first = round(total - (total - in_burst) * stretch)
        return first if first >= _FEWEST_ESTIMATED else 1

    def opens_silently(self) -> bool | None:
        _, characters, chunks, _ = self._burst
        if not (chunks and self.output_tokens):
            return None
        return chunks == 1 and self.output_tokens * characters < _FEWEST_ESTIMATED * self._characters

    def _estimated(self, total: int, characters: int, chunks: int) -> float:
        """The tokens of the first chunks. One long word before short ones must not pass for many."""
        most = total - (self._text_chunks - chunks)  # each later chunk has one at least
        by_text = min(most, total * characters / self._characters)
        return by_text if by_text > _AGREEING_SHARE * most or by_text > _PLAIN_SHARE * total else chunks

    def untimed_s(self) -> float | None:
        """A stream that only ends late, once all its tokens are accounted for, hides nothing."""
        if self.last_text_s is None:
            return None
        if max(self._text_chunks, self._timed_tokens or 0) >= (self.output_tokens or math.inf):
            return 0.0
        return round(max(0.0, (self._finish_s or self._now_s) - self.last_text_s), 6)

    def stall_s(self, asked_tokens: int, end_s: float) -> float | None:
        """The longest wait for a further token. In a reply that never finished, the last lasts to `end_s`."""
        if self.last_text_s is None:
            return None
        tokens = max(self._text_chunks, self.output_tokens or 0)
        is_whole = tokens >= asked_tokens or self.finish_reason not in (None, "abort", "error")
        return round(max(self._longest_gap_s, 0.0 if is_whole else end_s - self.last_text_s), 6) or None

    def _read_line(self, line: bytes) -> None:
        if line:
            line = line.removeprefix(b"\xef\xbb\xbf")
            if line.startswith(b"data:"):
                self._data.append(line[5:])
                self._event_bytes += len(line)
            elif line.startswith(b"event:"):
                self._event = line[6:].strip()
            # Dynamo has put an error's cause in a comment, and llama-server in a field of that name.
            elif line.startswith(b"error:") or (self._event == b"error" and line.startswith(b":")):
                self._event = b"error"
                self._data.append(line.partition(b":")[2])
                self._event_bytes += len(line)
        elif self._data or self._event:
            data, event = b"\n".join(self._data).strip(), self._event
            self._data.clear()
            self._event, self._event_bytes = b"", 0
            if event == b"error" and not self.over:
                self.error = error_message(data) or "the server sent an error event with no message"
            elif data and event != b"ping":
                self._read_event(data)

    def _read_event(self, data: bytes) -> None:
        if self.done or self.error is not None:
            return
        if data == b"[DONE]":
            self.done = True
            return
        try:
            chunk = _decode(data)
        except (ValueError, RecursionError) as error:
            self.error = f"unreadable event ({error}): {data.decode(errors='replace')}"
            return
        if chunk.error is not None or chunk.object == "error":
            self.error = error_message(data)
        characters = 0
        for choice in chunk.choices or ():
            characters += choice.delta.characters() if choice.delta else 0
            if choice.finish_reason:
                self.finish_reason, self._finish_s = choice.finish_reason, self._finish_s or self._now_s
        counted = None
        # Tokens can come without text. Counting them but not their time would shorten TPOT.
        has_grown = False
        # Where it has nothing to tell, a gateway may send zeros, or no keys, in place of null.
        if (usage := chunk.usage) and (usage.prompt_tokens or usage.completion_tokens):
            counted = usage.completion_tokens
            has_grown = 0 < (self.output_tokens or 0) < (counted or 0)
            self.input_tokens, self.output_tokens = usage.prompt_tokens, counted
            if usage.prompt_tokens_details:
                self.cached_tokens = usage.prompt_tokens_details.cached_tokens
        if characters or (has_grown and self.first_text_s is not None):
            self._time(characters, counted)

    def _time(self, characters: int, counted: int | None) -> None:
        if self.first_text_s is None or self.last_text_s is None:
            self.first_text_s = self._now_s
        elif (gap_s := self._now_s - self.last_text_s) > self._longest_gap_s:
            self._longest_gap_s = gap_s
        self.last_text_s, self._timed_tokens = self._now_s, counted
        self._characters += characters
        self._text_chunks += 1
        if self._now_s - self.first_text_s <= _BURST_S:
            self._burst = self._now_s, self._characters, self._text_chunks, counted


class _ErrorDetail(msgspec.Struct):
    message: str
    code: Any = None


class _ErrorBody(msgspec.Struct):
    error: _ErrorDetail


def error_message(body: bytes) -> str:
    """The message of an OpenAI-shaped error, or else the whole body."""
    try:
        error = msgspec.json.decode(body, type=_ErrorBody).error
    except (ValueError, RecursionError):
        return body.decode(errors="replace").strip()
    return f"{error.message} ({error.code})" if isinstance(error.code, str) else error.message
