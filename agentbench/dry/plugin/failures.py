"""Tells a refusal of vLLM's from a failure of the stand-in, while the exception is still at hand."""

import argparse
import dis
import re
import sys
from multiprocessing.process import BaseProcess
from textwrap import shorten
from types import TracebackType
from typing import Any, NoReturn

from .protocol import Failure, OutOfMemory, StandInError, report

_UPSTREAM = ("vllm", "lmcache")
# A check that fails for want of a library, a driver or a file says nothing of a node that has them.
_LACKING = (ImportError, OSError)
_LACKING_TEXT = re.compile(
    r"ImportError|ModuleNotFoundError|[Ii]nstall|[Uu]pgrade|[Ff]ailed to import|failed to be inspected"
    r"|dependencies not available|No CUDA|NVIDIA driver|\bnvcc\b|\bmeta\b(?!-)|Mock|agentbench_dry"
    r"|(not|n't) exist|No such file"
)
# These modules check no setting: some check tensors and devices, and some only say that a process died.
_NO_RULES = re.compile(r"[._]ops(\.|$)|\.platform\.|^vllm\.v1\.(utils|engine\.(utils|core_client))$")
_ABOUT_ROOM = re.compile(r"KV cache memory|cache blocks")
_MOST_CHARACTERS = 1000  # one refusal lists every architecture

estimates: list[int] = []  # the bytes that this process has set aside for activations, once it has


def watch() -> None:
    """Reports whatever ends this process, or one that it forks."""
    if getattr(sys.excepthook, "__module__", None) == __name__:
        return
    print_exception, run, refuse = sys.excepthook, BaseProcess.run, argparse.ArgumentParser.error

    def on_exception(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if isinstance(error, Exception):
            report(judge(error))
        print_exception(kind, error, trace)

    def run_watched(process: BaseProcess) -> None:
        try:
            run(process)
        except Exception as error:
            report(judge(error))
            raise

    def on_bad_argument(parser: argparse.ArgumentParser, message: str) -> NoReturn:
        report(Failure(True, message))
        refuse(parser, message)

    sys.excepthook = on_exception
    BaseProcess.run = run_watched  # type: ignore[method-assign,assignment]
    argparse.ArgumentParser.error = on_bad_argument  # type: ignore[method-assign,assignment]


def judge(error: BaseException) -> Failure:
    """A refusal is an exception that vLLM's own `raise` or `assert` began, for no lack of this machine's."""
    chain = _causes(error)
    for ours in (one for one in chain if isinstance(one, StandInError | OutOfMemory)):
        return Failure(isinstance(ours, OutOfMemory), str(ours))
    message = shorten(f"{type(chain[0]).__name__}: {_words(chain[0])}", _MOST_CHARACTERS)
    if estimates and _ABOUT_ROOM.search(message):
        doubt = f"That depends on our estimate of {estimates[0] / 2**30:.1f} GiB for activations"
        return Failure(False, f"{message} {doubt}: give kv-cache-memory-bytes to be sure.")
    lacking = any(isinstance(one, _LACKING) or _LACKING_TEXT.search(_words(one)) for one in chain)
    return Failure(not lacking and _is_deliberate(chain[-1]), message)


def _causes(error: BaseException) -> list[BaseException]:
    """From the outermost. pydantic keeps a validator's exception in its own, and not as a cause."""
    details = _validation_errors(error)
    if inner := next(filter(None, (detail.get("ctx", {}).get("error") for detail in details)), None):
        return _causes(inner) if isinstance(inner, BaseException) else [error]
    return [error, *(_causes(error.__cause__) if error.__cause__ else ())]


def _validation_errors(error: BaseException) -> list[dict[str, Any]]:
    errors = getattr(error, "errors", None) if type(error).__name__ == "ValidationError" else None
    return list(errors()) if errors else []


def _words(error: BaseException) -> str:
    details = (f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in _validation_errors(error))
    return " ".join(("; ".join(details) or str(error)).split())


def _is_deliberate(error: BaseException) -> bool:
    if _validation_errors(error):
        return True
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    # A bare assertion names no rule, and may well be about a tensor or a device of ours.
    if not (trace and str(error)):
        return False
    frame = trace.tb_frame
    module = frame.f_globals.get("__name__", "")
    is_upstream = module.partition(".")[0] in _UPSTREAM and not _NO_RULES.search(module)
    return is_upstream and dis.opname[frame.f_code.co_code[trace.tb_lasti]] == "RAISE_VARARGS"
