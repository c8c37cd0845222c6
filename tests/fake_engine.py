"""Stands in for the programs `vllm` and `lmcache`, to test how they are started and ended.

It logs its arguments and variables, leaves a detached worker as real engines do, and serves the
simulator with the geometry on its command line. FAKE_ENGINE names a fault of the process, and FAULTS
those of faulty.py, which it has only under DCP.
"""

import json
import os
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer


def value(flag):
    return sys.argv[sys.argv.index(flag) + 1] if flag in sys.argv else None


def sidecar():
    pool = {"memory_configured_bytes": int(float(value("--l1-size-gb")) * 2**30)}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path == "/metrics" and os.environ.get("FAKE_ENGINE") == "sidecar-dies":
                os._exit(9)
            self.send_response(200)
            self.end_headers()
            chunk = 1536 if os.environ.get("FAKE_ENGINE") == "rounds-chunk" else int(value("--chunk-size"))
            status = json.dumps({"storage_manager": {"l1_manager": pool}, "chunk_size": chunk})
            self.wfile.write(
                (status if self.path == "/status" else "lmcache_mp_l1_usage_ratio 0.5\n").encode()
            )

    HTTPServer(("127.0.0.1", int(value("--http-port"))), Handler).serve_forever()


def serve_without_evidence():
    from scripted import Scripted, plain

    def script(chat):
        print("rank", chat.headers.get("X-data-parallel-rank"), chat.headers["X-Session-ID"], flush=True)
        return plain(chat)

    with Scripted(script, pages={"/health": b""}, port=int(value("--port"))):
        time.sleep(600)


def engine():
    fault = os.environ.get("FAKE_ENGINE")
    if fault == "exits":
        sys.exit("OutOfMemoryError: on rank 3\n" + "  a frame\n" * 100 + "RuntimeError: see above")
    if fault == "hangs":
        os.execvp("sleep", ["sleep", "600"])
    if fault == "no-evidence":
        serve_without_evidence()
    if fault == "verifies":
        import verifying

        verifying.serve(sys.argv[3], json.loads(value("--speculative-config")), int(value("--port")))
    import asyncio

    import faulty

    from agentbench.core.point import Point, Speculation
    from agentbench.simulator.profile import load_profile
    from agentbench.simulator.serve import serve

    transfer = json.loads(value("--kv-transfer-config") or "{}")
    drafts = json.loads(value("--speculative-config") or "{}")
    tp = int(value("--tensor-parallel-size"))
    rank_bytes = transfer.get("kv_connector_extra_config", {}).get("cpu_bytes_to_use_per_rank", 1e9)
    backends = {None: "none", "SimpleCPUOffloadConnector": "vllm-simple", "LMCacheMPConnector": "lmcache"}
    point = Point(
        model=sys.argv[3],
        scenario="",
        conc=1,
        tp=tp,
        dcp=1 if fault == "ignores-dcp" else int(value("--decode-context-parallel-size")),
        offload=backends[transfer.get("kv_connector")],
        dram_gb=rank_bytes * tp / 1e9 if transfer else 0,
        speculation=drafts
        and Speculation(
            method=drafts["method"],
            draft_tokens=drafts["num_speculative_tokens"],
            acceptance_length=drafts["synthetic_acceptance_length"],
        ),
    )
    faulty.install(os.environ.get("FAULTS", "") if point.dcp > 1 else "")
    asyncio.run(serve(point, load_profile("node"), "127.0.0.1", int(value("--port"))))


if __name__ == "__main__":
    names = ("VLLM_SERVER_DEV_MODE", "DO_NOT_TRACK", "HF_TOKEN", "MINE")
    print(
        json.dumps({"argv": sys.argv[1:], "pid": os.getpid(), **{n: os.getenv(n) for n in names}}), flush=True
    )
    subprocess.run(["sh", "-c", "sleep 600 &"], start_new_session=True, check=True)
    sidecar() if sys.argv[1] == "lmcache" else engine()
