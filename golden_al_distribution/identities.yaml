# Which runs each curve is for. The conditions are SemiAnalysis InferenceX's at 43e1b67a8c (Apache-2.0),
# which has no curve for Kimi-K2.5.
#
# Stored runs name their curve's file, so no file here is ever renamed. They also record the highest
# `edition` (1 unless given), and are judged without later curves: give new curves the next number.
dsv4-pro-0813-dspark:
  select: {model_prefixes: [dsv4, dsv4dspark, dsv4dsparkprob], method: dspark}
dsv4_mtp:
  select: {model_prefixes: [dsv4], method: mtp}
deepseek-v4.1-flash__dspark__native__probabilistic-block:
  select: {model_prefixes: [dsv41flash], method: dspark}
  edition: 2
glm5.2_mtp:
  select: {model_prefixes: [glm5.2], method: mtp}
glm-5.3-nvfp4__mtp__native__default-default:
  select: {model_prefixes: [glm5.3], method: mtp}
  edition: 2
glm-5.3-flash__mtp__native__default-default:
  select: {model_prefixes: [glm5.3flash], method: mtp}
  edition: 2
kimik2.5_eagle3:
  select: {model_prefixes: [kimik2.5], method: eagle3}
kimik3_dspark:
  select: {model_prefixes: [kimik3], method: dspark, draft_sample: greedy}
kimik3_dspark_probabilistic_sample_method_block_rejection_sample_method:
  select: {model_prefixes: [kimik3], method: dspark, draft_sample: probabilistic}
kimi-k3__dspark__kimi-k3-dspark__probabilistic-default:
  select: {model_prefixes: [kimik3], method: dspark, draft_sample: probabilistic, verify: standard}
  edition: 2
kimi-k3.1-pro__dflash__kimi-k3.1-dflash2-preview__default-block:
  select: {model_prefixes: [kimik3.1], method: dflash}
  edition: 2
kimi-k3.1-pro__dspark__kimi-k3.1-pro-dspark-preview__probabilistic-block:
  select: {model_prefixes: [kimik3.1], method: dspark, draft_sample: probabilistic}
  edition: 2
mimo-v2.6-flash-rl__dflash__native__default-default:
  select: {model_prefixes: [mimov2.6flash], method: dflash}
  edition: 2
minimaxm3_eagle3:
  select: {model_prefixes: [minimaxm3], method: eagle3, draft_family: default}
minimaxm3_eagle3_gqa:
  select: {model_prefixes: [minimaxm3], method: eagle3, draft_family: gqa}
minimax-m3__eagle3__minimax-m3-eagle3-gqa__default-block:
  select: {model_prefixes: [minimaxm3], method: eagle3, draft_family: gqa, verify: block}
  edition: 2
minimax-m3.1-flash__dspark__native__probabilistic-block:
  select: {model_prefixes: [minimaxm31flash], method: dspark}
  edition: 2
muse-spark-open-816b-a42b-nvfp4__dflash__muse-spark-open-dflash2__default-default:
  select: {model_prefixes: [musespark], method: dflash}
  edition: 2
qwen3.5_mtp:
  select: {model_prefixes: [qwen3.5], method: mtp}
qwen3.8-flash-next-fp8__mtp__native__default-default:
  select: {model_prefixes: [qwen3.8next], method: mtp}
  edition: 2
