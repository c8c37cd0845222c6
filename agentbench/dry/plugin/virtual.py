"""vLLM's own scheduler, cache and connector on a virtual clock, for `predict --dry`.

    python -m agentbench_dry.virtual <the arguments of vllm serve>

It listens where that server would. POST /advance takes an `Advance` and gives an `Advanced`.
"""

import copy
import math
import sys
import time
from heapq import heappop, heappush
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count
from typing import Any

import msgspec
from vllm import SamplingParams
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.common.cli_args import make_arg_parser
from vllm.usage.usage_lib import UsageContext
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.v1.engine.core import EngineCore
from vllm.v1.executor import Executor
from vllm.v1.request import Request

from .clock import VirtualClock
from .protocol import Advance, Advanced, RequestState, StandInError, VirtualRequest

# A store outside vLLM answers in real time, so the virtual clock stands still for it.
_STORE_WAIT_S, _STUCK_S = 0.004, 60.0
_FIRST_TOKEN = 1_000_000  # above any vocabulary, and so unlike the tokens that the worker makes up


class _Engine:
    def __init__(self, config: Any) -> None:
        self.core = EngineCore(config, Executor.get_class(config), log_stats=True)
        self._worker = self.core.model_executor.driver_worker.worker
        self.clock = self._worker.clock = VirtualClock()
        self.arriving: list[tuple[float, int, Any]] = []
        self._is_looking_up, self._busy_at_s = False, 0.0
        if connector := self.core.scheduler.connector:
            look_up = connector.get_num_new_matched_tokens

            def watched(*args: Any) -> Any:
                answer = look_up(*args)
                self._is_looking_up |= answer[0] is None
                return answer

            connector.get_num_new_matched_tokens = watched

    @property
    def is_busy(self) -> bool:
        return bool(self.core.scheduler.has_requests() or self.core.batch_queue)

    def next_s(self) -> float:
        if self.is_busy:
            return self.clock.time_s
        return max(self.clock.time_s, self.arriving[0][0]) if self.arriving else math.inf

    def step(self, until_s: float) -> list[Any]:
        """Nothing arrives before `until_s` that it does not know of."""
        if not self.is_busy:
            self.clock.wait_until(self.next_s())
            self._busy_at_s = time.monotonic()
        while self.arriving and self.arriving[0][0] <= self.clock.time_s:
            self.core.add_request(heappop(self.arriving)[2])
        self._is_looking_up, transfers = False, self._worker.transfers
        batches, computed = self.core.step_fn()
        self.core.post_step(computed)
        loaded_s = transfers.link.next_arrival_s()
        if computed or loaded_s is not None:
            self._busy_at_s = time.monotonic()
        elif time.monotonic() > self._busy_at_s + _STUCK_S:
            raise StandInError(f"vLLM has scheduled none of its requests for {_STUCK_S:g} s.")
        if self._is_looking_up or transfers.is_loading:
            time.sleep(_STORE_WAIT_S)
        elif not computed and loaded_s is not None and not transfers.link.has_delivered:
            self.clock.wait_until(min(loaded_s, until_s, *(at_s for at_s, *_ in self.arriving[:1])))
        return [output for batch in (batches or {}).values() for output in batch.outputs]


class _Node:
    """Its data-parallel engines do not wait for each other, as those of an MoE model would."""

    def __init__(self, config: Any) -> None:
        engines = config.parallel_config.data_parallel_size
        self._engines = [_Engine(copy.deepcopy(config)) for _ in range(engines)]
        self._names = count(_FIRST_TOKEN)
        self._begin()

    def advance(self, asked: Advance) -> Advanced:
        """Up to the first call's end, or else to `until_s`."""
        for call in asked.calls:
            self._submit(call)
        until_s = math.inf if asked.until_s is None else self._origin_s + asked.until_s
        while True:
            stop_s = min([until_s, *(end_s for end_s, _ in self._ended[:1])])
            engine = min(self._engines, key=_Engine.next_s)
            if engine.next_s() >= stop_s:
                break
            for output in engine.step(stop_s):
                self._see(output, engine.clock.time_s)
        ended = []
        while self._ended and self._ended[0][0] <= stop_s:
            ended.append(self._calls.pop(heappop(self._ended)[1]))
        return Advanced(None if stop_s == math.inf else stop_s - self._origin_s, ended)

    def end(self) -> list[RequestState]:
        """Cuts the calls that are left. As on a server that is used again, later ones share nothing."""
        left = [msgspec.structs.replace(progress, end_s=None) for progress in self._calls.values()]
        for engine in self._engines:
            engine.arriving.clear()
            engine.core.abort_requests(list(self._calls))
            while engine.is_busy:
                engine.step(math.inf)
        self._begin()
        return left

    def _begin(self) -> None:
        self._origin_s = max(engine.clock.time_s for engine in self._engines)
        self._calls: dict[str, RequestState] = {}
        self._ended: list[tuple[float, str]] = []
        self._strands: dict[int, int] = {}

    def _submit(self, call: VirtualRequest) -> None:
        engine, name, prompt = self._engines[call.engine], next(self._names), []
        for strand, tokens in call.strands:
            prompt += [self._strands.setdefault(strand, next(self._names))] * tokens
        prompt += [name] * (call.prompt_tokens - len(prompt))
        sampling = SamplingParams(max_tokens=call.output_tokens, ignore_eos=True)
        at_s, hasher = self._origin_s + call.arrival_s, engine.core.request_block_hasher
        request = Request(str(name), prompt, sampling, None, arrival_time=at_s, block_hasher=hasher)
        heappush(engine.arriving, (at_s, name, request))
        self._calls[str(name)] = RequestState(call.number)

    def _see(self, output: Any, time_s: float) -> None:
        progress = self._calls[output.request_id]
        if progress.first_token_s is None and output.new_token_ids:
            progress.first_token_s = time_s - self._origin_s
            progress.gpu_tokens = output.prefill_stats.num_local_cached_tokens
            progress.host_tokens = output.prefill_stats.num_external_cached_tokens
        progress.output_tokens += len(output.new_token_ids)
        progress.preemptions += sum(event.type.name == "PREEMPTED" for event in output.events or ())
        if output.finished:
            if output.finish_reason.name != "LENGTH":
                raise StandInError(f"A request ended with {output.finish_reason}.")
            progress.end_s = time_s - self._origin_s
            heappush(self._ended, (time_s, output.request_id))


class _Server(HTTPServer):
    node: _Node

    def handle_error(self, request: Any, client_address: Any) -> None:
        raise  # the engine is in no state to go on


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        self._answer({})

    def do_POST(self) -> None:
        body, node = self.rfile.read(int(self.headers["Content-Length"])), self.server.node
        self._answer(
            node.end() if self.path == "/end" else node.advance(msgspec.json.decode(body, type=Advance))
        )

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _answer(self, value: Any) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(msgspec.json.encode(value))


def main() -> None:
    arguments = make_arg_parser(FlexibleArgumentParser()).parse_args(sys.argv[1:])
    arguments.model = arguments.model_tag
    # Another context would give smaller batches than the server has.
    config = AsyncEngineArgs.from_cli_args(arguments).create_engine_config(UsageContext.OPENAI_API_SERVER)
    node = _Node(config)
    with _Server((arguments.host, arguments.port), _Handler) as server:
        server.node = node
        server.serve_forever()


if __name__ == "__main__":
    main()
