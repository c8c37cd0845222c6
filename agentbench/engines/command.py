"""Finds the engine in a command's words, and reads its flags as argparse would."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from agentbench.core.arguments import spells, split_argument
from agentbench.shell.unknown import Kind, first_mark, is_harmless, kind_of

# Each group is an engine, and ends where its arguments begin.
PROGRAM = re.compile(
    r"(?<![\w.-])(?:(?P<vllm>(?:vllm|vllm\.entrypoints\.cli\.main)\s+serve|vllm\.entrypoints\.openai\.api_server"
    r"|dynamo\.vllm|vllm/vllm-openai(?=\S*+\s+-)\S*)"
    r"|(?P<sglang>sglang\s+serve|sglang\.launch_server|dynamo\.sglang)"
    r"|(?P<trt>trtllm-serve(?:\s+serve)?|dynamo\.trtllm)"
    r"|(?P<atom>atom\.entrypoints\.openai_server))(?!\S)"
)
# After any other flag, an unknown word could be more flags.
_TAKES_ONE_VALUE = re.compile(
    r"[-_](port|host|size|len|length|name|model|path|tokens|seqs|requests|utilization|static|dtype|key|[tdep]p"
    r"|config|backend|parser|template|addr)$"
)


class Unreadable(Exception):
    """The text does not settle what would run. The message says why."""

    def __init__(self, why: str, cause: str | None = None) -> None:
        super().__init__(why)
        self.cause = cause  # the mark of what is unknown


@dataclass(frozen=True, slots=True)
class EngineCommand:
    engine: str  # vllm, sglang, trt or atom
    model: str
    options: tuple[tuple[str, str, str], ...]  # flag, dotted key, value
    env: Mapping[str, str]

    def given(self, name: str) -> str | None:
        """The value of its last use, known or not. argparse takes any beginning of a flag."""
        for flag, key, value in reversed(self.options):
            if not key and spells(flag, name):
                return value
        return None

    def has(self, name: str) -> bool:
        return any(flag == name for flag, _, _ in self.options)

    def value(self, name: str) -> str | None:
        return (given := self.given(name)) and known(given, name)

    def variable(self, name: str) -> str | None:
        return known(self.env.get(name, ""), name) or None

    @property
    def is_prefill(self) -> bool:
        """Then it is the decode worker that decides what is accepted."""
        produces = "kv_producer" in (self.given("--kv-transfer-config") or "")
        return self.has("--is-prefill-worker") or produces or self.value("--disaggregation-mode") == "prefill"


def known(value: str, name: str) -> str:
    if cause := first_mark(value):
        raise Unreadable(f"the value of {name} is not settled", cause)
    return value


def engine_words(words: Sequence[str]) -> tuple[str, int, Sequence[str]] | None:
    """The engine, the number of words before it, and its arguments."""
    if not PROGRAM.search(" ".join(words)):
        return None
    # With no blank within a word, a place in the joined text tells the word.
    joined = " ".join("_".join(word.split()) for word in words)
    *_, start = None, *PROGRAM.finditer(joined)
    if not start:
        return None
    before, end = (joined.count(" ", 0, place) for place in start.span())
    return start.lastgroup or "", before, words[end + 1 :]


def parse_launch(engine: str, words: Sequence[str], env: Mapping[str, str]) -> EngineCommand:
    options, model = [], ""
    for before, word, after in zip((None, *words), words, (*words[1:], ""), strict=False):
        if is_flag(word):
            flag, key, value = split_argument(word)
            known(flag + key, "a flag")
            options.append((flag, key, ("" if is_flag(after) else after) if value is None else value))
        elif before is None:
            model = word
        if (cause := first_mark(word[:1])) and not is_harmless(cause):
            is_value = before is None or len(word) > 1 or _TAKES_ONE_VALUE.search(before)
            if kind_of(cause) == Kind.WORDS or not is_value:
                raise Unreadable("some of its arguments are not settled", cause)
    return EngineCommand(engine, model, tuple(options), env)


@lru_cache(maxsize=4096)
def is_flag(word: str) -> bool:
    name = word.removeprefix("-").removeprefix("-")[:1]
    return word.startswith("-") and (name.isalpha() or bool(first_mark(name)))
