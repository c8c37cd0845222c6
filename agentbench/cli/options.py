"""The flags that several commands take, each declared once. `values` reads them."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option
from typer.core import TyperCommand

from agentbench.core.errors import InputError
from agentbench.core.point import MAX_DRAFT_TOKENS, MAX_RANKS
from agentbench.offload import offered, taking

Given = dict[str, Any]  # every parameter by its name, and as `engine_args` what follows `--`
Group = tuple[Parameter, ...]
Command = Callable[..., None]

DEFAULT_SEED = 42


class NothingEmpty(TyperCommand):
    """An unset shell variable must not pick a default, or the working folder, or the simulator."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # As typed: once it is a Path, an empty one reads as ".".
        typed, _, _ = self.make_parser(ctx).parse_args(list(args))
        for parameter in self.params:
            given = typed.get(parameter.name or "")
            for value in given if isinstance(given, list | tuple) else [given]:
                if isinstance(value, str) and not value.strip():
                    name = parameter.opts[0] if parameter.opts[0][0] == "-" else parameter.metavar
                    raise InputError(f"{(name or 'An argument').strip('[].')} is empty.")
        return super().parse_args(ctx, args)


def takes(*groups: Group) -> Callable[[Command], Command]:
    """Gives a command these flags, which it reads from its first parameter. Its own go over them."""

    def extended(command: Command) -> Command:
        own = dict(list(signature(command).parameters.items())[1:])

        @wraps(command)
        def call(context: Context, **given: Any) -> None:
            command(given | {"engine_args": context.obj}, **{name: given[name] for name in own})

        every = {one.name: one for group in (_CONTEXT, *groups) for one in group} | own
        parameters = [one.replace(kind=Parameter.KEYWORD_ONLY) for one in every.values()]
        call.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        call.__annotations__ = {one.name: one.annotation for one in parameters}
        return call

    return extended


def flag(name: str, metavar: str | None, text: str, kind: Any = str, **limits: Any) -> Parameter:
    """Without a metavar it is a switch."""
    option = Option(name, metavar=metavar, help=text, **limits)
    hint, default = (Annotated[kind | None, option], None) if metavar else (Annotated[bool, option], False)
    return Parameter(name[2:].replace("-", "_"), Parameter.KEYWORD_ONLY, default=default, annotation=hint)


_CONTEXT = (Parameter("context", Parameter.KEYWORD_ONLY, annotation=Context),)
ROWS = (
    flag("--key", "GLOB", "Only these entries of the config.", list[str]),
    flag("--runners", "FILE", "Default: runners.yaml beside the config.", Path),
)
MODEL = (flag("--model", "NAME", "The model to serve, or which of a running server's."),)
REQUESTS = (
    flag(
        "--header", "'NAME: VALUE'", "Sent with every request. The value may name a ${VARIABLE}.", list[str]
    ),
    flag("--extra-body", "JSON", "Further keys for the body of every request."),
    flag("--ca-file", "FILE", "Trust these certificates too, for an https --url."),
)
ATTACHING = (
    flag("--url", "URL", "Attach to this server or router."),
    flag(
        "--metrics-url",
        "[ROLE=]URL",
        "Once for each worker behind it. ROLE: prefill, decode. In `run`, also a DCGM exporter, for energy.",
        list[str],
    ),
    flag("--reset-cache", None, "Let probes empty an attached server's GPU cache: much quicker."),
    *REQUESTS,
)
CONC = (flag("--conc", "N,...", "Conversations that are live at once."),)
GEOMETRY = (
    flag("--tp", "N", "Tensor-parallel size.", int, min=1, max=MAX_RANKS),
    flag("--dcp", "N,...", "Decode-context-parallel size. Several make a sweep."),
    flag("--offload", "NAME,...", f"{', '.join(offered())}. Several make a sweep."),
    flag("--dram-gb", "GB", "Host memory for KV: decimal GB, all ranks together.", float),
)
_LAZY = flag("--lazy-offload", None, f"{', '.join(taking('lazy'))} stores only what the GPU evicts.")
_CHUNK = flag("--chunk-size", "TOKENS", "LMCache's chunk. Default: from block size and DCP.", int, min=1)
_BLOCK = flag("--kv-block-size", "TOKENS", "A hybrid model's block size, as vLLM logs it.", int, min=1)
DRAFTS = (
    flag("--draft-tokens", "K", "Speculate, with this draft length.", int, min=0, max=MAX_DRAFT_TOKENS),
    flag("--spec-method", "NAME", "The method, such as mtp or dspark. Default: the golden curve's."),
    flag("--draft-model", "NAME", "The draft model, where the method needs one."),
    flag("--draft-sample-method", "greedy|probabilistic", "How drafts are drawn."),
)
CURVES = (
    flag("--model-prefix", "NAME", "Whose golden curve to use, such as dsv4."),
    flag("--thinking", "on|off", "Which golden curve to use. Default: on."),
    flag("--verifier", "standard|block", "Whose curve to use, where a model has one for each."),
    flag("--golden", "DIR", "A folder of golden curves of your own.", Path),
)
SPECULATION = (
    *DRAFTS,
    flag("--acceptance-length", "LENGTH", "For a model with no curve. The point is then not golden.", float),
    *CURVES,
)
SCENARIO = (flag("--scenario", "NAME|FILE", "agentic-coding, fixed-seq-len, smoke, demo, cpu, or a file."),)
WORKLOAD = (
    *SCENARIO,
    flag("--traces", "PATH|hf://REPO", "Logs, or WEKA or Mooncake traces. Default: generated ones."),
    flag("--duration", "SECONDS", "The measured window.", float),
)
SERVER = (*MODEL, *GEOMETRY, _LAZY, *SPECULATION)
_AXES = (
    flag("--conc", "N,...|auto", "Conversations that are live at once. auto: the most that meet --slo."),
    flag("--dram-gb", "GB,...", "Host memory for KV: decimal GB, all ranks together. Several make a sweep."),
    flag("--draft-tokens", "K,...", "Speculate, with this draft length. Several make a sweep."),
)
TERMS = (
    flag("--slo", "TARGET", "A latency target, such as 'ttft.p90<=5s,tpot.p50<=40ms'."),
    flag("--gpu-hour-price", "PRICE", "Of one GPU, in any currency.", float),
    flag("--dram-gb-hour-price", "PRICE", "Of a GB of the host's budget.", float),
)
POINTS = (*ROWS, *CONC, *GEOMETRY, _BLOCK, *SPECULATION, *WORKLOAD, *_AXES, *TERMS)
LAUNCHES = (*MODEL, *POINTS, _LAZY, _CHUNK)  # of a config or of --model
DRY = (
    flag("--dry", None, "Start the installed vLLM over pretend GPUs."),
    flag("--gpu", "KIND", "For a forecast or --dry, such as b200. Default: the runner's."),
    flag("--model-config", "PATH", "The model's config.json or folder, or a folder of OWNER/NAME folders."),
)
PROFILE = (flag("--profile", "NAME|FILE", "A simulated machine's sizes and costs: node, demo or a file."),)
HOST = (flag("--host", "ADDRESS", "Where a launched server listens. Default: 127.0.0.1."),)
EXECUTION = (
    *HOST,
    flag("--proof-budget", "SECONDS", "For the host tier's check; 0: none. Default: 300, eval 900.", float),
    flag("--slurm", None, "Submit each launch as a Slurm job."),
    flag("--out", "DIR", "Default: results/<date and time>."),
)

# These a command uses itself, so they are typed parameters of its own.
_CONFIG = "A config file, an InferenceX checkout, or a shipped config such as kimik3-mi355x or one-gpu."
Config = Annotated[str, Argument(metavar="CONFIG", help=_CONFIG)]
OptionalConfig = Annotated[str | None, Argument(metavar="[CONFIG]", help=_CONFIG)]
Seed = Annotated[int, Option(metavar="N", help="Fixes the generated traces and where each lane starts.")]
Json = Annotated[bool, Option("--json", help="Print JSON instead of text.")]
Repeats = Annotated[str, Option(metavar="N|auto", help="Rounds of the points. auto: of the open pairs.")]
FreshServer = Annotated[bool, Option("--fresh-server", help="Launch again for every point.")]
Runs = Annotated[
    list[str], Argument(metavar="RUN...", help="Folders of runs or points, or InferenceX's aggregate JSON.")
]
Baseline = Annotated[
    str | None, Option(metavar="ARM", help="An arm's name, a word of it, or a RUN. Default: the first arm.")
]
AsRepeats = Annotated[bool, Option("--as-repeats", help="Pool equal points of different RUNs.")]
Force = Annotated[bool, Option("--force", help="Compare even what is not alike, and mark it so.")]
