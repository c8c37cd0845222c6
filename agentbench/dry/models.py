"""Gathers a model's small files into a folder that vLLM can start from. No weights are read."""

import json
import os
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from agentbench.core.errors import InputError
from agentbench.core.files import model_folder, user_path
from agentbench.dry.tokenizer import write_tokenizer

_CONFIG = "config.json"
_SMALL = ("*.json", "*.jinja", "*.model", "*.txt", "*.tiktoken")
_CODE = "*.py"
_INDEXES = "*.index.json"  # of the weights, and large
_TOKENIZERS = ("tokenizer.json", "tekken.json", "vocab.json", "*.model", "*.tiktoken")


class BadModelConfig(InputError):
    """A model's config is there, and is none."""


@dataclass(frozen=True, slots=True)
class Note:
    text: str
    taints: str | None = None  # a pattern: a refusal that has it may be of this stand-in


@dataclass(frozen=True, slots=True)
class Source:
    name: str  # on the Hub
    path: str | None = None  # where a node has it
    given: str | None = None  # --model-config
    revision: str | None = None
    runs_code: bool = False


def gather(source: Source, folder: Path, *, needs_tokenizer: bool) -> list[Note]:
    """Returns what stands in for files that it lacks."""
    config, notes = _config_file(source), []
    patterns = (*_SMALL, *([_CODE] if source.runs_code else ()))
    folder.mkdir(parents=True)
    # Beside a file of another name lie other models' files.
    for path in config.parent.iterdir() if config.name == _CONFIG else ():
        if path != config and any(fnmatch(path.name, p) for p in patterns) and not path.match(_INDEXES):
            (folder / path.name).symlink_to(path.absolute())
    try:
        settings = json.loads(config.read_text(encoding="utf-8-sig"))
        kind = settings.get("architectures") or settings.get("model_type")
        if source.runs_code and not any(folder.glob(_CODE)) and _drop_code(settings):
            text = f"{source.name} has no code at hand, so vLLM reads its config with its own classes."
            notes.append(Note(text, "architecture|model.type"))
    except (OSError, ValueError, RecursionError, AttributeError) as error:
        raise BadModelConfig(f"{config}: cannot be read as a model's {_CONFIG}: {error}.") from None
    (folder / _CONFIG).write_text(json.dumps(settings), encoding="utf-8")
    if needs_tokenizer and not any(path for pattern in _TOKENIZERS for path in folder.glob(pattern)):
        for link in (*folder.glob("*token*.json"), *folder.glob("chat_template.*")):
            link.unlink()
        write_tokenizer(folder)
        notes.append(
            Note(f"{source.name} has no tokenizer at hand, so a stand-in cuts the text.", "okenizer")
        )
    if source.given and not config.parent.match(source.name):
        notes.append(Note(f"{source.name} is taken to be what {config} describes: {kind}."))
    return notes


def _config_file(source: Source) -> Path:
    for place in filter(None, (source.given, source.path, source.name)):
        path = model_folder(place, source.name)
        if path.is_file() or (path := path / _CONFIG).is_file():
            return path
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]

    disable_progress_bars()
    patterns = [*_SMALL, *([_CODE] if source.runs_code else ())]
    try:
        found = snapshot_download(
            source.name, revision=source.revision, allow_patterns=patterns, ignore_patterns=[_INDEXES, "*/*"]
        )
    except Exception as error:  # the Hub's errors and its HTTP library's
        why = type(error).__name__
    else:
        if (path := user_path(found) / _CONFIG).is_file():
            return path
        why = f"it has no {_CONFIG}"
    raise InputError(
        f"The {_CONFIG} of {source.name} is not here, and the Hub did not give it ({why}). Put it in "
        f"FOLDER/{source.name.strip('/')}/, and give --model-config FOLDER."
    )


def _drop_code(settings: dict[str, Any]) -> bool:
    inner = [_drop_code(value) for value in settings.values() if isinstance(value, dict)]
    return bool(settings.pop("auto_map", None)) or any(inner)
