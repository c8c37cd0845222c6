# The nodes that the shipped configs name. Figures: SemiAnalysis InferenceX (Apache-2.0).
hardware:
  cluster:mi355x-amds: {available-cpu-dram-mib: 3_095_781, gpus-per-node: 8}
  cluster:b200-dgxc: {available-cpu-dram-mib: 3_095_781, gpus-per-node: 8}
