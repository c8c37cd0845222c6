"""The entry point. Commands import what they need when they run, which keeps --help quick."""

import errno
import sys
from typing import Annotated

import typer

from agentbench.cli.check import check
from agentbench.cli.compare import compare
from agentbench.cli.eval import evaluate
from agentbench.cli.export import export
from agentbench.cli.golden import golden
from agentbench.cli.measure import measure
from agentbench.cli.options import NothingEmpty
from agentbench.cli.plan import plan
from agentbench.cli.predict import predict
from agentbench.cli.report import report
from agentbench.cli.run import run
from agentbench.cli.sim import sim
from agentbench.cli.traces import traces
from agentbench.core.errors import OUT_OF_MEMORY, InputError, LaunchError
from agentbench.core.mistakes import all_told
from agentbench.core.text import tell

# One command of two words. As a group, `golden` would read its own flags in another way.
_MEASURE = "golden measure"
_NO_ROOM = ("failed to map segment", "cannot allocate memory", "can't start new thread")

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # they would print local variables, and so keys
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (run, evaluate, plan, predict, check, compare, report, export, golden, measure, traces, sim):
    app.command({evaluate: "eval", measure: _MEASURE}.get(command), cls=NothingEmpty)(command)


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
    """Replay coding-agent conversations against an inference server, to measure what KV offload gains."""


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    for_engine: list[str] = []
    try:
        if sys.argv[1:2] == ["run"] and "--resume" in sys.argv:
            sys.argv[1:] = _continued(sys.argv[1:])
        ours, for_engine = _split(sys.argv[1:])
        app(ours, prog_name="agentbench", obj=for_engine)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        if _lacks_memory(error):
            error.__traceback__ = None  # whose frames hold that memory
            tell(f"error: {OUT_OF_MEMORY}")
            sys.exit(2)  # 1 would read as a verdict
        if not isinstance(error, InputError | LaunchError | OSError):
            raise
        from agentbench.core.secrets import find_secrets, mask

        message = all_told(error) if isinstance(error, InputError) else str(error)
        tell(f"error: {mask(message, find_secrets(for_engine))}")
        sys.exit(2 if isinstance(error, InputError) else 1)


def _continued(words: list[str]) -> list[str]:
    from agentbench.core.cores import import_numpy_on_one_core

    import_numpy_on_one_core()
    from agentbench.cli.command import continued

    return continued(words)


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    """Our arguments, and the engine's."""
    words = [_MEASURE, *words[2:]] if words[:2] == _MEASURE.split() else words
    name = words[0] if words else None
    launches = name in ("run", "plan", "predict", "eval", _MEASURE) or (name == "check" and "--dry" in words)
    end = words.index("--") if launches and "--" in words else len(words)
    return words[:end], words[end + 1 :]


def _lacks_memory(error: BaseException | None) -> bool:
    """Under a limit, it may be a library, a thread or a fork that finds no room."""
    if isinstance(error, ImportError | RuntimeError):
        return any(words in str(error) for words in _NO_ROOM) or _lacks_memory(error.__cause__)
    return isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
