"""Commands, functions, files and child scripts. Every other program is only reported, never run."""

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from agentbench.shell import tree
from agentbench.shell.builtins import BUILTINS, assign, declare, print_to_variable
from agentbench.shell.conditions import Truth
from agentbench.shell.filters import FILTERS, awk_status
from agentbench.shell.flow import Flow, Leave
from agentbench.shell.scanner import DECLARERS
from agentbench.shell.state import State, Value
from agentbench.shell.syntax import Script, parse
from agentbench.shell.tree import Node, Status, Stuck, Word
from agentbench.shell.unknown import Place, derived, marks

ROOT = "/workspace"  # where the scripts take the checkout to be

# Nothing that they are given bears on a launch, so it need not even be expanded.
_IDLE = {"mkdir", "sleep", "trap", "wait", "ulimit", "umask", "chmod", "scancel"}
STARTERS = {
    "srun",
    "docker",
    "podman",
    "env",
    "sudo",
    "nohup",
    "setsid",
    "timeout",
    "time",
    "numactl",
    "stdbuf",
}
STARTERS |= {"mpirun", "taskset", "nice", "bash", "sh"}
_SETS = re.compile(r":=|\$\(\(")  # expansions that may assign
_ACTIVATOR = re.compile(r"/bin/(activate|env)$")  # of Python environments and installers: they set PATH
_SETTING = re.compile(r"(?:--env=|-e(?=[A-Z]))?([A-Za-z_]\w*)=(.*)", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Invocation:
    words: list[str]
    env: Callable[[], dict[str, str]]  # with what `env`, `srun` or `docker` add


class World(Protocol):
    def resolve(self, path: str) -> str:
        """The one name of a file that has several."""

    def read(self, path: str) -> str | None: ...

    def exists(self, path: str) -> bool | None: ...

    def script(self, path: str) -> Script | None: ...

    def follows(self, shell: "Interpreter", function: tree.Function, arguments: list[str]) -> bool: ...

    def called(self, shell: "Interpreter", call: Invocation) -> None: ...

    def entered(self, shell: "Interpreter", words: list[str]) -> None:
        """A command such as srun, up to the script that it runs."""

    def wrote(self, shell: "Interpreter", path: str) -> None: ...

    def ended(self, depth: int) -> None:
        """A child script has, which that many others had started."""


class Interpreter(Flow):
    def __init__(self, env: dict[str, str], world: World, endless: set[Place]) -> None:
        super().__init__(State({**env, "PWD": ROOT}, frozenset(env)), endless)
        self.world = world
        self.locals: list[dict[str, Value | None]] = []
        self.ran: list[tree.Simple | tree.Redirected] = []
        self.scripts: list[str] = []  # those now running, outermost first
        self._input: str | None = None
        self._output: str | None = None  # a key of state.files
        self._captures = self._temporaries = 0

    def path(self, name: str) -> str:
        return self.world.resolve(posixpath.normpath(posixpath.join(self.scalar("PWD"), name)))

    def read(self, name: str) -> str:
        path = self.path(name)
        text = self.state.files[path] if path in self.state.files else self.world.read(path)
        return self.unknown() if text is None else text

    def write(self, name: str, text: str) -> None:
        self.world.wrote(self, path := self.path(name))
        self.state.files[path] = self.sized(text)

    def exists(self, path: str) -> Truth:
        path = self.path(path) if path else ""
        found = (
            derived(self.state.files[path][:1]) or True
            if path in self.state.files
            else self.world.exists(path)
        )
        return bool(path) and (self.unknown() if found is None else found)

    def blame(self) -> Place:
        """The line of a running script that led here, where this is within a library's function."""
        places = (self.place, *(node.place for node in reversed(self.trail)))
        return next((place for place in places if place[0] in self.scripts), self.place)

    def stdin(self) -> str:
        return self.unknown() if self._input is None else self._input

    def start(self, path: str, arguments: list[str], env: dict[str, str]) -> Status:
        """A script, in a shell of its own."""
        script = self._script(path)
        return self._child(script, path, arguments, env) if script else self.unknown()

    def capture(self, body: Node) -> str:
        place, self._captures = self.place, self._captures + 1
        before, self._output = self._output, f"&{self._captures}"
        try:
            self.state.variables["?"] = str(self._subshell(lambda: self.run(body)))
            return self.state.files.pop(self._output, "")
        finally:
            self._output, self.place = before, place

    def pipeline(self, node: tree.Pipeline) -> Status:
        before = self._input
        try:
            failed: Status = 0
            for stage in node.stages[:-1]:
                self._input = self.capture(stage)
                failed = self._last_status() or failed
            status = self._subshell(lambda: self.run(node.stages[-1]))
            return status or (failed if self.state.variables.get("-pipefail") else 0)
        finally:
            self._input = before

    def redirected(self, node: tree.Redirected) -> Status:
        self.ran.append(node)
        before = self._input, self._output
        try:
            for redirect in node.redirects:
                operator = redirect.operator.removeprefix("1").removeprefix("&")
                if operator[0].isdigit():
                    continue
                target = self.text(redirect.target)
                if operator.startswith("<<"):
                    self._input = (
                        re.sub(r"(?m)^\t+", "", target)
                        if "-" in operator
                        else target + "\n" * (operator == "<<<")
                    )
                elif operator == "<":
                    self._input = self.read(target)
                elif "&" in operator or target.startswith("/dev/"):
                    self._output = self._output if target == "1" or "<" in operator else None
                else:
                    self.write(
                        target,
                        self.read(target) if operator == ">>" and self.exists(target) is not False else "",
                    )
                    self._output = self.path(target)
            return self.run(node.body)
        finally:
            self._input, self._output = before

    def simple(self, node: tree.Simple) -> Status:
        first = node.words[0] if node.words else None
        name = first.literal if isinstance(first, Word) else None
        if name not in self.functions and (
            name in _IDLE or (name == "echo" and not self._output and not _SETS.search(node.source))
        ):
            return 0
        self.ran.append(node)
        if name in DECLARERS:
            return declare(self, name, node.words[1:])
        before, self.testing = self.testing, name in ("[", "test")
        words = self.fields(word for word in node.words if isinstance(word, Word))
        self.testing = before
        if not words:
            captures = self._captures
            for assignment in node.assignments:
                assign(self, assignment)
            return 0 if captures == self._captures else self._last_status()
        if not node.assignments:
            return self._command(words)
        saved = {one.name: self.state.variables.get(one.name) for one in node.assignments}
        added = saved.keys() - self.state.exported
        for assignment in node.assignments:
            assign(self, assignment)
        self.state.exported |= added
        status = self._command(words)
        self._restore(saved)
        self.state.exported -= added
        return status

    def _last_status(self) -> Status:
        last = str(self.state.variables["?"])
        return int(last) if last.isdecimal() else last

    def _command(self, words: list[str]) -> Status:
        name, arguments = words[0], words[1:]
        if function := self.functions.get(name):
            is_followed = self.world.follows(self, function, arguments)
            return self._call(function, arguments) if is_followed else self.unknown()
        if name in ("[", "test"):
            return self.test(arguments[: -1 if name == "[" else None])
        if name in ("true", "false", ":"):
            return int(name == "false")
        if name in BUILTINS:
            return BUILTINS[name](self, arguments)
        if name in ("exit", "return", "break", "continue"):
            return self._jump(name, arguments)
        if name == "printf" and arguments[:1] == ["-v"] and len(arguments) > 1:
            return print_to_variable(self, arguments[1], arguments[2:])
        if name in ("source", ".", "eval"):
            return self._include(name, arguments)
        if name in ("cd", "pushd", "popd"):
            self.state.variables["PWD"] = self.path(arguments[-1]) if arguments else f"/{self.unknown()}"
            return 0
        if name in ("exec", "command", "builtin") and not "".join(arguments[:1]).startswith("-"):
            status = self._command(arguments) if arguments else 0
            return self.leave(("shell",), status) if name == "exec" and arguments else status
        return self._program(name, arguments)

    def _jump(self, name: str, arguments: list[str]) -> Status:
        number = self.calculate(
            arguments[0] if arguments else self.scalar("?") if name in ("exit", "return") else "1"
        )
        status = number if isinstance(number, str) else int(number)
        if name in ("break", "continue"):
            return self.leave(
                ("loop" if name == "break" else "pass",), 0, max(1, status) if isinstance(status, int) else 1
            )
        if name == "exit":
            self.exits.append((self.place, self.condition))
        return self.leave(("shell",) if name == "exit" else ("function",), status)

    def _program(self, name: str, arguments: list[str]) -> Status:
        base = name.rpartition("/")[2]
        if base == "awk" and (status := awk_status(arguments)) is not None:
            return status
        printed = self._print(base, arguments)
        if printed is None and (base in STARTERS or base.endswith(".sh")):
            status = self._started([name, *arguments])
            if status is not None:
                return status
        if printed is None:
            words = [name, *arguments]
            self.world.called(self, Invocation(words, lambda: self._environment(words)))
        if self._output:
            text = self.unknown() if printed is None else printed
            self.state.files[self._output] = self.sized(self.state.files.get(self._output, "") + text)
        return self.unknown() if printed is None else 0

    def _print(self, name: str, arguments: list[str]) -> str | None:
        files = [word for word in arguments if not word.startswith("-")] if name in ("cat", "tee") else []
        if name == "cat":
            return self.sized("".join(map(self.read, files[:100]))) if files else self.stdin()
        if name == "tee":
            for file in files:
                self.write(
                    file,
                    (self.read(file) if "-a" in arguments and self.exists(file) is not False else "")
                    + self.stdin(),
                )
            return self.stdin()
        if name in ("pwd", "realpath", "readlink"):
            return self.path(arguments[-1] if arguments and name != "pwd" else ".") + "\n"
        if name == "mktemp":
            self._temporaries += 1
            return f"/tmp/tmp.{self._temporaries}\n"
        if name in FILTERS:
            self.spend(len(self.stdin()) >> 8)
            return FILTERS[name](arguments, self.stdin())
        return None

    def _started(self, words: list[str]) -> Status | None:
        """The script, or the text of `bash -c`, that a command such as srun runs."""
        for number, (before, word) in enumerate(zip(("", *words), words, strict=False)):
            shells = any(
                earlier.rpartition("/")[2] in ("bash", "sh") for earlier in words[max(0, number - 3) : number]
            )
            if shells and re.fullmatch(r"-[a-z]*c", before):
                self.world.entered(self, words[:number])
                return self._child(
                    self._inline(word), "bash", words[number + 2 :], self._environment(words[:number])
                )
            if word.endswith(".sh") and not word.startswith("-"):
                if not (script := self._script(word)):
                    return None
                self.world.entered(self, words[:number])
                return self._child(script, word, words[number + 1 :], self._environment(words[:number]))
        return None

    def _environment(self, words: list[str]) -> dict[str, str]:
        outer = self.state.environment()
        env = {} if {"docker", "podman", "-i"} & {*words[:3]} else outer.copy()
        for before, word in zip(("", *words), words, strict=False):
            for item in word[9:].split(",") if word.startswith("--export=") else [word]:
                if setting := _SETTING.fullmatch(item):
                    env[setting[1]] = setting[2]
            if before in ("-e", "--env") and word in outer:
                env[word] = outer[word]
            elif before in ("-u", "--unset"):
                env.pop(word, None)
        return env

    def _script(self, name: str) -> Script | None:
        path = self.path(name)
        return self._inline(self.state.files[path]) if path in self.state.files else self.world.script(path)

    def _inline(self, text: str) -> Script:
        for one in set(marks(text)):
            self.state.variables[name := f"BASH_UNKNOWN_{ord(one)}"] = one
            text = text.replace(one, f"${{{name}}}")
        self.spend(len(text) >> 6)
        return parse(text.encode("latin-1", "replace"), *self.place)

    def _include(self, name: str, arguments: list[str]) -> Status:
        path = "".join(arguments[:1])
        if name != "eval" and _ACTIVATOR.search(path):
            return 0
        if name == "eval":
            text = " ".join(arguments)
            if any(derived(word[:1]) for word in text.split()[:1]):
                raise Stuck("it evaluates text that is unknown", self.place)
            return self.run(self._inline(text).body)
        if not (script := self._script(path)):
            raise Stuck("it reads in a file that is not in the checkout", self.place)
        self.assigned |= script.assigned
        callers = self.state.variables.get("BASH_SOURCE", ())
        saved: dict[str, Value | None] = {"BASH_SOURCE": callers}
        self.state.variables["BASH_SOURCE"] = (path, *callers)
        status = self.within("function", lambda: self.run(script.body))
        self._restore(saved)
        return status

    def _call(self, function: tree.Function, arguments: list[str]) -> Status:
        place = self.place
        frames = self.locals
        frames.append({"@": self.state.variables.get("@")})
        self.state.variables["@"] = tuple(arguments)
        try:
            status = self.within("function", lambda: self.run(function.body))
        finally:
            saved = frames.pop()
        self._restore(saved)
        self.place = place
        return status

    def _restore(self, saved: dict[str, Value | None]) -> None:
        for name, value in saved.items():
            if value is None:
                self.state.variables.pop(name, None)
            else:
                self.state.variables[name] = value

    def _subshell(self, body: Callable[[], Status]) -> Status:
        """Only its files and its status outlast it."""
        outer, scopes, self.scopes = self.state, self.scopes, []
        self.state = outer.copy()
        try:
            status = self.within("shell", lambda: self.within("function", body))
        except Leave:
            status = 1
        finally:
            self.scopes = scopes
        self.state = State(outer.variables, outer.exported, self.state.files)
        return status

    def _child(self, script: Script, name: str, arguments: list[str], env: dict[str, str]) -> Status:
        def body() -> Status:
            kept = {
                k: v for k, v in self.state.variables.items() if k == "PWD" or k.startswith("BASH_UNKNOWN")
            }
            variables = {**env, **kept, "0": name, "@": tuple(arguments), "BASH_SOURCE": (name,)}
            self.state = State(variables, frozenset(env), self.state.files)
            return self.run(script.body)

        saved = self.functions, self.locals, self.place
        self.functions, self.locals, self.assigned = {}, [], self.assigned | script.assigned
        self.scripts.append(script.body.place[0])
        status = self._subshell(body)
        self.scripts.pop()
        self.functions, self.locals, self.place = saved
        self.world.ended(len(self.scripts))
        return status
