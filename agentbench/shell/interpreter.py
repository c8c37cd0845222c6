"""Commands, functions, files and child scripts. Every other program is only reported, never run."""

import contextlib
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

from agentbench.shell import tree
from agentbench.shell.builtins import BUILTINS, assign, declare, print_to_variable
from agentbench.shell.conditions import Condition, Truth, status_of
from agentbench.shell.expand import anything
from agentbench.shell.filters import FILTERS, awk_status
from agentbench.shell.flow import Flow, Leave
from agentbench.shell.scanner import DECLARERS
from agentbench.shell.starters import (
    SCRIPTS,
    Passed,
    may_start_script,
    passed_on,
    program,
    sbatch_options,
    unwrapped,
)
from agentbench.shell.state import ROOT, State, Value
from agentbench.shell.syntax import Script, parse
from agentbench.shell.tree import Node, Status, Stuck, Word
from agentbench.shell.unknown import UNKNOWN, Kind, Place, derived, marks

# Nothing that they are given bears on a launch, so it need not even be expanded.
_IDLE = {"mkdir", "sleep", "ulimit", "umask", "chmod", "scancel"}
# They may name a command, and do not run it.
MENTIONERS = {"grep", "pgrep", "pkill", "which", "command", "type", "sed", "awk"}
_ONLY_READ = re.compile(r"grep|awk|head|tail|ls|wc|diff|cmp|sha(1|256)sum|stat|srtctl")
_WRAPPERS = ("exec", "command", "builtin", "time")  # the command runs in this very shell
_SETS = re.compile(r"\$\{\w+:?=|\$\(\(|\$\[")  # expansions that may assign
_ACTIVATOR = re.compile(r"/bin/(activate|env)$")  # of Python environments and installers: they set PATH


class World:
    """What lies outside the shell. This one has no files."""

    matters = re.compile("")  # finds the texts that may not be taken for harmless where they are undecided
    has_plain_images = False  # whether a container is taken to have only the variables that it is given

    def resolve(self, path: str) -> str:
        """The one name of a file that has several."""
        return path

    def read(self, path: str) -> str | None:
        return None

    def exists(self, path: str) -> bool | None:
        return None

    def script(self, path: str) -> Script | None:
        return None

    def follows(self, shell: "Interpreter", function: tree.Function, arguments: list[str]) -> bool:
        return True

    def included_unseen(self, shell: "Interpreter", why: str) -> None:
        """`source` or `eval` has run code that may have set anything."""
        raise Stuck(why, shell.place)

    def unset_unseen(self, shell: "Interpreter", cause: str) -> None:
        """`unset` was given a name that is unknown."""
        shell.forget(name for name, value in shell.state.variables.copy().items() if value != UNKNOWN)

    def called(self, shell: "Interpreter", words: list[str]) -> None: ...

    def entered(self, shell: "Interpreter", words: list[str]) -> None:
        """A command such as srun, up to the script that it runs."""

    def wrote(self, shell: "Interpreter", path: str) -> None: ...

    def ended(self, depth: int) -> None:
        """A child script has, which that many others had started."""


class Interpreter(Flow):
    def __init__(self, env: dict[str, str], world: World, endless: set[Place]) -> None:
        super().__init__(State({**env, "PWD": ROOT}, frozenset(env)), endless, world.matters)
        self.world = world
        self.locals: dict[str, Value | None] = {}  # what they hide. Empty outside a function
        self.ran: list[tree.Simple | tree.Redirected] = []
        self.scripts: list[str] = []  # those now running, outermost first
        self._input: str | None = None
        self._output: str | None = None  # a key of state.files
        self._captures = self._temporaries = 0
        self._runners |= {tree.Simple: self.simple, tree.Redirected: self.redirected}
        self._runners |= {tree.Pipeline: self.pipeline, tree.Test: lambda node: self._test(node.words)}

    def attempt(self, body: Callable[[], object]) -> Stuck | None:
        """What kept it from being followed to its end, if anything did."""
        try:
            with contextlib.suppress(Leave):
                body()
        except Stuck as stuck:
            return stuck
        except RecursionError:
            return Stuck("it nests too deeply")
        return None

    def path(self, name: str) -> str:
        return self.world.resolve(posixpath.normpath(posixpath.join(self.scalar("PWD"), name)))

    def read(self, name: str) -> str:
        path = self.path(name)
        text = self.state.files[path] if path in self.state.files else self.world.read(path)
        return self.unknown() if text is None else text

    def write(self, name: str, text: str, *, appends: bool = False) -> None:
        text = self.read(name) + text if appends and self.exists(name) is not False else text
        self.world.wrote(self, path := self.path(name))
        self.state.files[path] = self.sized(text)

    def may_change(self, words: list[str]) -> None:
        """A program may, the files that it is given: any that was written here, and settings."""
        name, files = words[0].rpartition("/")[2], self.state.files
        given = [] if _ONLY_READ.fullmatch(name) else words[-1:] if name == "cp" else words[1:]
        self.spend(len(files) * (1 + len(given)) >> 6)
        named = tuple(w[1:] if w[0] == "*" else f"/{w}" for w in re.findall(r"[\w.*-]+", " ".join(given)))
        written = [path for path in files if path[0] == "/" and path.endswith(named)]
        settings = [w for w in given if w.endswith((".yaml", ".yml", ".json")) and self.exists(w) is True]
        copy = {self.path(words[-1]): self.read(words[-2])} if name in ("cp", "mv") and words[2:] else {}
        for path in (*written, *map(self.path, settings)):
            self.write(path, copy.get(path, self.unknown()))

    def exists(self, path: str) -> Truth:
        path = self.path(path) if path else ""
        written = self.state.files.get(path)
        found = self.world.exists(path) if written is None else derived(written[:1]) or True
        return bool(path) and (self.unknown() if found is None else found)

    def blame(self) -> Place:
        """The line of a running script that led here, where this is within a library's function."""
        places = (self.place, *(node.place for node in reversed(self.trail)))
        return next((place for place in places if place[0] in self.scripts), self.place)

    def stdin(self) -> str:
        return self.unknown() if self._input is None else self._input

    def start(self, path: str, arguments: list[str], env: Mapping[str, str | None]) -> Status:
        """A script, in a shell of its own."""
        script = self._script(path)
        return self._child(script, path, arguments, env) if script else self.unknown()

    def start_text(self, text: str, starter: list[str], arguments: list[str]) -> Status:
        """As `bash -c` does. `starter` is the command up to that text."""
        self.world.entered(self, starter)
        return self._child(self._inline(text), "bash", arguments, self._passed(starter))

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
        before, has_file = (self._input, self._output), False
        try:
            for written, word in node.redirects:
                operator, target = written.removeprefix("1").removeprefix("&"), self.text(word)
                has_file |= (is_file := not (re.search("&|<<", operator) or target.startswith("/dev/")))
                if operator[0].isdigit():  # what goes to another descriptor is not followed
                    if is_file and ">" in operator:
                        self.write(target, self.unknown())
                    self._emit(self.unknown() * (target == "1"))
                elif operator.startswith("<<"):
                    text = re.sub(r"(?m)^\t+", "", target) if "-" in operator else target
                    self._input = text + "\n" * (operator == "<<<")
                elif operator == "<":
                    self._input = self.read(target)
                elif not is_file:
                    self._output = self._output if target == "1" or "<" in operator else None
                else:
                    self.write(target, "", appends=operator == ">>")
                    self._output = self.path(target)
                    self._emit(self.unknown() * (written[0] == "&" or node.source.startswith("exec")))
            return self.run(node.body) or (self.routine() if has_file else 0)
        finally:
            self._input, self._output = before

    def simple(self, node: tree.Simple) -> Status:
        first = node.words[0] if node.words else None
        name = first.literal if isinstance(first, Word) else None
        is_idle = name in _IDLE or (name == "echo" and not self._output)
        if is_idle and name not in self.functions and not _SETS.search(node.source):
            return 0 if name == "echo" else self.routine()
        self.ran.append(node)
        if name in DECLARERS:
            return declare(self, name, node.words[1:])
        words = self.fields(word for word in node.words if isinstance(word, Word))
        if words and not node.assignments:
            return self._command(words)
        saved = {one.name: self.state.variables.get(one.name) for one in node.assignments}
        exported, captures = self.state.exported, self._captures
        for assignment in node.assignments:
            assign(self, assignment)
        if not words:
            return 0 if captures == self._captures else self._last_status()
        self.state.exported = exported.union(saved)
        status = self._command(words)
        self._restore(saved, exported)
        return status

    def _test(self, words: Sequence[Word | str]) -> Status:
        return status_of(Condition(self, words, self.exists).truth())

    def _last_status(self) -> Status:
        last = str(self.state.variables["?"])
        return int(last) if last.isdecimal() else last

    def _command(self, words: list[str]) -> Status:
        name, arguments = words[0], words[1:]
        if function := self.functions.get(name):
            if not self.world.follows(self, function, arguments):
                return self.unknown()
            return self._call(function.body, {"@": tuple(arguments)}, has_locals=True)
        if name in ("[", "test"):
            return self._test(arguments[: -1 if name == "[" else None])
        if name in ("true", "false", ":") or name in _IDLE:
            return self.routine() if name in _IDLE else int(name == "false")
        if name in BUILTINS or name in DECLARERS:
            return BUILTINS[name](self, arguments) if name in BUILTINS else declare(self, name, arguments)
        if name in ("exit", "return", "break", "continue"):
            return self._jump(name, arguments)
        if name == "printf" and len(arguments) > 1 and arguments[0].startswith("-v"):
            return print_to_variable(self, arguments)
        if name in ("source", ".", "eval"):
            return self._include(name, arguments)
        return self._wrapped(name, arguments) if name in _WRAPPERS else self._program(words)

    def _wrapped(self, name: str, arguments: list[str]) -> Status:
        words = arguments[arguments[:1] in (["-p"], ["--"]) :]
        if not words or words[0].startswith(("-", "{")) or "=" in words[0]:
            self.forget(re.findall(r"(?<![^ {])\w+(?=[=}])", " ".join(words)))  # time A=1, exec {A}> file
            return self._program([name, *arguments]) if words else 0
        status = (self._program if name != "time" and words[0] in self.functions else self._command)(words)
        return self.leave("shell", status) if name == "exec" else status

    def _jump(self, name: str, arguments: list[str]) -> Status:
        in_loop = name in ("break", "continue")
        number = self.calculate(arguments[0] if arguments else "1" if in_loop else self.scalar("?"))
        status = number if isinstance(number, str) else int(number)
        if in_loop:
            levels = max(1, status) if isinstance(status, int) else 1
            return self.leave("loop" if name == "break" else "pass", 0, levels)
        if name == "exit":
            self.exits.append((self.place, self.condition or next(iter(self.conditions), None)))
        return self.leave("shell" if name == "exit" else "function", status)

    def _program(self, words: list[str]) -> Status:
        inner = unwrapped(words)
        base, arguments = program(inner[0]), inner[1:]
        if base == "awk" and (status := awk_status(arguments)) is not None:
            return status
        if (printed := self._print(base, arguments)) is not None:
            self._emit(printed)
            return 0 if base in FILTERS or base == "pwd" else self.routine()
        if base == "sbatch" and self._submitted(words[: len(words) - len(arguments)], arguments):
            self._emit(self.unknown(Kind.NUMBER))
            return self.routine()
        may_start = may_start_script(inner) or (inner != words and "bash" in arguments and base != "sbatch")
        if may_start and (status := self._started(words)) is not None:
            return status
        self.world.called(self, words)
        self._emit(self.unknown())
        return self.unknown()

    def _emit(self, text: str) -> None:
        if self._output:
            self.state.files[self._output] = self.sized(self.state.files.get(self._output, "") + text)

    def _print(self, name: str, arguments: list[str]) -> str | None:
        files = [word for word in arguments if not word.startswith("-")] if name in ("cat", "tee") else []
        if name == "cat":
            return self.sized("".join(map(self.read, files[:100]))) if files else self.stdin()
        if name == "tee":
            for file in files:
                self.write(file, self.stdin(), appends="-a" in arguments)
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
        for number, (before, word) in enumerate(pairwise(["", *words])):
            programs = {earlier.rpartition("/")[2] for earlier in words[max(0, number - 3) : number]}
            if re.fullmatch(r"-[a-z]*c", before) and (
                programs & {"bash", "sh"} or re.search(r"--entrypoint.\S*sh ", " ".join(words[:number]))
            ):
                return self.start_text(word, words[:number], words[number + 2 :])
            if word.endswith(SCRIPTS) and not re.match(r"-|\w+=", word):
                if not (script := self._script(word)):
                    return None
                self.world.entered(self, words[:number])
                return self._child(script, word, words[number + 1 :], self._passed(words[:number]))
        return None

    def _submitted(self, sbatch: list[str], words: list[str]) -> bool:
        """Whether the job could be read. It is followed at once, as if it waited for nothing."""
        options, job = sbatch_options(words)
        wrapped = [option[7:] for option in options if option.startswith("--wrap=")]
        text = wrapped[-1] if wrapped else self.read(job[0]) if job else self.stdin()
        if derived(text.lstrip()[:1]) or "--test-only" in options:
            return False
        script = (job and self._script(job[0])) or self._inline(text)
        head = re.split(r"(?m)^[ \t]*[^#\s]", text, maxsplit=1)[0]  # it reads no directive after a command
        directives = " ".join(re.findall(r"(?m)^#SBATCH([^#\n]*)", head)).replace('"', "").split()
        usual = [f"--export={listed}"] if (listed := self.environment(sbatch).get("SBATCH_EXPORT")) else []
        options = [*sbatch_options(directives)[0], *usual, *options]
        starter = [*sbatch, *(option for option in options if not option.startswith("--wrap="))]
        folders = [option.partition("=")[2] for option in options if option.startswith(("-D=", "--chdir="))]
        self.world.entered(self, starter)
        env, here, output = self._passed(starter), self.path("."), self._output
        self.state.variables["PWD"], self._output = self.path("".join(folders[-1:])), None
        self._child(script, job[0] if job else "bash", job[1:], env | {"SLURM_SUBMIT_DIR": here})
        self.state.variables["PWD"], self._output = here, output
        return True

    def environment(self, words: list[str]) -> dict[str, str]:
        """That of a command, after `env`, `srun` or `docker`. What they take away is empty."""
        return {name: value or "" for name, value in self._passed(words).items()}

    def _passed(self, words: list[str]) -> Passed:
        outer = {n: v for n in self.state.exported if isinstance(v := self.state.variables.get(n), str)}
        return passed_on(outer, words, self.unknown(), plain_image=self.world.has_plain_images)

    def _script(self, name: str) -> Script | None:
        path = self.path(name)
        return self._inline(self.state.files[path]) if path in self.state.files else self.world.script(path)

    def _inline(self, text: str) -> Script:
        for one in set(marks(text)):
            self.state.variables[name := f"BASH_UNKNOWN_{ord(one)}"] = one
            text = text.replace(one, f"${{{name}}}")
        self.spend(len(text) >> 6)
        return parse(text, *self.place)

    def _include(self, name: str, arguments: list[str]) -> Status:
        path = "".join(arguments[:1])
        text = " ".join(arguments) if name == "eval" else self.state.files.get(self.path(path), "")
        if derived(*re.findall(r"(?:^|[;&|\n])\s*+(.)", text)):
            self.world.included_unseen(self, "it evaluates text that is unknown")
        elif name == "eval":
            return self.run(self._inline(text).body)
        elif script := self._script(path):
            self.assigned |= script.assigned
            local: dict[str, Value] = {"BASH_SOURCE": (path, *self.state.variables.get("BASH_SOURCE", ()))}
            return self._call(script.body, local | ({"@": tuple(arguments[1:])} if arguments[1:] else {}))
        elif not _ACTIVATOR.search(path):
            self.world.included_unseen(self, "it reads in a file that is not in the checkout")
        return self.routine()

    def _call(self, body: Node, given: dict[str, Value], *, has_locals: bool = False) -> Status:
        """A function or a sourced file, with variables that hold only within it."""
        place, saved = self.place, {name: self.state.variables.get(name) for name in given}
        self.state.variables |= given
        outer, exported, self.locals = self.locals, self.state.exported, saved if has_locals else self.locals
        try:
            status = self.within("function", lambda: self.run(body))
        finally:
            self.locals = outer
        self._restore(saved, exported)
        self.place = place
        return status

    def _restore(self, saved: dict[str, Value | None], exported: frozenset[str]) -> None:
        self.state.exported = self.state.exported.difference(saved) | exported.intersection(saved)
        for name in saved:
            self.state.variables.pop(name, None)
        self.state.variables |= {name: value for name, value in saved.items() if value is not None}

    def _subshell(self, body: Callable[[], Status]) -> Status:
        """Only its files and its status outlast it."""
        outer, kept = self.state, (self.scopes, self.functions, self.locals)
        self.state, self.scopes = outer.copy(), []
        self.functions, self.locals = self.functions.copy(), self.locals.copy()
        try:
            status = self.within("shell", lambda: self.within("function", body))
        except Leave:
            status = 1
        finally:
            self.scopes, self.functions, self.locals = kept
        self.state = State(outer.variables, outer.exported, self.state.files)
        return status

    def _child(
        self, script: Script, name: str, arguments: list[str], passed: Mapping[str, str | None]
    ) -> Status:
        env = {k: v for k, v in passed.items() if v is not None}

        def body() -> Status:
            outer = self.state.variables
            kept = {k: v for k, v in outer.items() if k == "PWD" or k.startswith("BASH_UNKNOWN")}
            # What the parent set and did not pass on is hidden only if it was not in the environment before.
            unseen = {k: v if outer.get(k) == v else anything(k, place) for k, v in self._inherited.items()}
            unseen = {k: v for k, v in unseen.items() if k not in passed}
            variables = {**unseen, **env, **kept, "0": name, "@": tuple(arguments), "BASH_SOURCE": (name,)}
            self.state = State(variables, frozenset(env), self.state.files)
            self.functions, self.locals = {}, {}
            return self.run(script.body)

        place, self.assigned = self.place, self.assigned.union(script.assigned, passed.keys() - env)
        self.scripts.append(script.body.place[0])
        status = self._subshell(body)
        self.scripts.pop()
        self.place = place
        self.world.ended(len(self.scripts))
        return status
