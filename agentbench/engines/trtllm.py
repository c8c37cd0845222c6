"""TensorRT-LLM, whose commands we only read."""

from agentbench.engines import common
from agentbench.engines.engine import Engine, Reader, Reading
from agentbench.offload import trt_native
from agentbench.shell.command import EngineCommand, SettingsFile, known
from agentbench.shell.unknown import UNKNOWN, first_mark, is_harmless, marks

_FORCED = "TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS"
_SETTINGS_FLAGS = ("--extra-llm-api-options", "--config", "--extra-engine-args")


def _setting(settings: SettingsFile, name: str) -> str | None:
    value = settings.get(name)
    return value and known(value, name) if settings.is_whole else None if value == UNKNOWN else value


def _speculation(command: EngineCommand, _: int | None) -> Reading:
    forced, settings = common.number(command.variable(_FORCED) or "0", _FORCED), command.settings
    for line in settings.text.split("\n") if settings.is_whole else ():
        if any(not is_harmless(one) for one in marks(line.lstrip()[:1])):
            known(line, "its settings file")
    drafts = _setting(settings, "max_draft_len") or _setting(settings, "num_nextn_predict_layers")
    tokens, method = common.count(drafts, "max_draft_len"), _setting(settings, "decoding_type")
    may_be_unseen = not settings.is_whole and (forced or any(map(command.has, _SETTINGS_FLAGS)))
    draft_model = settings.get("speculative_model") or settings.get("speculative_model_dir") or UNKNOWN
    info = common.info_of(
        command,
        draft_tokens=tokens if may_be_unseen or tokens or method else 0,
        # Its Eagle is EAGLE3.
        spec_method=method and {"eagle": "eagle3"}.get(method.lower(), method.lower()),
        draft_model=None if first_mark(draft_model) else draft_model,
        synthetic=forced != 0,
        acceptance_length=round(1 + forced, 6) if forced else None,
    )
    return Reading(info, lambda length, _: f"{_FORCED}={length - 1:.2f} (the length minus 1)")


ENGINE = Engine(
    name="trt",
    title="TensorRT-LLM",
    launcher=None,
    reader=Reader(
        program=r"trtllm-serve(?:\s+serve)?|dynamo\.trtllm",
        speculation=_speculation,
        tiers=lambda command: [trt_native.BACKEND.name] * bool(trt_native.read_budget(command, 1).gb_per_gpu),
        reads=r"spec|accept|draft|nextn|decoding.type|--extra.(?:llm|engine)",
        dcp_flags=(),
        settings_flags=_SETTINGS_FLAGS,
        variables=(_FORCED,),
        length_variable=_FORCED,
        uncounted_tokens=1,
        packages=("tensorrt_llm",),
        image_owner=None,
        recipe_key="trtllm_config",
    ),
    monitor=None,
)
