"""The variables under which an unchanged `vllm serve` or `lmcache server` finds the plugin and the model."""

import atexit
import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import msgspec

from agentbench.core.point import Dry
from agentbench.dry.gpus import gpus
from agentbench.dry.models import Note, Source, gather
from agentbench.dry.plugin.protocol import PACKAGE, SETTINGS, DrySettings

TRIED = {"vllm": "0.33.0", "lmcache": "0.5.7.post1"}
SET_UP = "Set it up with `pip install -e '.[dry]'` in a clone of agentbench."

_ENTRY_POINTS = f"""\
[vllm.platform_plugins]
{PACKAGE} = {PACKAGE}:activate
[vllm.general_plugins]
{PACKAGE} = {PACKAGE}.processes:prepare
[lmcache.device_plugins]
{PACKAGE} = {PACKAGE}.lmcache_device:Device
"""
_COMMIT, _NAME_CHARACTERS = "0" * 40, 250
_FIXED = {
    # A real GPU stays untouched. And vLLM keeps Triton only where these are empty.
    **dict.fromkeys(("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"), ""),
    "VLLM_TARGET_DEVICE": "cuda",  # cpu would win over the plugin
    "LMCACHE_DEVICE_BACKEND": PACKAGE,
    "VLLM_WORKER_MULTIPROC_METHOD": "fork",
    "HF_HUB_OFFLINE": "1",
    # As in vLLM's image. Otherwise its choice of backends turns on this machine's nvcc and network.
    "VLLM_HAS_FLASHINFER_CUBIN": "1",
    # No kernel is ever run, so none is compiled.
    **dict.fromkeys(("FLASHINFER_DISABLE_JIT", "HUMMING_DISABLE_PARALLEL_BUILD"), "1"),
    # These exchange memory handles between ranks.
    **dict.fromkeys((f"VLLM_USE_DIRECT_DCP_{name}" for name in ("A2A", "Q_GATHER", "KV_GATHER")), "0"),
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


@cache
def _folder() -> Path:
    """On the import path of a dry launch, and of nothing else."""
    folder = Path(tempfile.mkdtemp(prefix="agentbench-dry-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    (info := folder / "path" / f"{PACKAGE}-0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {PACKAGE}\nVersion: 0\n")
    (info / "entry_points.txt").write_text(_ENTRY_POINTS)
    info.with_name(PACKAGE).symlink_to(Path(__file__).absolute().with_name("plugin"))
    return folder


@cache
def model_files(source: Source, *, needs_tokenizer: bool) -> tuple[Path, list[Note]]:
    """Their folder, and notes on what stands in. It keeps the name, from which vLLM tells some methods."""
    folder = Path(tempfile.mkdtemp(dir=_folder()), Path(source.name).name.strip(".") or "model")
    return folder, gather(source, folder, needs_tokenizer=needs_tokenizer)


def variables(dry: Dry, folders: Mapping[str, Path], given: Mapping[str, str]) -> dict[str, str]:
    """To go over `given`, a node's. `folders` has the files for each model that the command names."""
    hub = Path(tempfile.mkdtemp(dir=_folder()))
    (redirects := hub / "redirects.json").write_text(json.dumps(folders, default=str))
    for name, folder in folders.items():  # vLLM's Rust front end looks only in the Hub's cache
        cached = hub / f"models--{name.replace('/', '--')}"[:_NAME_CHARACTERS]
        for part in ("refs", "snapshots"):
            (cached / part).mkdir(parents=True)
        (cached / "refs" / "main").write_text(_COMMIT)
        (cached / "snapshots" / _COMMIT).symlink_to(folder)
    settings = DrySettings(gpu=gpus()[dry.gpu], costs=dry.costs, folder=str(_folder()))
    allowed = {"VLLM_PLUGINS": f"{given['VLLM_PLUGINS']},{PACKAGE}"} if "VLLM_PLUGINS" in given else {}
    return {
        **_FIXED,
        **allowed,
        SETTINGS: msgspec.json.encode(settings).decode(),
        "PYTHONPATH": os.pathsep.join(filter(None, (str(_folder() / "path"), given.get("PYTHONPATH")))),
        "VLLM_MODEL_REDIRECT_PATH": str(redirects),
        "HF_HUB_CACHE": str(hub),
        "VLLM_CACHE_ROOT": str(_folder() / "cache"),  # what it learns of a pretend GPU must not be kept
    }
