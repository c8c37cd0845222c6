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
    flag("--key", "GLOB", "Use only the config entries whose names match.", list[str]),
    flag(
        "--runners",
        "FILE",
        "The file that describes the machines. Default: runners.yaml beside the config.",
        Path,
    ),
)
MODEL = (flag("--model", "NAME", "The model to serve or, with --url, which of the server's models to use."),)
REQUESTS = (
    flag(
        "--header",
        "'NAME: VALUE'",
        "A header to send with every request. The value may contain a ${VARIABLE}.",
        list[str],
    ),
    flag("--extra-body", "JSON", "Extra keys to add to the body of every request."),
    flag("--ca-file", "FILE", "Extra CA certificates to trust for an https --url."),
)
ATTACHING = (
    flag("--url", "URL", "Use this running server or router instead of launching one."),
    flag(
        "--metrics-url",
        "[ROLE=]URL",
        "Name each worker behind --url. ROLE is prefill or decode. `run` also accepts a "
        "DCGM exporter here, to measure energy.",
        list[str],
    ),
    flag(
        "--reset-cache",
        None,
        "Allow agentbench to empty the GPU cache of the server at --url, which makes the host tier check "
        "much faster.",
    ),
    *REQUESTS,
)
CONC = (flag("--conc", "N,...", "Concurrency: the number of agents that run at once."),)
GEOMETRY = (
    flag("--tp", "N", "Tensor parallel (TP) size.", int, min=1, max=MAX_RANKS),
    flag("--dcp", "N,...", "Decode context parallel (DCP) size. A list makes a sweep."),
    flag("--offload", "NAME,...", f"KV offload backend: {', '.join(offered())}. A list makes a sweep."),
    flag(
        "--dram-gb", "GB", "Host memory for offloaded KV cache, in decimal GB for all ranks together.", float
    ),
)
_LAZY = flag("--lazy-offload", None, f"Offload only what the GPU evicts. For {', '.join(taking('lazy'))}.")
_CHUNK = flag(
    "--chunk-size",
    "TOKENS",
    "LMCache's chunk size. Default: derived from the block size and DCP.",
    int,
    min=1,
)
_BLOCK = flag(
    "--kv-block-size", "TOKENS", "The KV block size of a hybrid model, as vLLM logs it.", int, min=1
)
DRAFTS = (
    flag(
        "--draft-tokens",
        "K",
        "Use speculative decoding with K draft tokens.",
        int,
        min=0,
        max=MAX_DRAFT_TOKENS,
    ),
    flag(
        "--spec-method",
        "NAME",
        "The speculative method, such as mtp or dspark. Default: that of the golden curve.",
    ),
    flag("--draft-model", "NAME", "The draft model, if the method needs one."),
    flag("--draft-sample-method", "greedy|probabilistic", "How draft tokens are sampled."),
)
CURVES = (
    flag(
        "--model-prefix",
        "NAME",
        "The model whose golden curve (reference acceptance lengths) to use, such as dsv4.",
    ),
    flag("--thinking", "on|off", "Use the golden curve for thinking on or off. Default: on."),
    flag(
        "--verifier",
        "standard|block",
        "Use the golden curve for this verification method, if the model has one for each.",
    ),
    flag("--golden", "DIR", "A folder with your own golden curves.", Path),
)
SPECULATION = (
    *DRAFTS,
    flag(
        "--acceptance-length",
        "LENGTH",
        "The acceptance length for a model without a golden curve. The result is marked as not golden.",
        float,
    ),
    *CURVES,
)
SCENARIO = (
    flag(
        "--scenario",
        "NAME|FILE",
        "The replay's settings: agentic-coding, fixed-seq-len, small-model, smoke, demo, cpu, or a file.",
    ),
)
WORKLOAD = (
    *SCENARIO,
    flag(
        "--traces",
        "PATH|hf://REPO",
        "What to replay: agent logs, or WEKA or Mooncake traces. Default: generated traces.",
    ),
    flag("--duration", "SECONDS", "How long to measure each point, after warm-up.", float),
)
SERVER = (*MODEL, *GEOMETRY, _LAZY, *SPECULATION)
_AXES = (
    flag(
        "--conc",
        "N,...|auto",
        "Concurrency: the number of agents that run at once. auto searches for the most that meet --slo.",
    ),
    flag(
        "--dram-gb",
        "GB,...",
        "Host memory for offloaded KV cache, in decimal GB for all ranks together. A list makes a sweep.",
    ),
    flag("--draft-tokens", "K,...", "Use speculative decoding with K draft tokens. A list makes a sweep."),
)
TERMS = (
    flag("--slo", "TARGET", "The latency target (SLO), such as 'ttft.p90<=5s,tpot.p50<=40ms'."),
    flag("--gpu-hour-price", "PRICE", "The price of one GPU for an hour, in any currency.", float),
    flag("--dram-gb-hour-price", "PRICE", "The price of one GB of offload memory for an hour.", float),
)
POINTS = (*ROWS, *CONC, *GEOMETRY, _BLOCK, *SPECULATION, *WORKLOAD, *_AXES, *TERMS)
LAUNCHES = (*MODEL, *POINTS, _LAZY, _CHUNK)  # of a config or of --model
DRY = (
    flag("--dry", None, "Dry run: start the installed vLLM on pretend GPUs, so that it needs no real ones."),
    flag(
        "--gpu",
        "KIND",
        "The GPU type for a forecast or --dry, such as b200. Default: that of the config's runner.",
    ),
    flag("--model-config", "PATH", "The model's config.json or folder, or a folder of OWNER/NAME folders."),
)
PROFILE = (
    flag(
        "--profile",
        "NAME|FILE",
        "The simulated machine's cache sizes and speeds: node, demo or a profile file.",
    ),
)
HOST = (flag("--host", "ADDRESS", "Where a launched server listens. Default: 127.0.0.1."),)
EXECUTION = (
    *HOST,
    flag(
        "--proof-budget",
        "SECONDS",
        "The time allowed for checking that the host tier (the KV cache in host memory) serves hits. 0 "
        "skips the check. Default: 300, or 900 in `eval`.",
        float,
    ),
    flag("--slurm", None, "Submit each launch as a Slurm job."),
    flag("--out", "DIR", "The folder for the results. Default: results/<date and time>."),
)

# These a command uses itself, so they are typed parameters of its own.
_CONFIG = "A config file, an InferenceX checkout, or a shipped config such as kimik3-mi355x or one-gpu."
Config = Annotated[str, Argument(metavar="CONFIG", help=_CONFIG)]
OptionalConfig = Annotated[str | None, Argument(metavar="[CONFIG]", help=_CONFIG)]
Seed = Annotated[
    int, Option(metavar="N", help="The random seed for generated traces, and for where each agent starts.")
]
Json = Annotated[bool, Option("--json", help="Print JSON instead of text.")]
Repeats = Annotated[
    str,
    Option(
        metavar="N|auto",
        help="How often to measure each point. auto repeats only where a comparison is still undecided.",
    ),
]
FreshServer = Annotated[bool, Option("--fresh-server", help="Launch a new server for every point.")]
Runs = Annotated[
    list[str],
    Argument(metavar="RUN...", help="Run folders, point folders, or InferenceX's aggregate JSON files."),
]
Baseline = Annotated[
    str | None,
    Option(
        metavar="ARM",
        help="The arm (configuration) to compare the others with: its name, a word of its name, or a RUN. "
        "Default: the first arm.",
    ),
]
AsRepeats = Annotated[
    bool, Option("--as-repeats", help="Treat identical points in different RUNs as repeats of one point.")
]
Force = Annotated[
    bool,
    Option("--force", help="Compare points even if they are invalid or not comparable, and mark the result."),
]
