"""The entry point. Commands import what they need when they run, which keeps --help quick."""

import sys
from typing import Annotated

import typer

from agentbench.cli.check import check
from agentbench.cli.compare import compare
from agentbench.cli.eval import evaluate
from agentbench.cli.export import export
from agentbench.cli.golden import golden
from agentbench.cli.options import NothingEmpty
from agentbench.cli.plan import plan
from agentbench.cli.predict import predict
from agentbench.cli.report import report
from agentbench.cli.run import run
from agentbench.cli.sim import sim
from agentbench.cli.traces import traces
from agentbench.core.errors import InputError, LaunchError
from agentbench.core.text import tell

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # they would print local variables, and so keys
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (run, evaluate, plan, predict, check, compare, report, export, golden, traces, sim):
    app.command("eval" if command is evaluate else None, cls=NothingEmpty)(command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"agentbench {version('agentbench')}")
        raise typer.Exit


@app.callback()
def _agentbench(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Replay coding-agent conversations against vLLM with KV offload and golden acceptance."""


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    ours, for_engine = sys.argv[1:], []
    launches = ours[:1] in (["run"], ["plan"], ["eval"]) or (ours[:1] == ["check"] and "--dry" in ours)
    if launches and "--" in ours:
        ours, for_engine = ours[: ours.index("--")], ours[ours.index("--") + 1 :]
    try:
        app(ours, prog_name="agentbench", obj=for_engine)
    except (InputError, LaunchError, OSError) as error:
        from agentbench.core.secrets import find_secrets, mask

        tell(f"error: {mask(str(error), find_secrets(for_engine))}")
        sys.exit(2 if isinstance(error, InputError) else 1)
