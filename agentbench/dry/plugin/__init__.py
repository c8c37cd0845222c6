"""What runs inside vLLM's and LMCache's processes in a dry run: GPUs that compute nothing.

No other package imports vLLM. This one is loaded by the engine's own Python, under the name
`agentbench_dry` and with no agentbench beside it, so its imports are relative. Nothing registers it but
the PYTHONPATH of a dry launch. agentbench itself imports only `protocol`.
"""


def activate() -> str:
    """vLLM's entry point. It runs while `vllm.platforms` is being imported, so it cannot import that."""
    from . import driver, failures, processes
    from .protocol import settings

    failures.watch()
    processes.economise()
    driver.pretend()
    return f"{__name__}.{'rocm.DryRocm' if settings().gpu.rocm_arch else 'cuda.DryCuda'}"
