"""A stand-in for a model's tokenizer, which knows the words of our prompts and no others."""

import json
import re
from pathlib import Path

from agentbench.workload.text import ROUGH_TOKEN, pieces

# vLLM's reasoning and tool parsers look for such tokens as they start.
_MARKS = "<unk> <s> </s> <think> </think> <tool_call> </tool_call> <|im_start|> <|im_end|>"
_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def write_tokenizer(folder: Path) -> None:
    marks = _MARKS.split()
    words = re.findall(ROUGH_TOKEN, "".join(("system\nuser\nassistant\nx", *pieces())))
    vocabulary = {word: number for number, word in enumerate(dict.fromkeys((*marks, *words)))}
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    split = {"type": "Split", "pattern": {"Regex": ROUGH_TOKEN}, "behavior": "Isolated", "invert": False}
    files = {
        "tokenizer.json": {
            "version": "1.0",
            "added_tokens": [{"id": vocabulary[m], "content": m, "special": True, **plain} for m in marks],
            "pre_tokenizer": split,
            "decoder": {"type": "Fuse"},
            "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "<unk>"},
        },
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "chat_template": _TEMPLATE,
            **{"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"},
        },
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content), encoding="utf-8")
