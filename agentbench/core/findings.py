"""The closed catalogue of findings. `make docs` turns it into docs/reference/findings.md."""

from typing import Literal, NamedTuple

import msgspec

Level = Literal["error", "warning", "unknown"]
WORST_FIRST = ("error", "unknown", "warning")  # as they are shown


class Entry(NamedTuple):
    levels: tuple[Level, ...]
    when: str  # Markdown, for the manual. It quotes the rule's thresholds, so change the two together
    remedy: str  # plain text, which ends the message


OF_RUNS = {
    "launch-failed": Entry(
        ("error",),
        "The server did not start, or could not be used once it had.",
        "Read the logs in the point's folder.",
    ),
    "process-died": Entry(
        ("error",),
        "The engine or its sidecar exited unexpectedly, or an attached server went away or restarted.",
        "Read its log, then run the point again.",
    ),
    "warmup-failed": Entry(
        ("error",),
        "A primer (a request that fills the cache before the window) failed, or no request was answered for "
        "`warmup-stall-s`.",
        "Fix the server, or raise warmup-stall-s if it is only slow.",
    ),
    "unfinished": Entry(
        ("error",), "The point was interrupted, or ended before it was complete.", "Run the point again."
    ),
    "records-lost": Entry(
        ("error",),
        "`requests.jsonl` does not have the number of lines that the run counted. Without that count: it "
        "ends earlier than a pause could explain.",
        "Copy the folder again.",
    ),
    "server-stalled": Entry(
        ("error", "warning"),
        "Requests hung. The level depends on the [damage](#damage), but it is always an error if a request "
        "waited in an idle server, if the last requests all failed, or if the [point was "
        "stopped](method.md#replay). It is also a warning if the server's counters did not move for 10 s "
        "under load.",
        "The server had less load than the point's concurrency implies. Read its log, then run the point "
        "again.",
    ),
    "left-early": Entry(
        ("error",),
        "A [capacity search](../guides/find-capacity.md) ended the point once it could no longer meet the "
        "SLO.",
        "No action is needed. The point counts as missing the target; do not use its figures.",
    ),
    "stopped-early": Entry(
        ("error",),
        "A wrong label, a wrong acceptance length or a failed host tier check was found before the window "
        "began.",
        "Fix the point's other errors.",
    ),
    "prefix-caching-off": Entry(
        ("warning",),
        "The server runs without prefix caching.",
        "Every prompt is computed in full, so this is no baseline for offload. Turn prefix caching on.",
    ),
    "label-contradicted": Entry(
        ("error",),
        "The server's parallelism, offload backend, host tier size (by more than 1%) or speculation differs "
        "from the point's labels. In `check`, the same holds for a command or script that would start it.",
        "Correct the flag, or the server.",
    ),
    "label-unconfirmed": Entry(
        ("unknown",),
        "The server does not report some of the settings that the point is labelled with.",
        "Start vLLM with VLLM_SERVER_DEV_MODE=1, so that it reports its settings.",
    ),
    "offload-broken": Entry(
        ("error", "warning"),
        "The host tier stores KV blocks but does not serve them. It is an error if the [host tier "
        "check](method.md#proof) failed. It is a warning if that check passed or was undecided, and the "
        "tier had room but served nothing.",
        "Read the engine's and the sidecar's logs, and try the backend at DCP 1.",
    ),
    "offload-lost": Entry(
        ("error", "warning"),
        "The host tier stopped serving during the point, while vLLM kept running. It is a warning if the "
        "tier recovered.",
        "Read the sidecar's log, then run the point again.",
    ),
    "offload-unproven": Entry(
        ("unknown",),
        "Neither the host tier check nor the window showed a host hit, or nothing shows that an attached "
        "server's sidecar lived to the end.",
        "Raise --proof-budget or, with --url, add --reset-cache.",
    ),
    "offload-not-needed": Entry(
        ("warning",),
        "Under 1% of the prompt tokens came from the host tier, because the GPU cache kept what was reused, "
        "or because hardly anything was reused.",
        "This point says nothing about the backend's cache hits. Raise --conc.",
    ),
    "offload-too-small": Entry(
        ("warning",),
        "Under 1% of the prompt tokens came from the host tier, because it evicted prompts before their "
        "next turn. `predict` and `check --dry` give this warning from the cache sizes alone.",
        "Raise the DRAM budget or DCP, or lower --conc.",
    ),
    "transfer-broken": Entry(
        ("error", "warning"),
        "Decode workers computed prompt tokens that prefill should have sent them, beyond one block per "
        "request. It is a warning above 1% of the tokens that decode lacked, and an error above 10%.",
        "Those prompts were computed twice. Read the workers' logs, and check the connector.",
    ),
    "transfer-unknown": Entry(
        ("unknown",),
        "The decode workers did not count their prompt tokens by source. SGLang and ATOM never do.",
        "Every decode worker must report vllm:prompt_tokens_by_source in /metrics.",
    ),
    "acceptance-not-golden": Entry(
        ("error", "warning"),
        "The acceptance length is not the golden curve's. In `run` it is only a warning if the server "
        "really verifies its drafts, or may do so.",
        "Use the golden length, check --thinking, or give your curves with --golden.",
    ),
    "acceptance-no-curve": Entry(
        ("error", "warning", "unknown"),
        "No golden value fits the model and draft length; `--model-prefix` or `--golden` may supply one. It "
        "is a warning in `run`. It is unknown in `golden measure`, and in `check` unless the point is "
        "marked as not golden. It is an error for a recipe, which InferenceX would not submit.",
        "Compare it only with runs at the same acceptance length.",
    ),
    "acceptance-not-real": Entry(
        ("error", "warning"),
        "An accuracy or fixed-length run has synthetic acceptance, vLLM's lossy `fly` verification, or "
        "relaxed verification. It is a warning in `run` and an error in `check`.",
        "Accuracy and fixed-length runs must really verify their drafts. Remove the setting.",
    ),
    "acceptance-mismatch": Entry(
        ("error",),
        "The measured acceptance length differs from the configured one by more than both 2% and 2 ÷ "
        "√drafts, acceptance decays by position as real acceptance does, or nothing was drafted.",
        "Check that the engine applies synthetic acceptance with this method.",
    ),
    "acceptance-unknown": Entry(
        ("unknown",),
        "There are no draft counters, there were under 16 drafts (raise `--duration`), or the draft length "
        "is not reported or varies. In `golden measure`: a length was not measured, or its interval does "
        "not decide.",
        "To measure acceptance, the server must report vllm:spec_decode_* in /metrics.",
    ),
    "no-requests": Entry(
        ("error",),
        "No measured request was completed.",
        "Raise --duration, or find out why the server does not answer.",
    ),
    "requests-failed": Entry(
        ("error", "warning"),
        "Requests ended in an HTTP error, an error event or a broken stream. It is an error above the "
        "scenario's `max-failed-share`.",
        "See the error field in requests.jsonl.",
    ),
    "requests-overflowed": Entry(
        ("error", "warning"),
        "Prompts exceeded the server's context limit. It is an error above the scenario's "
        "`max-overflow-share`.",
        "Set max-context-tokens in the scenario, a little below the server's limit.",
    ),
    "requests-cut": Entry(
        ("error", "warning"),
        "Requests outlasted the grace period after the window. It is a warning, unless tokens that were "
        "never counted do enough [damage](#damage).",
        "Latencies leave them out, so the tail looks better than it is. Raise grace-s.",
    ),
    "requests-short": Entry(
        ("error", "warning"),
        "Replies had fewer tokens than requested, as vLLM 0.33's silently do at the context limit. The "
        "level depends on the [damage](#damage).",
        "Check that the server honours ignore_eos and has room for the output.",
    ),
    "requests-long": Entry(
        ("error", "warning"),
        "Replies had more tokens than requested, beyond one step's drafts, or their `usage` says so. The "
        "level depends on the [damage](#damage).",
        "Check that the server honours max_completion_tokens, and counts its tokens correctly.",
    ),
    "stream-buffered": Entry(
        ("error", "warning"),
        "The first text of a reply came with more than four tokens plus one step's drafts, or more than two "
        "plus the drafts if the reply is known to open with text. The level depends on the "
        "[damage](#damage).",
        "Turn off the gateway's buffering, or attach to the server directly. If there is no gateway, the "
        "server was probably short of CPU.",
    ),
    "stream-late": Entry(
        ("error", "warning"),
        "Streams stayed open after their last token, which lightens the load as longer pauses would. It is "
        "a warning above 5% of the agents' time, and an error above half.",
        "The agents waited for them. Find out why the gateway ends streams late, or attach to the server "
        "directly.",
    ),
    "usage-missing": Entry(
        ("unknown",),
        "Replies had no token counts, so throughput is null.",
        "Use a server that honours stream_options.include_usage.",
    ),
    "text-missing": Entry(
        ("error", "warning"),
        "Over 5% of the replies had no text, or continued well after their last text. The level depends on "
        "the [damage](#damage).",
        "Their TPOT and end-to-end time are too low. Use a server that sends usage in each chunk.",
    ),
    "few-samples": Entry(("warning",), "Fewer than 100 requests were completed.", "Raise --duration."),
    "short-window": Entry(
        ("warning",),
        "An agentic workload was measured for less than 900 s.",
        "InferenceX accepts no run under 900 s. Raise --duration.",
    ),
    "token-drift": Entry(
        ("error", "warning"),
        "The server's count of prompt tokens is more than 2% off the plan. The level depends on the "
        "[damage](#damage). For an error, look for something that changes the prompts or their `usage`.",
        "The chat template adds tokens to each message, which shows most in short prompts.",
    ),
    "text-unmeasured": Entry(
        ("warning",),
        "The server has no usable `/tokenize`, so prompt sizes are estimates.",
        "Make the server's /tokenize route reachable for exact prompt sizes.",
    ),
    "traces-left-out": Entry(
        ("warning",),
        "Traces were left out, or stopped early, because of the context limit.",
        "Compare it only with runs at the same context limit, or raise the server's limit.",
    ),
    "traces-unhashed": Entry(
        ("warning",),
        "Over 5% of the prompt tokens have no hash id, so they can never be cache hits.",
        "Give every full block of a prompt a hash id, and check the trace's block size.",
    ),
    "client-bound": Entry(
        ("error", "warning"),
        "The client's own delay is part of the measured latencies. It is an error if event loop lag at p99 "
        "is above both `max-loop-lag-s` and a tenth of the median TTFT or decode time, in any of its "
        "processes. In an open-loop replay, whose TTFT includes the send lag, the same limit applies to "
        "that. Any stall of 100 ms is a warning.",
        "Give agentbench idle cores of its own, and raise --client-procs if client.cpu_share is near 1.",
    ),
    "scrapes-missed": Entry(
        ("warning",),
        "Some readings of `/metrics` failed.",
        "No action is needed, but the timeline in server.jsonl has gaps.",
    ),
    "energy-unknown": Entry(
        ("warning",),
        "GPU power was to be read, but gives no [energy figure](method.md#energy). The point's GPUs cannot "
        "be told apart from others, are partitioned or are on another machine, or the readings have gaps.",
        "Give the DCGM exporter of each of the server's nodes as --metrics-url.",
    ),
    "cache-unknown": Entry(
        ("unknown",),
        "The counters of prompt tokens by source were missing at the start or end of the window, or other "
        "traffic was counted in them.",
        "Cache hit rates need vllm:prompt_tokens_by_source in /metrics throughout the window, and no other "
        "traffic.",
    ),
    "other-traffic": Entry(
        ("error", "warning"),
        "The server counted more tokens than agentbench's requests contain. The level depends on the "
        "[damage](#damage).",
        "The load from other clients affects the latencies. Use a server that nobody else is using.",
    ),
    "counters-differ": Entry(
        ("error", "warning"),
        "The server counted fewer tokens than the requests contain, or its counters repeatedly went "
        "backwards, as those of replicas behind one address do. It is an error if the workers named by "
        "`--metrics-url` counted under 98%, or if a server that counted over 90% of the prompt tokens "
        "generated 5% less output than its replies claim.",
        "The counters may not be those of the server that answered. Attach to that server directly.",
    ),
    "outdated": Entry(
        ("error", "warning"),
        "In `compare`, `report` and `export`: the point's run was later resumed with other settings. It is "
        "an error beside a valid point that was measured since.",
        "Measure it again with --resume, or resume with the earlier settings.",
    ),
}
OF_EVALUATIONS = {
    "accuracy-low": Entry(
        ("error",), "The score is below the threshold.", "Read the answers in the point's lm-eval folder."
    ),
    "accuracy-partial": Entry(
        ("warning",),
        "Only some of the task's questions were asked.",
        "A submission needs all of them. Leave out --limit.",
    ),
    "accuracy-unknown": Entry(
        ("unknown",),
        "On a measured point: the evaluation of the same configuration did not finish, or its server had "
        "the wrong settings.",
        "Run `eval` again, and remove the earlier evaluation's folder.",
    ),
    "restore-differs": Entry(
        ("error", "warning"),
        "Greedy output changed after a prompt's KV cache was restored from the host tier. It is an error "
        "for two prompts of the same length, and a warning for one.",
        "The outputs are in eval.json. Try the backend at DCP 1, and without speculation.",
    ),
    "restore-unknown": Entry(
        ("warning", "unknown"),
        "The restore check could not decide: under half of the longest prompt was restored, the prompts "
        "differ, the replies are empty, unstable or all alike, time ran out, or the host tier is unknown "
        "(state it with `--offload`). `eval.json` has the outputs. It is a warning if that file records no "
        "workload.",
        "If time ran out, raise --proof-budget or, with --url, add --reset-cache.",
    ),
}
OF_CHECKS = {
    "acceptance-invalid": Entry(
        ("error",),
        "The engine would refuse the speculative settings, or would not apply them as written.",
        "Fix the setting.",
    ),
    "acceptance-curve-open": Entry(
        ("warning",),
        "Several golden curves fit the settings, and the length is golden on only some of them.",
        "Give --spec-method, --draft-model, --draft-sample-method or --verifier.",
    ),
    "acceptance-caution": Entry(
        ("warning",),
        "SGLang simulates acceptance with one fixed token, or the checked text does not show the variable "
        "that would make acceptance synthetic. In `golden measure`: there is a reason to doubt a measured "
        "length, which the message gives.",
        "For SGLang, set SGLANG_SIMULATE_ACC_TOKEN_MODE=real-draft-token, or include the exported variables.",
    ),
    "command-unreadable": Entry(
        ("unknown",),
        "The text is not enough to determine what was launched.",
        "Give the command as it ran: the output of `set -x`, or of `printf '%q '`.",
    ),
    "config-refused": Entry(
        ("error",), "`run` would refuse this point. The message says what to change.", ""
    ),
    "launch-refused": Entry(
        ("error",),
        "vLLM or LMCache refused the launch in a [dry run](servers.md#dry-runs).",
        "A real GPU node would refuse it too. Fix the setting.",
    ),
    "dry-unknown": Entry(("unknown",), "A dry run could not judge the launch. The message says why.", ""),
    "recipe-elsewhere": Entry(
        ("unknown",),
        "The row is launched by a script, which is not in the config.",
        "Run `check` on the root of its checkout, or on the launch's log.",
    ),
    "published": Entry(("warning",), "A published result carries this warning itself.", ""),
    "unproven": Entry(
        ("unknown",),
        "Another tool, such as AIPerf, measured the point, so no server confirmed its labels or its host "
        "tier.",
        "",
    ),
    "summary-differs": Entry(
        ("error", "warning"),
        "`summary.json` or `eval.json` does not match the raw records, or the records are missing. It is a "
        "warning if the summary only lacks keys or findings, as one from an earlier release does. The "
        "wording of findings is not compared.",
        "Trust the raw records. The file was edited, or written by another release.",
    ),
}
OF_REVIEWS = {
    "launch-missing": Entry(
        ("error",),
        "The point's script or recipe does not exist, its script exits before it starts a server, or its "
        "row does not match exactly one variant of the recipe.",
        "Fix the script, or remove the point.",
    ),
    "acceptance-written": Entry(
        ("error",),
        "A recipe or row sets an acceptance length, although InferenceX injects one.",
        "InferenceX injects the golden length when it submits a recipe. Remove the setting.",
    ),
    "acceptance-not-injected": Entry(
        ("error",),
        "The engine speculates in an agentic run, but InferenceX's injector does not know its framework or "
        "keys, and so would give it no acceptance length.",
        "Write the speculative settings in the engine's usual keys.",
    ),
    "acceptance-curve-ambiguous": Entry(
        ("error",),
        "Two of the checkout's golden curves fit equally well.",
        "InferenceX would not submit it. Keep only one of the curves.",
    ),
    "launch-unknown": Entry(
        ("unknown",),
        "The launch depends on something that is only known at run time, or on a key that agentbench does "
        "not know.",
        "Read it yourself, or check the run's log.",
    ),
    "dram-over-limit": Entry(
        ("error",),
        "The host tier is larger than its GPUs' share of the node's DRAM, of which at most 3 TB counts.",
        "Size it from TOTAL_CPU_DRAM_GB, in the backend's own unit.",
    ),
    "dram-off-budget": Entry(
        ("error", "warning"),
        "The host tier's size is not the row's DRAM budget. It is an error above the budget, but only a "
        "warning if GiB in place of GB explains the excess. A size under half of the budget is a warning.",
        "Size it from TOTAL_CPU_DRAM_GB, or change dram-utilization.",
    ),
    "dram-unknown": Entry(
        ("unknown",),
        "The host tier's size cannot be worked out before a run, as with `--hicache-ratio`.",
        "Read that line, or check the run's log.",
    ),
    "model-overridden": Entry(
        ("error", "warning"),
        "The launch has `--hf-overrides` or `--json-model-override-args`. It is a warning if they change "
        "only RoPE or the context length.",
        "An override must not remove any of the model's computation. Remove it, or waive it if it removes "
        "none.",
    ),
    "image-not-upstream": Entry(
        ("error", "warning"),
        "The image is not from `vllm/` or `lmsysorg/`. It is an error for the frameworks `vllm` and "
        "`sglang`, and a warning for those built on them.",
        "Use the upstream image, or waive this for new hardware or a new architecture.",
    ),
    "engine-patched": Entry(
        ("error", "warning", "unknown"),
        "A script changes the engine before it starts. It is unknown if the script or its destination "
        "cannot be seen. It is a warning if there is a waiver, or if the setup script exists only in "
        "srt-slurm.",
        "The image must run as shipped, unless docs/waiver/<PR>.md says why not.",
    ),
    "deprecated": Entry(("error",), "The model, precision or scenario is retired.", "Remove the rows."),
    "golden-changed": Entry(
        ("unknown",),
        "The change adds or edits a golden curve, which it is then checked against.",
        "Check the measurement behind the new values.",
    ),
    "changelog-history": Entry(
        ("error",),
        "Existing changelog entries were changed, or a new one was put among them.",
        "Leave the existing entries as they are, and add new ones at the end.",
    ),
    "changelog-entry": Entry(
        ("error",),
        "A new changelog entry has a wrong layout, schema, key or `pr-link`. The message says which.",
        "",
    ),
    "changelog-missing": Entry(
        ("error", "warning"),
        "A changed recipe has no new changelog entry. It is a warning if the edit does not appear to affect "
        "this key.",
        "Add an entry at the end of perf-changelog.yaml.",
    ),
    "changelog-append-only": Entry(
        ("error",),
        "A change marked `append-only` does more than add points, or adds none.",
        "Remove append-only, or only add points.",
    ),
}
CATALOGUE = OF_RUNS | OF_EVALUATIONS | OF_CHECKS | OF_REVIEWS


class Finding(msgspec.Struct, frozen=True):
    code: str
    level: Level
    message: str

    def __str__(self) -> str:
        return f"{self.level} {self.code}: {self.message}"


def finding(code: str, level: Level, seen: str, remedy: str | None = None) -> Finding:
    """`remedy` replaces the usual one, where the case allows a more exact one."""
    entry = CATALOGUE[code]
    assert level in entry.levels, f"the catalogue lacks the level {level} for {code}"
    return Finding(code, level, f"{seen} {entry.remedy if remedy is None else remedy}".strip())
