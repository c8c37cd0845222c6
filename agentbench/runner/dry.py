"""Makes points dry: the commands of a node, run here over pretend GPUs."""

import os
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from msgspec import structs

from agentbench.core.arguments import argument_count, argument_value, flags_in, spells
from agentbench.core.errors import InputError, Keys, LaunchError, Refusal
from agentbench.core.files import model_folder, user_path
from agentbench.core.model import read_shape
from agentbench.core.point import VLLM, Dry, Point
from agentbench.core.scenario import Scenario
from agentbench.core.service import Service, Site
from agentbench.dry.environment import SET_UP, TRIED, model_files, variables
from agentbench.dry.gpus import gpu_kind, gpus
from agentbench.dry.models import Note, Source
from agentbench.dry.plugin.protocol import Failure, WorkerSizes, reports
from agentbench.offload import backend_of
from agentbench.runner.sizing import model_place
from agentbench.runner.timing import GENERIC_PROFILE, step_times
from agentbench.serving.capacity import engine_gpus
from agentbench.serving.deployment import services_for
from agentbench.serving.machine import Machine, backend_package, read_machine
from agentbench.serving.processes import find_program
from agentbench.simulator.profile import Profile, load_profile
from agentbench.sweep.planned import Planned, located
from agentbench.workload.corpus import load_traces, select_traces
from agentbench.workload.trace import Trace

STAND_IN_FAILED = "The dry run's stand-in failed, which says nothing of the launch."


@dataclass(frozen=True, slots=True, kw_only=True)
class DryOptions:
    """The command line's, which go over the config's."""

    gpu: str | None = None
    model_config: str | None = None
    profile: str | None = None


class Unsupported(Refusal):
    """A launch that a dry run cannot make."""


class Refused(LaunchError):
    """vLLM or LMCache refused a dry launch, as they would on a node."""

    def __init__(self, words: str, judge: str) -> None:
        super().__init__(f"{judge} refuses this launch. {words}")
        self._names = {word.replace("_", "-") for word in re.findall(r"[A-Za-z][\w-]+", words)} - {"auto"}

    def keys(self, point: Point) -> Keys:
        """The setting that it names, by its key or its value. Otherwise it is the row's."""
        for key, value in point.speculation.extras.items() if point.speculation else ():
            if {key.replace("_", "-"), str(value).replace("_", "-")} & self._names:
                return "speculative", key
        for arguments, block in ((point.engine_args, "server"), (point.sidecar_args, "kv-offload-backend")):
            for flag in flags_in(arguments):
                if flag.removeprefix("--") in self._names:
                    return block, "args", flag
        return ()


def make_dry(one: Planned, options: DryOptions) -> Planned:
    point, stated = one.point, one.stated
    if options.model_config and not user_path(options.model_config).exists():
        raise InputError(f"--model-config {options.model_config}: no such file or folder.")
    with located(one.locate, "server", "profile"):
        if point.engine != VLLM or point.workers:
            what = "several workers" if point.engine == VLLM else point.framework
            raise Unsupported(f"A dry run is of one vLLM server, and this row has {what}.", "framework")
        given = options.model_config or stated.model_config
        profile = _profile(options.profile or stated.profile or GENERIC_PROFILE, point, given)
        dry = Dry(
            gpu=gpu_kind(options.gpu or stated.gpu, point.runner),
            costs=profile.costs(engine_gpus(point), point.dcp or 1),
            model_config=given,
            skipped_prefix=point.server.command_prefix,
        )
    server = structs.replace(point.server, command_prefix=())
    return replace(one, point=structs.replace(point, dry=dry, server=server))


def _profile(name: str, point: Point, given: str | None) -> Profile:
    """With the model's heads, which TP and DCP divide a step's reads by."""
    profile, shape = load_profile(name), read_shape(model_place(point, given), download=not given)
    return structs.replace(
        profile, kv_heads=(shape and (1 if shape.mla else shape.kv_heads)) or profile.kv_heads
    )


def make_timed(planned: list[Planned], options: DryOptions) -> tuple[list[Planned], list[str]]:
    """Dry points whose times matter: without a profile, they get their model's. Also caveats on those."""
    timed: list[Planned] = []
    said: list[str] = []
    for one in (make_dry(one, options) for one in planned):
        if not (options.profile or one.stated.profile):
            point, dry = one.point, one.point.dry
            assert dry
            given = dry.model_config
            place, generic = model_place(point, given), _profile(GENERIC_PROFILE, point, given)
            shape = read_shape(place, download=not given)
            limit = argument_count(point.engine_args, "--max-model-len") or (shape and shape.max_tokens)
            with located(one.locate):
                traces = partial(_traces, one.scenario, limit)
                profile, caveats = step_times(generic, point, place, dry.gpu, traces, download=not given)
            dry = structs.replace(dry, costs=profile.costs(engine_gpus(point), point.dcp or 1))
            one = replace(one, point=structs.replace(point, dry=dry))
            said += caveats
        timed.append(one)
    return timed, list(dict.fromkeys(said))


@cache
def _traces(scenario: Scenario, limit_tokens: int | None) -> list[Trace]:
    """Only their mean prompt counts, so one seed serves for all, and repeats have equal times."""
    return select_traces(load_traces(scenario, 0), scenario, limit_tokens)[0]


_machines: dict[str, Machine | None] = {}  # by the vllm that answered


def installed(point: Point) -> Machine | None:
    try:
        (program,) = find_program("vllm", point.server.env)
    except InputError:
        raise InputError(f"A dry run needs vLLM, and `vllm` is not on PATH. {SET_UP}") from None
    if program not in _machines:
        _machines[program] = read_machine(point)
    return _machines[program]


def dry_services(point: Point, site: Site) -> list[Service]:
    """A sidecar that has a stand-in runs only where it is installed, to try its flags."""
    *sidecars, engine = services_for(point, site)
    return [*(s for s in sidecars if not _stand_in_note(point) or shutil.which(s.command[0])), engine]


def _stand_in_note(point: Point) -> str | None:
    return sidecar.dry_stand_in if (sidecar := backend_of(point).sidecar) else None


def _files(point: Point) -> dict[str, tuple[Path, list[Note]]]:
    """By the name under which the command asks for each model."""
    assert point.dry
    arguments, given = point.engine_args, point.dry.model_config
    trust = [f for f in flags_in(arguments) if spells(f.replace("--no-", "--"), "--trust-remote-code")]
    runs_code = bool(trust) and not trust[-1].startswith("--no-")
    path = point.server.model_path
    target = Source(point.model, path, given, argument_value(arguments, "--revision"), runs_code)
    found = {os.path.expanduser(path or point.model): model_files(target, needs_tokenizer=True)}
    if (draft := point.speculation and point.speculation.draft_model) and draft not in found:
        # One model's own file or folder is the target's.
        tree = given if given and (user_path(given) / draft).is_dir() else None
        found[draft] = model_files(Source(draft, None, tree, None, runs_code), needs_tokenizer=False)
    return found


def model_path(point: Point) -> str:
    return str(next(iter(_files(point).values()))[0])


def dry_variables(point: Point) -> dict[str, str]:
    assert point.dry
    folders = {name: folder for name, (folder, _) in _files(point).items()}
    return variables(point.dry, folders, os.environ | point.server.env)


def _stand_ins(point: Point, versions: dict[str, str]) -> list[Note]:
    notes = [note for _, notes in _files(point).values() for note in notes]
    wanted, here = re.search(r":v(\d+\.\d+\.\d+)", point.image or ""), versions.get(VLLM)
    if wanted and here and not re.match(rf"{re.escape(wanted[1])}\b", here):
        notes.append(
            Note(f"The image is of vLLM {wanted[1]}, and this machine's {here} stands in for it.", ".")
        )
    return notes


def check_model_configs(planned: list[Planned]) -> None:
    models: dict[Path, str] = {}
    for point in (one.point for one in planned):
        if point.dry and (given := point.dry.model_config):
            other = models.setdefault(model_folder(given, point.model), point.model)
            if other != point.model:
                raise InputError(
                    f"{given} would describe both {other} and {point.model}. Give --model-config a folder "
                    "with an OWNER/NAME folder for each."
                )


def dry_notes(point: Point, versions: dict[str, str]) -> list[str]:
    """What this dry launch has in place of a node's. It fetches the model's files."""
    assert point.dry
    notes = [note.text for note in _stand_ins(point, versions)]
    for package in {VLLM, backend_package(point)} & TRIED.keys() & versions.keys():
        if versions[package].partition("+")[0] != TRIED[package]:
            notes.append(
                f"Dry runs have been tried with {package} {TRIED[package]}, and this is {versions[package]}: "
                f"the stand-in may fail. {SET_UP}"
            )
    if point.dry.skipped_prefix:
        notes.append("A dry run leaves command-prefix out, and uses this machine's vLLM.")
    if gpus()[point.dry.gpu].rocm_arch:
        notes.append(
            f"On {point.dry.gpu}, AITER and ROCm's compiled code are absent: vLLM chooses its ROCm backends, "
            "but what those libraries would refuse is not seen."
        )
    return [*notes, *filter(None, [_stand_in_note(point)])]


def logged(logs: Iterable[Path]) -> list[WorkerSizes | Failure]:
    return [found for log in logs for found in reports(log.read_text(errors="replace"))]


def explained(
    error: LaunchError, point: Point, logs: Iterable[Path], *, started: bool = False
) -> LaunchError:
    """The first failure is the cause, and the later ones are of processes that waited for it."""
    failure = next((found for found in logged(logs) if isinstance(found, Failure)), None)
    if failure and failure.refused and not started:  # in a step, it may be about what our workers gave
        versions = machine.versions if (machine := installed(point)) else {}
        refused = Refused(failure.message, f"vLLM {versions.get(VLLM, '')}".strip())
        doubts = [
            n.text for n in _stand_ins(point, versions) if n.taints and re.search(n.taints, failure.message)
        ]
        return LaunchError(f"{' '.join(doubts)} So a node may differ, but {refused}") if doubts else refused
    why = f"{failure.message.rstrip('.')}. " if failure else ""
    return LaunchError(f"{STAND_IN_FAILED} {why}{error}")
