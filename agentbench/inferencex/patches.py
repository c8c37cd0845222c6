"""Tells the commands that change an engine's installed code, and those that install a backend."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise

from agentbench.engines import READERS
from agentbench.inferencex.outcome import Patch
from agentbench.offload import BACKENDS
from agentbench.shell.interpreter import Interpreter
from agentbench.shell.starters import STARTERS
from agentbench.shell.unknown import Kind, as_kind, first_mark, marks

INSTALLED = re.compile(
    r"(site|dist)-packages|/sgl-workspace|/vllm-workspace|sitecustomize|/app/(vllm|aiter|ATOM)"
)
_PACKAGES = [package for reader in READERS.values() for package in reader.packages]
_ENGINE = "|".join(
    (*(name.replace("_", "[-_]") for name in _PACKAGES), r"(?:amd[-_])?aiter|flashinfer(?:[-_]\w+)?")
)
_INSTALLABLE = "|".join(name for name, backend in BACKENDS.items() if backend.distributions)
_NAMES_ENGINE = re.compile(rf"(?:^|/)({_ENGINE})(?:$|[/=<>~!@\[ .]|-\d)", re.IGNORECASE)
_WRITES = re.compile(
    r"""write_text|write_bytes|open\([^\n]{0,200}["']([wa]b?\+?|rb?\+)["']|shutil\.(copy|move)"""
    r"|os\.(replace|rename)|fileinput[^\n]{0,200}inplace"
)
_MENTIONS_ENGINE = re.compile(rf"{INSTALLED.pattern}|\b({_ENGINE})\b")
# How Python code, or pip, is asked where a package lies.
_LOCATES = re.compile(
    r"""[.'"]__(file|path|spec)__|find_spec|getsitepackages|sysconfig|get(source|abs)?file|locate_file"""
    r"|resources\.files|pip3? show"
)
_SEARCHERS = {"find", "locate", "which", "whereis"}
_CODE = (".py", ".so", ".pth")
_BACKEND = re.compile(
    rf"(?:^|/)({_INSTALLABLE})(?:-transfer-engine[\w-]*)?(?:\[[\w,]*\])? *(?:== *(.+)|[<>~!@].*|\.git.*)?$",
    re.IGNORECASE,
)
_PIP_VALUES = {"--find-links", "-f", "--index-url", "--extra-index-url", "-i", "--python", "-c", "-r"}
_PIP_VALUES |= {"--target"}
# Programs that write to their last argument, to any of them, or to the value of a flag.
_COPIERS, _EDITORS = {"cp", "mv", "ln", "install", "rsync"}, {"rm", "truncate", "dd", "ed", "ex", "sponge"}
_IN_PLACE = {"perl", "ruby", "awk", "gawk"}  # with -i
_OUTPUTS = {"curl": ("-o", "--output"), "wget": ("-O", "-P"), "tar": ("-C", "--directory"), "unzip": ("-d",)}
_GIT_EDITS = {"cherry-pick", "checkout", "switch", "restore", "pull", "merge", "rebase", "reset", "revert"}
_WATCHED = {*_COPIERS, *_EDITORS, *_OUTPUTS, *_IN_PLACE, "patch", "git", "find", "bash", "sh", "pip", "uv"}
_TOOL_INSTALLERS = ("https://astral.sh/", "https://sh.rustup.rs")


def mounted(words: Sequence[str]) -> bool:
    """Whether one of these options of a container is SOURCE:TARGET, with installed code for its target."""
    mounts = (item for word in words if " " not in word for item in word.split(","))
    return any(INSTALLED.search(item.partition(":")[2]) for item in mounts if "--export" not in item)


def shadowed(shell: Interpreter, python_path: str) -> Patch | None:
    folders = [folder for folder in python_path.split(":")[:100] if folder]
    names = ("sitecustomize.py", *_PACKAGES)
    found = any(shell.exists(f"{folder}/{name}") is True for folder in folders for name in names)
    return Patch("puts its own code before the engine's on PYTHONPATH", shell.blame()) if found else None


class PatchWatch:
    """Sees one job's commands. An earlier one may tell where the engine's code is."""

    def __init__(self) -> None:
        self._located: set[str] = set()  # the marks of what such commands printed
        self._suspected: set[str] = set()  # and any other that was given an engine's name, or such a mark
        self._clones: dict[str, str] = {}  # folders, and their engines
        self._fetched = ""

    def wrote(self, shell: Interpreter, path: str) -> Patch | None:
        if self._is_engine_s(path):
            return Patch("writes into installed code", shell.blame())
        if first_mark(path) and path.endswith(_CODE):
            return Patch("writes code to a place that is unknown", shell.blame(), is_sure=False)
        if _marks_in(path.removeprefix(shell.scalar("PWD")).lstrip("/")[:1]) & self._suspected:
            return Patch("writes to a place that may be the engine's", shell.blame(), is_sure=False)
        return None

    def called(self, shell: Interpreter, words: Sequence[str], *, in_image: bool) -> Patch | None:
        """Outside the image, only what names the engine counts: a runner also patches its own tools."""
        words = _unwrapped(words)
        name = words[0].rpartition("/")[2]
        fetched, self._fetched = self._fetched, ""
        self._note_output(shell, name, words)
        if not (name in _WATCHED or name.startswith(("python", "pip")) or name.endswith(".sh")):
            return None
        if name in ("curl", "wget"):
            self._fetched = next((word for word in words if "://" in word), "")
        if name == "git" and "clone" in words:
            self._cloned(shell, words)
        if name.startswith("python") and "-m" not in words[:2]:
            return self._python(shell, words, in_image=in_image)
        if what := self._change(shell, name, words, in_image=in_image):
            return Patch(what, shell.blame())
        for target in _targets(name, words):
            if patch := self.wrote(shell, posixpath.join(shell.scalar("PWD"), target)):
                return patch
        is_script = name in ("bash", "sh") or name.endswith(".sh")
        if in_image and is_script and not fetched.startswith(_TOOL_INSTALLERS):
            return Patch("runs a script that is not in the checkout", shell.blame(), is_sure=False)
        return None

    def _note_output(self, shell: Interpreter, name: str, words: Sequence[str]) -> None:
        """What a program prints may be the engine's place, whichever program it is."""
        is_python = name.startswith("python")
        file, given = _python_code(shell, words) if is_python else (None, " ".join((*words, shell.stdin())))
        locates, names_engine, _ = _traits(given)
        if (locates and (names_engine or not file)) or (names_engine and name in _SEARCHERS):
            self._located.add(shell.unknown())
        elif names_engine or _marks_in(given) & (self._located | self._suspected):
            self._suspected.add(shell.unknown())

    def _is_engine_s(self, path: str) -> bool:
        return bool(INSTALLED.search(path) or self._located & _marks_in(path))

    def _cloned(self, shell: Interpreter, words: Sequence[str]) -> None:
        url = next((word for word in words if "://" in word), "").removesuffix(".git")
        if engine := _NAMES_ENGINE.search(repository := url.rpartition("/")[2]):
            named = words[-1] if "://" in words[-2] else repository
            self._clones[shell.path(named)] = engine[1]

    def _change(self, shell: Interpreter, name: str, words: Sequence[str], *, in_image: bool) -> str | None:
        folder = shell.scalar("PWD")
        within = name in ("git", "patch") and self._is_engine_s(" ".join((folder, *words)))
        applies = name == "patch" or (name == "git" and {"apply", "am"} & {*words[1:4]})
        if applies and (in_image or within):
            return "applies a patch"
        if name == "git" and within and _GIT_EDITS & {*words[1:4]}:
            return "checks out other code for the engine"
        for package in _packages(words):
            source = shell.path(package) if package.startswith((".", "/")) else package
            clone = next((e for path, e in self._clones.items() if source.startswith(path)), None)
            if engine := clone or ((found := _NAMES_ENGINE.search(source)) and found[1]):
                return f"installs another {engine} over the image's"
        return None

    def _python(self, shell: Interpreter, words: Sequence[str], *, in_image: bool) -> Patch | None:
        file, code = _python_code(shell, words)
        locates, names_engine, writes = _traits(code)
        if writes:
            names = re.findall(r"""(?:environ|getenv)[.\w]*[\[(]["'](\w+)""", code)
            given = [*words[1:], *map(shell.scalar, names), *re.findall(r"""["']([^\s"']+)["']""", code)]
            if (locates and names_engine) or self._is_engine_s(" ".join((code, *given))):
                return Patch("rewrites an engine's files", shell.blame())
            if patch := next(filter(None, (self.wrote(shell, text) for text in given)), None):
                return patch
        if writes and names_engine and not file and ".py" in code:
            return Patch("has code that writes Python files", shell.blame(), is_sure=False)
        if in_image and file and shell.exists(file) is not True:
            return Patch("runs a script that is not in the checkout", shell.blame(), is_sure=False)
        return None


def _marks_in(text: str) -> set[str]:
    return {as_kind(one, Kind.VALUE) for one in marks(text)}


def _python_code(shell: Interpreter, words: Sequence[str]) -> tuple[str | None, str]:
    """Its file, and its code with its arguments."""
    file = next((word for word in words[1:3] if word.endswith(".py") and " " not in word), None)
    given = " ".join(words[1:])
    has_input = "-c" not in words or "stdin" in given
    return file, f"{given} {shell.read(file) if file else shell.stdin() * has_input}"


@lru_cache(maxsize=4096)
def _traits(code: str) -> list[bool]:
    return [bool(pattern.search(code)) for pattern in (_LOCATES, _MENTIONS_ENGINE, _WRITES)]


def _unwrapped(words: Sequence[str]) -> Sequence[str]:
    """Without the likes of `srun` and `docker exec`."""
    names = [word.rpartition("/")[2] for word in words]
    if names[0] not in STARTERS:
        return words
    return next((words[n:] for n, x in enumerate(names) if x in _WATCHED or x.startswith("python")), words)


def _targets(name: str, words: Sequence[str]) -> Sequence[str]:
    if name in _COPIERS:
        return [after for word, after in pairwise(words) if word == "-t"] or words[1:][-1:]
    if name in _EDITORS or (name in _IN_PLACE and any(re.match(r"-\w*i", word) for word in words)):
        return [word for word in words[1:] if not word.startswith("-")]
    if name == "find" and {"-delete", "sed", "perl", "patch", *_COPIERS, *_EDITORS} & {*words[2:]}:
        return words[1:2]
    return [after for word, after in pairwise(words) if word in _OUTPUTS.get(name, ())]


def backends_in(words: Sequence[str]) -> Iterator[tuple[str, str | None]]:
    """Each with the version that it is pinned to."""
    for package in _packages(words):
        wheel = re.search(rf"({_INSTALLABLE})\w*-(\d[^-]*)-.*\.whl$", package)
        if found := wheel or _BACKEND.search(package):
            yield found[1].lower(), found[2]


def _packages(words: Sequence[str]) -> list[str]:
    if "install" not in words[:5]:
        return []
    start = words.index("install")
    if not any(word.rpartition("/")[2].startswith(("pip", "uv")) for word in words[:start]):
        return []
    pairs = pairwise(words[start:])
    return [word for before, word in pairs if not word.startswith("-") and before not in _PIP_VALUES]
