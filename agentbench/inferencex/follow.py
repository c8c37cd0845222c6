"""Follows a job from its runner's script to the servers that it would start."""

import contextlib
import re
from dataclasses import replace
from functools import lru_cache, partial
from itertools import pairwise

from agentbench.engines import PROGRAM, READERS, engine_words, settings_name
from agentbench.inferencex import patches
from agentbench.inferencex.checkout import Checkout
from agentbench.inferencex.outcome import READ_BY_RULES, Outcome, Patch, Started
from agentbench.inferencex.recipe import injected, note_recipe, read_recipe, with_config_file
from agentbench.inferencex.workflow import is_conc
from agentbench.offload import SIDECARS, sidecar_words
from agentbench.shell import tree
from agentbench.shell.command import SettingsFile, Unreadable, parse_launch
from agentbench.shell.filters import sed, sed_arguments
from agentbench.shell.interpreter import MENTIONERS, Interpreter, World
from agentbench.shell.starters import PASSES_VARIABLES, may_start_script, program, unseen_variables, unwrapped
from agentbench.shell.state import ROOT
from agentbench.shell.syntax import Script
from agentbench.shell.tree import OutOfSteps, Status, Stuck
from agentbench.shell.unknown import Place, first_mark, is_several, place_of
from agentbench.sweep.srt.recipe import WORKSPACE, Recipe
from agentbench.sweep.srt.selection import recipes_folder

RECIPES = recipes_folder(multinode=True)
INJECTOR = "inject_synthetic"

_OWN_FOLDER = re.compile(r"/((?:benchmarks|runners|utils|configs)(?:/.*)?)$")
# Runners copy the checkout's recipes into a clone of srt-slurm, and edit and submit the copies.
_RECIPE_COPY = re.compile(r".*/(?:srt-slurm-)?recipes/(.*)")
# A sed script that begins so changes one key of a recipe, such as its name.
_KEYED_EDIT = re.compile(r"s?/\^ *([\w-]+):")
_RECIPE_KEY = re.compile(r"(?i)backend|decode|aggregated|environment|container|mount|setup|parallel")
_EVALUATES = re.compile(r"run_\w*eval|lm[-_]eval")
_SERVING = "&serving"  # kept as a file, so that it turns unknown where only some ways start a server
_LENGTHS = [reader.length_variable for reader in READERS.values() if reader.length_variable]
_find_launch = lru_cache(maxsize=4096)(PROGRAM.search)


class _Done(Exception):
    """All that a job starts has been seen."""


def follow(checkout: Checkout, script: str | None, env: dict[str, str]) -> Outcome:
    job = _Job(checkout)
    shell, outcome = Interpreter(env, job, checkout.endless), job.outcome
    with contextlib.suppress(_Done):
        if stuck := shell.attempt(lambda: shell.start(script, [], env) if script else job.usual(shell, env)):
            outcome.doubt = str(stuck), stuck.place or (shell.place if shell.place[0] else None)
            outcome.ran_out_of_steps = isinstance(stuck, OutOfSteps)
    if not (outcome.started or outcome.doubt):
        _explain_nothing(shell, job)
    if outcome.doubt and job.left_out and not outcome.started:
        why, place = outcome.doubt
        outcome.doubt = (
            f"{why}, and the {job.left_out[0]} that it exports is not seen to reach its container",
            place,
        )
    outcome.varies = any(map(is_conc, shell.forked_on))
    outcome.may_stop = any(is_conc(cause) for _, cause in shell.exits[: job.exits])
    return outcome


def follow_recipe(checkout: Checkout, recipe: Recipe, env: dict[str, str]) -> Outcome:
    """One that InferenceX's Python submits. Only its setup script is left to follow."""
    job = _Job(checkout)
    shell, outcome = Interpreter(env, job, checkout.endless), job.outcome
    workers, outcome.to_inject = note_recipe(outcome, recipe), recipe
    for role in recipe.roles:
        if patch := patches.shadowed(shell, re.sub(rf"{WORKSPACE}\b", ROOT, role.env.get("PYTHONPATH", ""))):
            outcome.patches.append(replace(patch, place=recipe.locate("PYTHONPATH", role.name)))
    if setup := job.setup_script(recipe):
        outcome.own_files, statuses = {checkout.real_name(setup)}, list[Status]()
        env = env | (recipe.roles[0].env if recipe.roles else {})
        with contextlib.suppress(_Done):
            stuck = shell.attempt(lambda: statuses.append(shell.start(f"{ROOT}/{setup}", [], env)))
            if stuck or (isinstance(statuses[0], int) and statuses[0]):
                place = (stuck and stuck.place) or shell.place
                outcome.patches.append(Patch("cannot be followed to its end", place, is_sure=False))
    outcome.started = workers
    return outcome


def _explain_nothing(shell: Interpreter, job: "_Job") -> None:
    outcome = job.outcome
    scripts = outcome.own_files | job.libraries
    if job.missing:
        outcome.failure = f"its script, {job.missing}, does not exist", None
    elif job.handed_on:
        outcome.doubt = "it is handed on to a job that cannot be followed", job.handed_on
    elif stops := [place for place, cause in shell.exits if not cause and place[0] in scripts]:
        outcome.failure = "its script stops before it starts a server", stops[0]
    else:
        outcome.patches.clear()  # with no launch, the client's own set-up cannot be told from the server's
        place = (min(outcome.own_files), 1) if outcome.own_files else None
        outcome.doubt = "no launch of a known engine was found", place


class _Job(World):
    """The world as a job's scripts see it."""

    matters = re.compile(f"{READ_BY_RULES.pattern}|{PASSES_VARIABLES}", re.IGNORECASE)
    has_plain_images = True

    def __init__(self, checkout: Checkout) -> None:
        self.outcome = Outcome()
        self.missing: str | None = None
        self.handed_on: Place | None = None
        self.left_out: list[str] = []  # exported lengths that a container was not given
        self.libraries: set[str] = set()
        self.exits: int | None = None  # how many had been passed when a server started
        self._checkout = checkout
        self._sidecars: list[tuple[str, ...]] = []
        self._launched_in: str | None = None
        self._depth = 0
        self._watch = patches.PatchWatch()
        self._late: list[Patch] = []  # they count if another server starts

    def resolve(self, path: str) -> str:
        if "recipes/" in path and (copy := _RECIPE_COPY.fullmatch(path)):
            return f"{ROOT}/{RECIPES}/{copy[1]}"
        if path.startswith("/configs/") and self._checkout.find(RECIPES + path):  # srt-slurm's mount
            return f"{ROOT}/{RECIPES}{path}"
        # Containers mount the checkout under many names.
        own = None if path.startswith(ROOT + "/") else _OWN_FOLDER.search(path)
        return f"{ROOT}/{own[1]}" if own and self._checkout.find(own[1]) else path

    def _name(self, path: str) -> str | None:
        if not path.startswith(ROOT + "/") or first_mark(path):
            return None
        name = self._checkout.real_name(path[len(ROOT) + 1 :])
        self.outcome.files.add(name)
        return name

    def read(self, path: str) -> str | None:
        return self._checkout.text(name) if (name := self._name(path)) else None

    def exists(self, path: str) -> bool | None:
        name = self._name(path)
        is_settled = name and _OWN_FOLDER.match(f"/{name}") and not name.startswith(RECIPES)
        return True if name and self._checkout.find(name) else False if is_settled else None

    def script(self, path: str) -> Script | None:
        name = self._name(path)
        script = self._checkout.script(name) if name else None
        if name and name.startswith("benchmarks/"):
            if not script and not self._checkout.find(name):
                self.missing = self.missing or name
            (self.libraries if self.outcome.own_files else self.outcome.own_files).add(name)
        return script

    def follows(self, shell: Interpreter, function: tree.Function, arguments: list[str]) -> bool:
        """Once the server is up, a library's functions only drive the client."""
        self._seen(shell, [function.name, *arguments])
        if not self._launched_in or function.place[0] == self._launched_in:
            return True
        return bool(PROGRAM.search(" ".join(arguments)) or _find_launch(function.source))

    def _seen(self, shell: Interpreter, words: list[str]) -> None:
        if shell.place[0] in self.outcome.own_files:
            self.outcome.commands.append(words)
        if self._launched_in:
            if cause := first_mark(shell.state.files.get(_SERVING, "")):
                raise Stuck("one of its ways starts no server that is known", place_of(cause))
            if not shell.condition and any(map(_EVALUATES.fullmatch, unwrapped(words)[:3])):
                self.outcome.evaluates = shell.blame()

    def entered(self, shell: Interpreter, words: list[str]) -> None:
        self.outcome.last_env = shell.environment(words)
        if "run" in words and may_start_script(words):
            exported = (name for name in _LENGTHS if name in shell.state.exported and shell.scalar(name))
            self.left_out += (name for name in exported if name not in " ".join(words))
        _check_starter(words)
        if "sbatch" in map(program, words):
            self.handed_on = shell.place
        self.outcome.images += ((w.partition("=")[2], shell.place) for w in words if "container-image=" in w)
        if patches.mounted(words):
            self._patch(Patch("mounts files over installed code", shell.place))

    def wrote(self, shell: Interpreter, path: str) -> None:
        self._patch(self._watch.wrote(shell, path))
        if INJECTOR + path in shell.state.files:
            shell.state.files[INJECTOR + path] = shell.unknown()

    def unset_unseen(self, shell: Interpreter, cause: str) -> None:
        """Scripts clear Slurm's variables so. It could as well be one that pins acceptance."""
        shell.state.variables |= {name: cause for name in shell.state.exported if "_ACC" in name}

    def ended(self, depth: int) -> None:
        decodes = any(one.role != "prefill" for one in self.outcome.started)  # that may be a job of its own
        if self._launched_in and depth <= self._depth and decodes:
            raise _Done

    def called(self, shell: Interpreter, words: list[str]) -> None:
        inner = unwrapped(words)
        name = program(inner[0])
        self._seen(shell, words)
        engine, before, arguments = (name not in MENTIONERS and engine_words(words)) or ("", 0, ())
        if arguments and "--help" not in arguments:
            _check_starter(words[:before])
            self._start(shell, engine, tuple(arguments), shell.environment(words))
        elif name == "srtctl" and "apply" in inner:
            self.submit(shell, next((w for f, w in pairwise(inner) if f in ("-f", "--file")), ""))
        elif name == "sbatch":
            self.outcome.last_env = shell.environment(words)
            self.handed_on = shell.place
        elif any(INJECTOR in word for word in inner[:2]):
            self.outcome.files.update(self._checkout.injectors)
            self.inject(shell, "".join(inner[2 - (INJECTOR in inner[0]) :][:1]), shell.environment(words))
        else:
            self._prepare(shell, name, inner)

    def _prepare(self, shell: Interpreter, name: str, words: list[str]) -> None:
        """A command that starts no server, but may edit its files or start its sidecar."""
        if name == "sed" and any(re.match(r"-[a-zA-Z]*i|--in-place", word) for word in words):
            self._edit(shell, words[1:])
        elif name == "find" and "sed" in words and "{}" in words:
            self._patch(self._watch.wrote(shell, shell.path(words[1])))
            recipes = (shell.scalar(one).partition(":")[0] for one in ("CONFIG_FILE", "EVAL_CONFIG_FILE"))
            within = [r for r in recipes if r and shell.path(r).startswith(shell.path(words[1]) + "/")]
            self._edit(shell, [*words[words.index("sed") + 1 : words.index("{}")], *within])
        elif sidecar := sidecar_words(words):
            self._sidecars.append(sidecar)
        else:
            self._patch(self._watch.called(shell, words, in_image=bool(self.outcome.own_files)))
            self.outcome.installs |= {name: (pin, shell.blame()) for name, pin in patches.backends_in(words)}
            shell.may_change(words)

    def _patch(self, patch: Patch | None) -> None:
        if patch:
            (self._late if self._launched_in else self.outcome.patches).append(patch)

    def _edit(self, shell: Interpreter, arguments: list[str]) -> None:
        script, flags, files = sed_arguments(arguments)
        for file in files:
            path = shell.path(file)
            is_ours = path in shell.state.files or path.startswith((ROOT, "/tmp/", "/etc/"))
            keyed = None if "\n" in script else _KEYED_EDIT.match(script)
            if not is_ours or first_mark(file[:1]):
                if self.outcome.own_files or patches.INSTALLED.search(path):
                    self._patch(Patch("edits a file of the image", shell.blame()))
            elif not keyed or _RECIPE_KEY.search(keyed[1]) or READ_BY_RULES.search(script):
                text = sed(script, shell.read(file), extended=bool({"-E", "-r"} & {*flags}))
                shell.write(file, shell.unknown() if text is None or "-n" in flags else text)

    def _start(self, shell: Interpreter, engine: str, words: tuple[str, ...], env: dict[str, str]) -> None:
        settings, role = SettingsFile(is_whole=True), "aggregated"
        words = words if READERS[engine].settings_flags else with_config_file(words, shell.read)
        self.outcome.patches += self._late
        self._patch(patches.shadowed(shell, env.get("PYTHONPATH", "")))
        shell.state.files[_SERVING] = "yes"
        with contextlib.suppress(Unreadable):  # the rules will say so
            launch = parse_launch(engine, words, env)
            role = "prefill" if launch.is_prefill else role
            if name := settings_name(launch):
                settings = SettingsFile(shell.read(name), is_whole=True)
        store = next(filter(None, (env.get(sidecar.config_variable or "") for sidecar in SIDECARS)), None)
        started = Started(
            engine=engine,
            words=words,
            env=env,
            locate=partial(_locate, shell.ran, len(shell.ran), shell.place),
            role=role,
            settings=settings,
            store=shell.read(store) if store else "",
            sidecars=tuple(self._sidecars),
            condition=shell.condition,
        )
        self.outcome.started.append(started)
        if not self._launched_in:
            self._launched_in, self.exits = next(reversed(shell.scripts), RECIPES), len(shell.exits)
            self._depth = next((n for n, x in enumerate(shell.scripts) if x in self.outcome.own_files), 0)

    def usual(self, shell: Interpreter, env: dict[str, str]) -> None:
        """With no script, the recipe is submitted as the runners commonly do it."""
        twin = env.get("EVAL_CONFIG_FILE") if env["EVAL_ONLY"] == "true" else None
        self.inject(shell, chosen := twin or env.get("CONFIG_FILE", ""), env)
        self.submit(shell, chosen)

    def inject(self, shell: Interpreter, recipe: str, env: dict[str, str]) -> None:
        """Kept as a file, so that it is merged like one where a condition is open."""
        wanted = env.get("SYNTHETIC_ACCEPTANCE", "").strip().lower()
        if env.get("EVAL_ONLY", "").strip().lower() != "true" and (wanted == "true" or first_mark(wanted)):
            length = first_mark(wanted) or env.get("SYNTHETIC_ACCEPTANCE_LENGTH", "").strip()
            # Without a length it would look one up, in a file of its own.
            shell.state.files[INJECTOR + shell.path(recipe.partition(":")[0])] = length or shell.unknown()

    def submit(self, shell: Interpreter, config_file: str) -> None:
        file, _, selector = config_file.partition(":")
        name = self._name(shell.path(file))
        text = shell.read(file)
        if not name or (first_mark(text) and self._checkout.text(name) is None):
            self.outcome.doubt = "its recipe is not in this checkout", None
            self.outcome.last_env = shell.environment([])
            raise _Done
        if cause := first_mark(text):
            raise Stuck("its recipe is changed in a way that cannot be followed", place_of(cause))
        self.outcome.own_files, self.exits = {name}, len(shell.exits)
        workers = note_recipe(self.outcome, recipe := read_recipe(name, text, selector))
        if length := shell.state.files.get(INJECTOR + shell.path(file)):
            workers = [injected(worker, length) for worker in workers]
        self.outcome.started += (replace(w, condition=shell.condition) for w in workers)
        if workers and (setup := self.setup_script(recipe)):
            shell.start(f"{ROOT}/{setup}", [], {})
        if not shell.conditions:
            raise _Done

    def setup_script(self, recipe: Recipe) -> str | None:
        """It runs in each worker's container before the engine does."""
        if not (setup := recipe.keys.get("setup_script")):
            return None
        names = [f"{RECIPES}/configs/{folder}{setup}" for folder in ("", "patches/")]
        self.outcome.files.update(names)
        if not (name := next(filter(self._checkout.find, names), None)):
            self.outcome.unseen_setup = str(setup), recipe.locate("^ *setup_script")
        return name


def _check_starter(words: list[str]) -> None:
    """The likes of `env` and `docker run` may be given variables for the engine."""
    if cause := next(filter(is_several, words), None) or unseen_variables(words):
        raise Stuck(
            "the command that starts it has arguments that are only known at run time", place_of(cause)
        )


def _locate(ran: list[tree.Simple | tree.Redirected], count: int, launch: Place, pattern: str) -> Place:
    for node in reversed(ran[:count] if pattern else ()):
        if not node.source.startswith(("echo", "printf", "[")) and (found := re.search(pattern, node.source)):
            return node.place[0], node.place[1] + node.source.count("\n", 0, found.start())
    return launch
