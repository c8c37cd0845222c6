"""What is sent for a cell. InferenceX keeps that in a curve's `collection` block."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec

from agentbench.collect.prompts import GOLDEN_DIGEST, Prompts
from agentbench.core.errors import InputError
from agentbench.core.point import Point, RequestOptions
from agentbench.core.secrets import MASK, recorded_request
from agentbench.core.yaml_file import YamlFile, parse_yaml
from agentbench.sweep.args import merge
from agentbench.sweep.request import from_config

MAX_TOKENS = 4096
MODES = ON, OFF = "thinking_on", "thinking_off"
SWITCHES = "chat_template_kwargs"
_SAMPLING = {"temperature": 1.0, "top_p": 0.95, "repetition_penalty": 1.0}
_BATCHES, _LARGEST_BATCH = 10, 64


class _Mode(msgspec.Struct, frozen=True):
    sampling: dict[str, Any]
    chat_template_kwargs: dict[str, Any] | None = None


class Collection(msgspec.Struct, frozen=True):
    renderer: str = "chat_template"
    modes: dict[str, _Mode] = {}
    # Only our curves have these. Without them it is one of InferenceX's.
    prompts_sha256: str = GOLDEN_DIGEST
    max_tokens: Annotated[int, msgspec.Meta(ge=1)] = MAX_TOKENS
    simulated: bool = False


class _File(msgspec.Struct):
    collection: Collection | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Method:
    prompts: Prompts
    max_tokens: int
    batch: int  # prompts at once
    renderer: str
    bodies: dict[str, dict[str, Any]]  # the further keys of a request, for both modes
    opposites: dict[str, dict[str, Any]]  # and template keys that must render otherwise than the mode's own

    def recorded(self, mode: str) -> dict[str, Any]:
        """As `collection.modes` has it, but for secrets."""
        masked = recorded_request(RequestOptions(extra_body=self.bodies[mode])).extra_body
        sampling = {key: value for key, value in masked.items() if MASK not in str(value)}
        return {SWITCHES: sampling.pop(SWITCHES, None) or None, "sampling": sampling}


@dataclass(frozen=True, slots=True, kw_only=True)
class Wishes:
    """What the flags say of the method. None: not given."""

    prompts: Prompts
    collection: Path | None
    max_tokens: int | None
    batch: int | None


def stated_verifier(point: Point) -> str | None:
    drafts = point.speculation
    return drafts.extras.get("rejection_sample_method", drafts.verifier) if drafts else None


def read_collection(path: Path) -> Collection | None:
    file = YamlFile(path)
    # It keeps the value of `thinking` as text, for configs. To a template, "false" is true.
    file.data = parse_yaml(path.read_text(encoding="utf-8-sig"))
    collection = file.convert(_File).collection
    for name, mode in collection.modes.items() if collection else ():
        try:
            if name not in MODES:
                raise InputError(f"a mode is {ON} or {OFF}.")
            _body(mode)
        except InputError as error:
            raise InputError(f"{file.find(('collection', 'modes', name))[0]}: {error}") from None
    return collection


def _body(mode: _Mode) -> dict[str, Any]:
    return from_config((), mode.sampling | {SWITCHES: mode.chat_template_kwargs or {}}, None).extra_body


def settle(wishes: Wishes, curve: Path | None, extra_body: dict[str, Any]) -> Method:
    """--extra-body goes over --collection, or else over the curve's own settings, or else over ours."""
    source = wishes.collection or curve
    collection = (read_collection(source) if source else None) or Collection()
    if wishes.collection and not collection.modes:
        raise InputError(f"{source}: has no collection block with modes, as a curve of InferenceX's has.")

    def body(mode: str, modes: dict[str, _Mode]) -> dict[str, Any]:
        usual = _Mode(_SAMPLING, dict.fromkeys(("thinking", "enable_thinking"), mode == ON))
        return merge(_body(modes.get(mode, usual)), extra_body)

    count = len(wishes.prompts.texts)
    return Method(
        prompts=wishes.prompts,
        max_tokens=wishes.max_tokens or collection.max_tokens,
        batch=min(count, wishes.batch or max(1, min(_LARGEST_BATCH, count // _BATCHES))),
        renderer=collection.renderer,
        bodies={mode: body(mode, collection.modes) for mode in MODES},
        # Keys that we guess may be ignored, and still differ from those stated for the other mode.
        opposites={
            mode: body(other, collection.modes if mode in collection.modes else {})[SWITCHES]
            for mode, other in (MODES, MODES[::-1])
        },
    )
