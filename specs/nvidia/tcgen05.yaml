# Blackwell's tcgen05.mma on one multiprocessor. MODEL ONLY: these atoms have no binding, so no backend issues them.
version: 1

shared:
  tcgen05: &tcgen05
    family: tcgen05
    shape: {m: $M, n: $N, k: $K}
    lanes: 1  # one thread issues it
    a: {type: $ta, layout: shared}
    b: {type: $tb, layout: shared}
    c: {type: $tc, layout: tensor_memory}
    arithmetic: {sm100: $model}
    evidence: {sm100: published}
  heights: &heights {M: [64, 128]}
  widths: &widths
    N: [8, 16, 24, 32, 40, 48, 56, 64, 72, 80, 88, 96, 104, 112, 120, 128,
        136, 144, 152, 160, 168, 176, 184, 192, 200, 208, 216, 224, 232, 240, 248, 256]
  a_narrow: &a_narrow
    [{TA: E4M3, ta: e4m3}, {TA: E5M2, ta: e5m2}, {TA: E3M2, ta: e3m2}, {TA: E2M3, ta: e2m3}, {TA: E2M1, ta: e2m1}]
  b_narrow: &b_narrow
    [{TB: E4M3, tb: e4m3}, {TB: E5M2, tb: e5m2}, {TB: E3M2, tb: e3m2}, {TB: E2M3, tb: e2m3}, {TB: E2M1, tb: e2m1}]

atoms:
- name: SM100_${M}x${N}x${K}_$TC$T$T$TC
  for:
  - *heights
  - *widths
  - [{K: 16, T: F16, ta: f16, tb: f16, TC: F32, tc: f32, model: sm90_f32},
     {K: 16, T: F16, ta: f16, tb: f16, TC: F16, tc: f16, model: sm90_f16},
     {K: 16, T: BF16, ta: bf16, tb: bf16, TC: F32, tc: f32, model: sm90_f32},
     {K: 8, T: TF32, ta: tf32, tb: tf32, TC: F32, tc: f32, model: sm90_tf32}]
  <<: *tcgen05
  aliases: ["SM100_${M}x${N}x${K}_$TC$T${T}_SS"]

- name: SM100_${M}x${N}x32_$TC$TA$TB$TC
  for:
  - *heights
  - *widths
  - [{K: 32, TC: F32, tc: f32, model: sm100_fp8_f32}, {K: 32, TC: F16, tc: f16, model: sm100_fp8_f16}]
  - *a_narrow
  - *b_narrow
  <<: *tcgen05

# Block scales. _MX: a ue8m0 scale for each 32 k. _MX16: one for each 16. _NV: a ue4m3 scale for each 16.
- name: SM100_128x${N}x32_F32$TA${TB}F32_MX
  for: [*widths, *a_narrow, *b_narrow, [{M: 128, K: 32, tc: f32, model: sm100_fp8_f32}]]
  <<: *tcgen05
  scale: {type: ue8m0, block: 32, a: tensor_memory, b: tensor_memory}

- name: SM100_128x${N}x64_F32E2M1E2M1F32_$SCALING
  for:
  - *widths
  - [{SCALING: MX, ts: ue8m0, block: 32}, {SCALING: MX16, ts: ue8m0, block: 16}, {SCALING: NV, ts: ue4m3, block: 16}]
  - [{M: 128, K: 64, ta: e2m1, tb: e2m1, tc: f32, model: sm100_mxf4}]
  <<: *tcgen05
  scale: {type: $ts, block: $block, a: tensor_memory, b: tensor_memory}

- name: SM100_${M}x${N}x32_S32$TA${TB}S32$SAT
  for:
  - *heights
  - {N: [8, 16, 24, 32, 48, 64, 80, 96, 112, 128, 144, 160, 176, 192, 208, 224, 240, 256]}
  - [{TA: S8, ta: s8}, {TA: U8, ta: u8}]
  - [{TB: S8, tb: s8}, {TB: U8, tb: u8}]
  - [{K: 32, tc: s32, SAT: "", model: nvidia_wrap, grade: documented},
     {K: 32, tc: s32, SAT: _SATURATE, model: nvidia_saturate, grade: assumed}]  # that it clamps once, as mma.sync does
  <<: *tcgen05
  evidence: {sm100: $grade}
