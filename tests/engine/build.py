"""Makes an environment in which the official vLLM and LMCache releases serve on an x86-64 CPU.

    python tests/engine/build.py CACHE_FOLDER       prints the environment's folder

It needs g++, libnuma's headers and 10 GB of disk. The PyPI wheel of vLLM has no CPU kernels, so they
are compiled from the source release of the same version. No Python file of vLLM is changed.
"""

import hashlib
import os
import re
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# The newest vLLM that this LMCache works with.
VLLM, LMCACHE = "0.33.0", "0.5.7.post1"
KERNELS = (
    "cpu_attn cpu_fused_moe fla torch_bindings activation cpu_isa dynamic_4bit_int_moe_cpu fp8_quant "
    "layernorm mamba_cpu mla_decode pos_encoding sampling_kernels spec_decode_utils utils"
)


def run(*command, **settings):
    subprocess.run(list(map(str, command)), check=True, stdout=sys.stderr, **settings)


def install(folder):
    venv.create(folder, with_pip=True, clear=True, symlinks=True)
    python = folder / "bin" / "python"
    run(python, "-m", "pip", "install", "-q", "uv", "unearth")
    releases = f"vllm=={VLLM}", f"lmcache=={LMCACHE}"
    run(python, "-m", "uv", "pip", "install", "-q", "--compile-bytecode", *releases)


def unpack_sources(folder, work):
    run(folder / "bin" / "unearth", "--no-binary", "--download", work, f"vllm=={VLLM}")
    with tarfile.open(work / f"vllm-{VLLM}.tar.gz") as release:
        release.extractall(work, (m for m in release if "/csrc/" in m.name), filter="data")
    sources = work / f"vllm-{VLLM}" / "csrc" / "cpu"
    run(folder / "bin" / "python", "generate_cpu_attn_dispatch.py", cwd=sources)
    # The release lacks oneDNN's sources. Without these operators, vLLM multiplies with torch.
    bindings = sources / "torch_bindings.cpp"
    onednn = r"#if defined\(__AVX512F__\) \|\| defined\(__AVX2__\) \|\|(?:.*\\\n)+.*"
    bindings.write_text(re.sub(onednn, "#if 0", bindings.read_text(), count=1))
    return sources


def compile_kernels(sources, packages, work):
    torch = packages / "torch"
    headers = (sources, sources.parent, sysconfig.get_path("include"), torch / "include")
    compiler = ["g++", "-std=gnu++20", "-O2", "-w", "-fPIC", "-fopenmp", "-mavx2", "-mf16c"]
    compiler += [f"-I{folder}" for folder in (*headers, torch / "include/torch/csrc/api/include")]
    compiler += ["-DNDEBUG", "-DPy_LIMITED_API=3", "-DVLLM_CPU_EXTENSION", "-DTORCH_EXTENSION_NAME=_C"]
    # Parsing torch's headers once, not for each kernel, saves minutes.
    (shared := work / "shared.h").write_text("#include <torch/all.h>\n")
    run(*compiler, "-x", "c++-header", shared)

    def compile_one(name):
        run(*compiler, "-include", shared, "-c", next(sources.rglob(f"{name}.cpp")), "-o", work / f"{name}.o")

    with ThreadPoolExecutor(min(8, len(os.sched_getaffinity(0)))) as pool:
        list(pool.map(compile_one, KERNELS.split()))
    library = packages / "vllm" / "_C.abi3.so"
    libraries = f"-L{torch / 'lib'}", "-ltorch", "-ltorch_cpu", "-lc10", "-lnuma"
    run("g++", "-shared", "-fopenmp", *work.glob("*.o"), *libraries, "-o", library)
    # vLLM picks the name by the CPU's instruction set, and AVX2 code runs on all three kinds.
    for name in ("_C_AVX2", "_C_AVX512"):
        library.with_name(f"{name}.abi3.so").symlink_to(library.name)


def main(cache):
    folder = cache.resolve() / f"vllm-{VLLM}-lmcache-{LMCACHE}"
    stamp, recipe = folder / "built-by", hashlib.sha256(Path(__file__).read_bytes()).hexdigest()
    if not stamp.exists() or stamp.read_text() != recipe:
        print(f"Building {folder}, which takes some minutes.", file=sys.stderr)
        install(folder)
        with tempfile.TemporaryDirectory() as work:
            (packages,) = folder.glob("lib/python*/site-packages")
            compile_kernels(unpack_sources(folder, Path(work)), packages, Path(work))
        stamp.write_text(recipe)
    print(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
