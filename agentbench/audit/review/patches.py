"""Tells the commands that change an engine's installed code, and those that install a backend."""

import re
from collections.abc import Iterator, Sequence

_INSTALLED = re.compile(
    r"(site|dist)-packages|/sgl-workspace|/vllm-workspace|sitecustomize|/app/(vllm|aiter|ATOM)"
)
_ENGINE = r"vllm|sglang|sgl[-_]kernel|tensorrt[-_]llm|atom|(?:amd[-_])?aiter|flashinfer(?:[-_]\w+)?"
_NAMES_ENGINE = re.compile(rf"(?:^|/)({_ENGINE})(?:$|[/=<>~!@\[ .]|-\d)", re.IGNORECASE)
_WRITES = re.compile(r"""write_text|write_bytes|open\([^\n]{0,200}["'][wa]b?\+?["']|shutil\.(copy|move)""")
_MENTIONS_ENGINE = re.compile(rf"{_INSTALLED.pattern}|\b({_ENGINE})\b")
_BACKEND = re.compile(
    r"(lmcache|mooncake)(?:-transfer-engine[\w-]*)?(?:\[[\w,]*\])?(?:==(.+)|[<>~!].*)?", re.IGNORECASE
)
_PIP_VALUES = (
    "--find-links",
    "-f",
    "--index-url",
    "--extra-index-url",
    "-i",
    "--python",
    "-c",
    "-r",
    "--target",
)


def is_installed_code(path: str) -> bool:
    return bool(_INSTALLED.search(path))


def patch_in(words: Sequence[str], stdin: str, folder: str) -> str | None:
    """What kind of patch this command is, if any. `folder` is where it runs."""
    words = words[1:] if words[0] == "sudo" and len(words) > 1 else words
    name = words[0].rpartition("/")[2]
    if name == "patch" or (name == "git" and {"apply", "am"} & {*words[1:4]}):
        return "applies a patch"
    if name in ("cp", "mv", "ln", "install", "rsync") and is_installed_code(words[-1]):
        return "overwrites installed files"
    if name.startswith("python") and _WRITES.search(code := " ".join((*words[1:], stdin))):
        return "rewrites an engine's files" if _MENTIONS_ENGINE.search(code) else None
    for package in _packages(words):
        if engine := _NAMES_ENGINE.search(folder if package.startswith(".") else package):
            return f"installs another {engine[1]} over the image's"
    return None


def backends_in(words: Sequence[str]) -> Iterator[tuple[str, str | None]]:
    """Each with the version that it is pinned to."""
    for package in _packages(words):
        wheel = re.search(r"(lmcache|mooncake)\w*-(\d[^-]*)-.*\.whl$", package)
        if found := wheel or _BACKEND.fullmatch(package):
            yield found[1].lower(), found[2]


def _packages(words: Sequence[str]) -> list[str]:
    if "install" not in words[:5]:
        return []
    start = words.index("install")
    if not any(word.rpartition("/")[2].startswith(("pip", "uv")) for word in words[:start]):
        return []
    pairs = zip(words[start:], words[start + 1 :], strict=False)
    return [word for before, word in pairs if not word.startswith("-") and before not in _PIP_VALUES]
