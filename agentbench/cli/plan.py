"""agentbench plan"""

from typing import TYPE_CHECKING

from agentbench.cli import options, values
from agentbench.cli.options import Given, flag, takes
from agentbench.core.addresses import LOOPBACK
from agentbench.core.errors import InputError
from agentbench.core.files import user_path
from agentbench.core.point import MOST_ROUNDS
from agentbench.core.text import json_text, tell

if TYPE_CHECKING:
    from agentbench.sweep.planned import Stated

_OWN = (
    flag("--gpu", "KIND", "The GPU type, such as b200 or mi355x, for cache sizes and for --write."),
    flag(
        "--model-config",
        "PATH",
        "The model's config.json or folder, to compute cache sizes and to check TP and DCP.",
    ),
    flag(
        "--max-gpu-hours",
        "HOURS",
        "The GPU-hours after which `run` would start no new point or round.",
        float,
    ),
    flag("--write", "FILE", "Save --model and the other flags as a new config."),
)
# What --write takes besides the writer's ENTRY_KEYS. It refuses any other flag.
_WRITTEN = (
    "conc tp dcp offload dram-gb lazy-offload chunk-size kv-block-size draft-tokens spec-method draft-model "
    "draft-sample-method acceptance-length thinking verifier scenario traces duration gpu model-config "
    "profile engine-args write as-json"
)


@takes(options.LAUNCHES, _OWN, options.PROFILE, options.HOST)
def plan(
    given: Given,
    config: options.OptionalConfig = None,
    repeats: options.Repeats = "1",
    fresh_server: options.FreshServer = False,
    as_json: options.Json = False,
) -> None:
    """List a sweep's points, launch commands and GPU-hours.

    It runs nothing. The sweep comes from a CONFIG or from --model, as in `run`.
    """
    from agentbench.report.plan import render
    from agentbench.runner.plan import check_launches, describe_plan, in_order, shadow_warnings
    from agentbench.runner.target import expand
    from agentbench.runner.terms import with_terms
    from agentbench.search.estimate import describe_search
    from agentbench.serving.deployment import services_for
    from agentbench.sweep.writer import ENTRY_KEYS, write_config

    choices, rounds = values.read_choices(given), values.read_repeats(repeats)
    if searching := values.is_auto(given["conc"]):
        values.refuse_strays(given | {"repeats": rounds != 1}, {"repeats": ()}, "--conc auto")
    if not (config or given["model"]):
        raise InputError("Give a CONFIG, or the --model to launch.")
    values.refuse_strays(given | {"profile": None}, values.ONLY_WITH, values.way_of(given))
    entry = {key: value for key in ENTRY_KEYS if (value := given[key.replace("-", "_")]) is not None}
    if given["write"]:
        _refuse_unsaved(given | {"repeats": rounds != 1, "conc auto": searching}, [*_WRITTEN.split(), *entry])
    engine_args = given["engine_args"]
    asked, notes = expand(config, given["model"], choices, engine_args, read_stated(given))
    asked = with_terms(asked, values.read_terms(given), searching=searching)
    planned, unchecked = check_launches(asked, engine_args, download=False)
    ordered = in_order(planned, rounds or 1, services_for)
    describe = describe_search if searching else describe_plan
    items = describe(ordered, given["host"] or LOOPBACK, fresh_server=fresh_server)
    if given["write"]:
        write_config(path := user_path(given["write"]), asked, choices, engine_args, entry)
        notes.append(f"Wrote {path}. Give it to `agentbench predict` or `agentbench run`.")
    print(json_text(items) if as_json else render(items), flush=True)
    tell(*notes, *unchecked, *shadow_warnings(planned))
    if (most := given["max_gpu_hours"]) is not None:
        tell(f"With --max-gpu-hours, --conc auto or --repeats auto stops at {most:g} GPU-hours.")
    if not rounds:
        tell(f"This is the first round of --repeats auto. Undecided pairs may get {MOST_ROUNDS - 1} more.")


def read_stated(given: Given) -> "Stated":
    from agentbench.dry.gpus import gpu_kind
    from agentbench.sweep.planned import Stated

    gpu = given["gpu"] and gpu_kind(given["gpu"], None)
    return Stated(profile=given["profile"], model_config=given["model_config"], gpu=gpu)


def _refuse_unsaved(given: Given, saved: list[str]) -> None:
    if given["config"]:
        raise InputError("--write saves --model and its flags, and does not go with CONFIG. Copy the file.")
    for name, value in given.items():
        if value and (key := name.replace("_", "-")) not in saved:
            raise InputError(f"A config has no key for --{key}. Leave it out here, and give it to `run`.")
