"""Commands that start another: which one it is, and the variables that reach it."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise

from agentbench.shell.unknown import UNKNOWN, first_mark, is_harmless

# For each, its options that take a value, and how many words it takes before the command.
_WRAPPERS = {
    "env": ("-u --unset", 0),
    "timeout": ("-s --signal -k --kill-after", 1),
    "nice": ("-n --adjustment", 0),
    "stdbuf": ("-i -o -e", 0),
    "taskset": ("", 1),
    "numactl": ("-N -m -C -i -p --cpunodebind --membind --physcpubind --interleave --preferred", 0),
    "sudo": ("-u --user -g --group", 0),
    "time": ("-f -o", 0),
    "exec": ("-a", 0),
    **dict.fromkeys(("nohup", "setsid", "command"), ("", 0)),
}
STARTERS = {*_WRAPPERS, "srun", "mpirun", "docker", "podman", "bash", "sh"} - {"command", "exec"}
SCRIPTS = (".sh", ".slurm", ".sbatch")
# With these a wrapper runs nothing, or runs it elsewhere.
_DIVERTS = re.compile(r"command -p?[vV]|env (-[CS]|--chdir|--split)|taskset -\w*p")
# Finds the words of a starter that bear on the variables, and so are not harmless where they are undecided.
PASSES_VARIABLES = r"--export|--env|--unset|(?<!\S)-[eiu](?!\S)"
_SETTING = re.compile(r"(?:--env=|-e(?=[A-Z]))?([A-Za-z_]\w*)=(.*)", re.DOTALL)
_NAMED = re.compile(r"(?:-e ?|--env[ =])(\w+)(?: .*)?", re.DOTALL)  # of a word and the next
# Of a word and the next: what follows may not get the variables so far.
_MAY_CLEAR = re.compile(
    r"(\S*/)?(ssh|pdsh|su|sudo(?! -E)|tmux|docker|podman|kubectl|exec -\w*c\w*)( |$)|--cleanenv "
)
_SBATCH_SWITCH = re.compile(  # its options that take no word after them
    r"-[HOQWksv]+|--(parsable|exclusive|wait|hold|quiet|verbose|(no-)?requeue|overcommit|oversubscribe"
    r"|contiguous|spread-job|no-kill|nice|reboot|use-min-nodes|get-user-env|propagate|test-only)"
)
_DOCKER_VALUES = {"-v", "--volume", "--mount", "--name", "--device", "--gpus", "-u", "--user", "--group-add"}
_DOCKER_VALUES |= {"-w", "--workdir", "-p", "--network", "--shm-size", "--ulimit"}

Passed = dict[str, str | None]  # None: it was set, and is sure not to get there


def program(word: str) -> str:
    return word.rpartition("/")[2]


def unwrapped(words: list[str]) -> list[str]:
    """Without the likes of `env -u A` and `timeout 60`."""
    start = 0
    while (name := program(words[start])) in _WRAPPERS:
        (valued, operands), at = _WRAPPERS[name], start + 1
        while at < len(words) and (words[at].startswith("-") or _SETTING.match(words[at])):
            if _DIVERTS.match(f"{name} {words[at]}"):
                return words[start:]
            at += 1 + (words[at] in valued.split())
        if at + operands >= len(words):
            break
        start = at + operands
    return words[start:]


def may_start_script(words: Sequence[str]) -> bool:
    name = program(words[0])
    return name in STARTERS or name.endswith(SCRIPTS) or (_is_docker(words[0], words) and "run" in words[1:3])


def sbatch_options(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Its options, each as one word, and then the script with its arguments."""
    options, rest = [], list(reversed(words))
    while rest and (rest[-1].startswith("-") or (len(rest) > 1 and rest[-1] == first_mark(rest[-1]))):
        word = rest.pop()
        takes_one = re.fullmatch(r"-\w|--[\w-]+", word) and not _SBATCH_SWITCH.fullmatch(word)
        options.append(f"{word}={rest.pop()}" if takes_one and rest else word)
    return options, rest[::-1]


def passed_on(
    exported: Mapping[str, str], words: Sequence[str], unknown: str, *, plain_image: bool
) -> Passed:
    """The variables that get through the starters among these words, and those that they add."""
    env: Passed = dict(exported)
    starter, offered = "", env  # the last one so far, and the variables that it has
    for before, word, after in zip(("", *words), words, (*words[1:], ""), strict=False):
        name, named = program(word), _NAMED.fullmatch(f"{word} {after}")
        if setting := _SETTING.fullmatch(word):
            env[setting[1]] = setting[2]
        elif after == "run" and _is_docker(word, words):
            starter, offered = "docker", _doubted(env, unknown) if first_mark(word) else env  # it may be sudo
            env = dict.fromkeys(env, None if plain_image and not unseen_variables(words) else unknown)
        elif _MAY_CLEAR.match(f"{word} {after}"):
            starter, offered, env = name, env, _doubted(env, unknown)
        elif name in STARTERS or name == "sbatch":
            starter, offered, listed = name, env.copy(), name == "srun" and env.get("SLURM_EXPORT_ENV")
            env = _exported(env, listed, unknown) if listed else env
        elif word == "--export" or word.startswith("--export="):
            env = _exported(offered, word[9:] or after, None if starter == "sbatch" else unknown)
        elif named and named[1] in offered:
            env[named[1]] = offered[named[1]]
        elif starter == "env" and word.startswith("-"):
            env = _after_env_option(env, word, after, unknown)
        elif starter == "env" and before not in ("-u", "--unset", "-C", "--chdir"):
            starter = ""  # from here the options are its command's
    return env


def _after_env_option(env: Passed, word: str, after: str, unknown: str) -> Passed:
    if re.match(r"-$|-v?i|--ignore-env", word):
        return dict.fromkeys(env)
    if not (unset := re.fullmatch(r"(?:-v?u|--unset=?)(.*)", word)):
        return env
    name = unset[1] or after
    return _doubted(env, unknown) if first_mark(name) else env | {name: None}


def _is_docker(word: str, words: Sequence[str]) -> bool:
    """Scripts keep it in a variable, which is `docker` or `sudo docker` as the machine has it."""
    return program(word) in ("docker", "podman") or (word == first_mark(word) and "-e" in words)


def _doubted(env: Passed, unknown: str) -> Passed:
    return {name: None if value is None else unknown for name, value in env.items()}


def _exported(env: Passed, listed: str, otherwise: str | None) -> Passed:
    """Slurm's --export. The steps of a job have its list too, unless they give their own."""
    items = listed.split(",")
    names = [item.partition("=")[0] for item in items]
    rest = env if "ALL" in names else dict.fromkeys(env, first_mark("".join(names)) or otherwise)
    settings = {found[1]: found[2] for found in map(_SETTING.fullmatch, items) if found}
    inherited = {"SLURM_EXPORT_ENV": None if "ALL" in names else ",".join(names)}
    return rest | {name: env[name] for name in items if name in env} | settings | inherited


def unseen_variables(words: Sequence[str]) -> str | None:
    """The mark of what may give a job or a container any variable."""
    is_open = False
    for before, word in pairwise(words):
        is_open |= program(before) == "sbatch" or (word == "run" and _is_docker(before, words))
        if word.startswith(("--env-file", "--export-file")) or (word == "exec" and _is_docker(before, words)):
            return UNKNOWN
        if is_open and (one := first_mark(word[:1])) and not (is_harmless(one) or before in _DOCKER_VALUES):
            return one
    return None
