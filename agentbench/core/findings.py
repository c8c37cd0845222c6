"""The closed list of findings. Each message says what was seen; the remedy stands here, unless it varies."""

from typing import Literal

import msgspec

Level = Literal["error", "warning", "unknown"]
WORST_FIRST = ("error", "unknown", "warning")  # as they are shown

REMEDIES = {
    "unfinished": "Run the point again.",
    "stopped-early": "Mend what the other errors name.",
    "left-early": "It counts as a miss, and its figures are no result.",
    "records-lost": "Copy the folder again.",
    "server-stalled": "The server had less load than the label says. Read its log, then run the point again.",
    "stream-buffered": "Something holds tokens back. Turn off the gateway's buffering, or attach directly.",
    "stream-late": "The lanes waited for it. See why the gateway ends its streams late, or attach directly.",
    "text-missing": "Their TPOT and end-to-end time are too low. Use a server with usage in each chunk.",
    "prefix-caching-off": "Every prompt is computed whole, so this is no baseline for offload.",
    "launch-failed": "Read the logs in the point's folder.",
    "process-died": "Read its log, then run the point again.",
    "warmup-failed": "Mend the server, or raise warmup-stall-s if it is only slow.",
    "no-requests": "Raise --duration, or find out why the server does not answer.",
    "requests-failed": "The errors are in requests.jsonl.",
    "requests-overflowed": "Set max-context-tokens in the scenario, a little below the server's limit.",
    "requests-cut": "Latencies leave them out, so the tail looks better than it is. Raise grace-s.",
    "requests-short": "Check that the server honours ignore_eos and has room for the output.",
    "requests-long": "Check that the server honours max_completion_tokens, and counts its own tokens.",
    "usage-missing": "Use a server that honours stream_options.include_usage.",
    "few-samples": "Raise --duration.",
    "short-window": "InferenceX accepts no run under 900 s. Raise --duration.",
    "other-traffic": "Its load is inside the latencies. Use the server alone.",
    "offload-broken": "Read the engine's and the sidecar's logs, and try the backend at DCP 1.",
    "offload-lost": "Read the sidecar's log, then run the point again.",
    "offload-unproven": "Raise --proof-budget or, with --url, allow --reset-cache.",
    "offload-not-needed": "This point says nothing of the backend's hits. Raise --conc.",
    "offload-too-small": "Raise the DRAM budget or DCP, or lower --conc.",
    "transfer-broken": "Those prompts were computed twice. Read the workers' logs, and check the connector.",
    "transfer-unknown": "That needs vllm:prompt_tokens_by_source from every decode worker.",
    "accuracy-low": "Read the answers in the point's lm-eval folder.",
    "accuracy-partial": "A submission needs them all: leave out --limit.",
    "restore-differs": "The outputs are in eval.json. Try the backend at DCP 1, and without drafts.",
    "restore-unknown": "If time ran out, raise --proof-budget or, with --url, allow --reset-cache.",
    "accuracy-unknown": "Run `eval` again, and remove that evaluation's folder.",
    "outdated": "Measure it again with --resume, or resume with the earlier settings.",
    "acceptance-not-real": "Accuracy and fixed-length runs verify their drafts: remove the setting.",
    "token-drift": "The chat template adds tokens to each message, which shows most in short prompts.",
    "text-unmeasured": "Let /tokenize through to the server for exact prompt sizes.",
    "traces-left-out": "Compare only with runs at the same limit, or raise the server's.",
    "traces-unhashed": "Give each whole block of a prompt its id, and check the trace's block size.",
    "client-bound": "Give agentbench an idle core of its own.",
    "scrapes-missed": "The timeline in server.jsonl has gaps.",
    "energy-unknown": "Give the DCGM exporter of each of the server's nodes as --metrics-url.",
    "cache-unknown": "Shares need vllm:prompt_tokens_by_source at both window edges, and no other traffic.",
    "counters-differ": "They are not those of the one server that answered. Attach to it directly.",
    "label-contradicted": "Correct the flag, or the server.",
    "label-unconfirmed": "A server confirms its settings when started with VLLM_SERVER_DEV_MODE=1.",
    "acceptance-not-golden": "Use the golden length, check --thinking, or give your curves with --golden.",
    "acceptance-no-curve": "Compare only with runs at the same length.",
    "acceptance-mismatch": "Check that the engine applies synthetic acceptance with this method.",
    "acceptance-invalid": "Mend the setting.",
    "acceptance-curve-open": "Give --spec-method, --draft-model, --draft-sample-method or --verifier.",
    "acceptance-curve-ambiguous": "",
    "acceptance-written": "InferenceX injects the golden length as it submits a recipe. Remove the setting.",
    "acceptance-not-injected": "Write the speculative settings in the engine's usual keys.",
    "acceptance-caution": "",
    "command-unreadable": "Give the command as it ran: the output of `set -x`, or of `printf '%q '`.",
    "config-refused": "",
    "launch-refused": "A node would refuse it too. Mend the setting.",
    "dry-unknown": "",
    "recipe-elsewhere": "Check the root of its checkout, or the launch's log.",
    "launch-missing": "Mend the script, or remove the point.",
    "launch-unknown": "Read it yourself, or check the run's log.",
    "dram-unknown": "",
    "dram-over-limit": "Size it from TOTAL_CPU_DRAM_GB, in the backend's own unit.",
    "dram-off-budget": "Size it from TOTAL_CPU_DRAM_GB, or change dram-utilization.",
    "model-overridden": "An override must not remove any of the model's computation.",
    "image-not-upstream": "Only new hardware or a new architecture may use another.",
    "engine-patched": "The image must run as shipped, unless docs/waiver/<PR>.md says why not.",
    "golden-changed": "Check the measurement behind the new values.",
    "deprecated": "Remove the rows.",
    "changelog-history": "Leave what is there as it is, and add entries at the end.",
    "changelog-entry": "",
    "changelog-missing": "Add an entry at the end of perf-changelog.yaml.",
    "changelog-append-only": "Remove append-only, or only add points.",
    "published": "",
    "unproven": "",
    "summary-differs": "Trust the records: it was edited, or written by another release.",
    "acceptance-unknown": "Measured acceptance needs vllm:spec_decode_* in /metrics.",
}


class Finding(msgspec.Struct, frozen=True):
    code: str
    level: Level
    message: str

    def __str__(self) -> str:
        return f"{self.level} {self.code}: {self.message}"


def finding(code: str, level: Level, seen: str, remedy: str | None = None) -> Finding:
    """`remedy` replaces the usual one, where the case allows a more exact one."""
    usual = REMEDIES[code]
    return Finding(code, level, f"{seen} {usual if remedy is None else remedy}".strip())
