"""An entry of InferenceX's master configs, which gain keys faster than we are released."""

from typing import Any

from agentbench.core.errors import Keys
from agentbench.core.yaml_file import YamlFile, without_unknown
from agentbench.sweep.schema import Entry
from agentbench.sweep.srt.unknown import UnknownKey

# These change neither what a worker is started with nor its budget for each GPU.
_WITHOUT_BEARING = ("power", "require-power", "num-nodes", "dwdp-size")
_OURS = {"server", "speculative"}


def is_master(file: YamlFile) -> bool:
    return file.path.name.endswith("master.yaml")


def is_inferencex_s(file: YamlFile, key: Any) -> bool:
    """An entry with a block of ours was copied or edited by a user, whose slips must be refused."""
    value = file.data[key]
    return is_master(file) and not (isinstance(value, dict) and _OURS & value.keys())


def read_entry(file: YamlFile, key: str) -> tuple[Any, list[UnknownKey]]:
    """What is known of it, for an Entry. None for a key that is no entry."""
    value: Any = None
    left_out: dict[Keys, Any] = {(key,): file.data[key]}
    if isinstance(file.data[key], dict):
        value, left_out = without_unknown(_with_roles(file.data[key]), Entry, (key,))
    unknown = [
        UnknownKey(keys, str(file.path), file.line(keys), item)
        for keys, item in left_out.items()
        if keys[-1] not in _WITHOUT_BEARING
    ]
    return value, unknown


def _with_roles(value: Any) -> Any:
    """An aggregated `worker` is a prefill worker with no decode beside it, as in InferenceX's own matrix."""
    if isinstance(value, list):
        return [_with_roles(item) for item in value]
    if not isinstance(value, dict):
        return value
    if isinstance(worker := value.get("worker"), dict) and not {"prefill", "decode"} & value.keys():
        sizes = {name: worker[name] for name in ("tp", "ep", "dp-attn") if name in worker}
        roles = {"prefill": {"num-worker": 1, **worker}, "decode": {"num-worker": 0, **sizes}}
        return {key: item for key, item in value.items() if key != "worker"} | roles
    return {key: _with_roles(item) for key, item in value.items()}
