# The GPUs that --gpu names. memory-gib is what the runtime offers a process, a little below the data sheet's
# figure, and kernel-system is the name in aiconfigurator-core. A runner whose name holds a key has that GPU.
h100: {name: NVIDIA H100 80GB HBM3, memory-gib: 79.18, compute-units: 132, gpus-per-node: 8, capability: [9, 0], kernel-system: h100_sxm}
h200: {name: NVIDIA H200, memory-gib: 139.8, compute-units: 132, gpus-per-node: 8, capability: [9, 0], kernel-system: h200_sxm}
b200: {name: NVIDIA B200, memory-gib: 178.35, compute-units: 148, gpus-per-node: 8, capability: [10, 0], kernel-system: b200_sxm}
b300: {name: NVIDIA B300 SXM6 AC, memory-gib: 267.69, compute-units: 148, gpus-per-node: 8, capability: [10, 3], kernel-system: b300_sxm}
gb200: {name: NVIDIA GB200, memory-gib: 184.0, compute-units: 152, gpus-per-node: 4, capability: [10, 0], kernel-system: gb200}
gb300: {name: NVIDIA GB300, memory-gib: 276.5, compute-units: 152, gpus-per-node: 4, capability: [10, 3], kernel-system: gb300}
mi300x: {name: AMD_Instinct_MI300X, memory-gib: 191.98, compute-units: 304, gpus-per-node: 8, capability: [9, 4], rocm-arch: gfx942}
mi325x: {name: AMD_Instinct_MI325X, memory-gib: 255.98, compute-units: 304, gpus-per-node: 8, capability: [9, 4], rocm-arch: gfx942}
mi355x: {name: AMD_Instinct_MI355X, memory-gib: 287.98, compute-units: 256, gpus-per-node: 8, capability: [9, 5], rocm-arch: gfx950}
