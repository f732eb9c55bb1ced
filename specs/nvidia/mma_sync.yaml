# NVIDIA's warp-level mma.sync, with the fragment layouts of the PTX manual.
version: 1

shared:
  # Layouts of A and B, by the bits that an element takes. tf32 and f64 have one element in each register.
  a1: &a1 {lane: 4:k 8:m, slot: 2:8m rest:4k}
  b1: &b1 {lane: 4:k 8:n, slot: rest:4k}
  a16: &a16 {lane: 4:2k 8:m, slot: 2:k 2:8m rest:8k}
  b16: &b16 {lane: 4:2k 8:n, slot: 2:k rest:8k}
  a8: &a8 {lane: 4:4k 8:m, slot: 4:k 2:8m rest:16k}
  b8: &b8 {lane: 4:4k 8:n, slot: 4:k rest:16k}
  a4: &a4 {lane: 4:8k 8:m, slot: 8:k 2:8m rest:32k}
  b4: &b4 {lane: 4:8k 8:n, slot: 8:k rest:32k}
  accumulator: &accumulator {lane: 4:2n 8:m, slot: 2:n rest:8m}

  sync: &sync
    family: mma.sync
    aliases: [$OP]
    shape: {m: 16, n: 8, k: $K}
    lanes: 32
    c: {type: $tc, layout: *accumulator}
    binding: {ptx: "$OP $d, $a, $b, $c;"}
  op: &op {OP: ["mma.sync.aligned.m16n8k$K.row.col.$tc.$ta.$tb.$tc"]}
  f32_or_f16: &f32_or_f16 [{TC: F32, tc: f32}, {TC: F16, tc: f16}]

  integer: &integer
    <<: *sync
    aliases: [$OP, "SM80_${M}x8x${K}_S32$TA${TB}S32_TN$SAT"]
    shape: {m: $M, n: 8, k: $K}
    c: {type: s32, layout: *accumulator}
  integer_op: &integer_op {OP: ["mma.sync.aligned.m${M}n8k$K.row.col$sat.s32.$ta.$tb.s32"]}
  a_int8: &a_int8 [{TA: S8, ta: s8}, {TA: U8, ta: u8}]
  b_int8: &b_int8 [{TB: S8, tb: s8}, {TB: U8, tb: u8}]
  a_int4: &a_int4 [{TA: S4, ta: s4}, {TA: U4, ta: u4}]
  b_int4: &b_int4 [{TB: S4, tb: s4}, {TB: U4, tb: u4}]
  overflow: &overflow
  - {SAT: "", sat: "", model: nvidia_wrap}
  - {SAT: _SATURATE, sat: .satfinite, model: nvidia_saturate}
  since_sm80: &since_sm80 {sm80: $model, sm86: $model, sm89: $model, sm90: $model, sm100: $model, sm120: $model}
  since_sm75: &since_sm75 {sm75: $model, <<: *since_sm80}

  # kind::f8f6f4 gives each element a byte: fp6 takes its low six bits, and fp4 its middle four.
  a_narrow: &a_narrow
  - {TA: E4M3, ta: e4m3, a_offset: 0}
  - {TA: E5M2, ta: e5m2, a_offset: 0}
  - {TA: E3M2, ta: e3m2, a_offset: 0}
  - {TA: E2M3, ta: e2m3, a_offset: 0}
  - {TA: E2M1, ta: e2m1, a_offset: 2}
  b_narrow: &b_narrow
  - {TB: E4M3, tb: e4m3, b_offset: 0}
  - {TB: E5M2, tb: e5m2, b_offset: 0}
  - {TB: E3M2, tb: e3m2, b_offset: 0}
  - {TB: E2M3, tb: e2m3, b_offset: 0}
  - {TB: E2M1, tb: e2m1, b_offset: 2}
  narrow: &narrow
    <<: *sync
    shape: {m: 16, n: 8, k: 32}
    a: {type: $ta, layout: {<<: *a8, slot_bits: 8, offset_bits: $a_offset}}
    b: {type: $tb, layout: {<<: *b8, slot_bits: 8, offset_bits: $b_offset}}
    arithmetic: {sm120: sm100_fp8_$tc}

  # The lanes and bytes that the selectors {0, 0} read scales from.
  scales: &scales
    a: {lane: 2:8m 2:pad 8:m, slot: rest:k, slot_bits: 8}
    b: {lane: 4:pad 8:n, slot: rest:k, slot_bits: 8}
  scaled_binding: &scaled_binding {ptx: "$OP $d, $a, $b, $c, $scale_a, {0, 0}, $scale_b, {0, 0};"}

atoms:
# Volta: four products at once. CuTe's two letters say whether A and B are row-major (T) or column-major (N).
- name: SM70_8x8x4_${TD}F16F16$TC$ORDER
  for:
  - [{TD: F32, td: f32, ld: &volta_f32 {lane: 2:m 2:2n 4:b 2:4m, slot: 2:n 2:2m 2:4n}, TC: F32, tc: f32, lc: *volta_f32},
     {TD: F16, td: f16, ld: &volta_f16 {lane: 4:m 4:b 2:4m, slot: 8:n}, TC: F16, tc: f16, lc: *volta_f16},
     {TD: F32, td: f32, ld: *volta_f32, TC: F16, tc: f16, lc: *volta_f16}]
  - [{ORDER: "", order: row.col, a_lane: m, a_slot: k, b_lane: n, b_slot: k},
     {ORDER: _TT, order: row.row, a_lane: m, a_slot: k, b_lane: k, b_slot: n},
     {ORDER: _NN, order: col.col, a_lane: k, a_slot: m, b_lane: n, b_slot: k},
     {ORDER: _NT, order: col.row, a_lane: k, a_slot: m, b_lane: k, b_slot: n}]
  - {OP: [mma.sync.aligned.m8n8k4.$order.$td.f16.f16.$tc]}
  <<: *sync
  shape: {m: 8, n: 8, k: 4, blocks: 4}
  a: {type: f16, layout: {lane: 4:$a_lane 4:b 2:4m, slot: 4:$a_slot}}
  b: {type: f16, layout: {lane: 4:$b_lane 4:b 2:4n, slot: 4:$b_slot}}
  c: {type: $tc, layout: $lc}
  d: {type: $td, layout: $ld}
  arithmetic: {sm70: sm70_$td, sm75: sm70_$td}  # later chips run it without their tensor cores
  evidence: {sm70: published, sm75: published}

# 16-bit floats
- name: SM75_16x8x8_${TC}F16F16$TC
  for: [[{K: 8, ta: f16, tb: f16}], *f32_or_f16, *op]
  <<: *sync
  aliases: [$OP, "SM80_16x8x8_${TC}F16F16$TC"]
  a: {type: f16, layout: *a16}
  b: {type: f16, layout: *b16}
  arithmetic:
    sm75: sm80_$tc
    <<: &half_since_sm80
      {sm80: sm80_$tc, sm86: sm80_$tc, sm89: sm80_$tc, sm90: sm90_$tc, sm100: sm90_$tc, sm120: sm90_$tc}

- name: SM80_16x8x${K}_$TC$T$T$TC
  for:
  - [{K: 16, T: F16, ta: f16, tb: f16, TC: F32, tc: f32},
     {K: 16, T: F16, ta: f16, tb: f16, TC: F16, tc: f16},
     {K: 8, T: BF16, ta: bf16, tb: bf16, TC: F32, tc: f32},
     {K: 16, T: BF16, ta: bf16, tb: bf16, TC: F32, tc: f32}]
  - *op
  <<: *sync
  a: {type: $ta, layout: *a16}
  b: {type: $tb, layout: *b16}
  arithmetic: *half_since_sm80

# tf32 and f64
- name: SM80_16x8x${K}_F32TF32TF32F32
  for: [{K: [4, 8]}, [{ta: tf32, tb: tf32, tc: f32}], *op]
  <<: *sync
  a: {type: tf32, layout: *a1}
  b: {type: tf32, layout: *b1}
  arithmetic: {sm80: sm80_tf32, sm86: sm80_tf32, sm89: sm80_tf32, sm90: sm90_tf32, sm100: sm90_tf32, sm120: sm90_tf32}

- name: SM80_8x8x4_F64F64F64F64
  for: [[{tc: f64, model: nvidia_f64, OP: mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64}]]
  <<: *sync
  shape: {m: 8, n: 8, k: 4}
  a: {type: f64, layout: {lane: 4:k 8:m, slot: rest:4k}}
  b: {type: f64, layout: *b1}
  arithmetic: *since_sm80

- name: SM90_16x8x${K}_F64F64F64F64
  for: [{K: [4, 8, 16]}, [{ta: f64, tb: f64, tc: f64}], *op]
  <<: *sync
  a: {type: f64, layout: *a1}
  b: {type: f64, layout: *b1}
  arithmetic: {sm90: nvidia_f64, sm100: nvidia_f64, sm120: nvidia_f64}

# fp8. sm90 and sm100 widen it and run it on the f16 unit.
- name: SM89_16x8x${K}_$TC$TA$TB$TC
  for:
  - {K: [16, 32]}
  - *f32_or_f16
  - [{TA: E4M3, ta: e4m3}, {TA: E5M2, ta: e5m2}]
  - [{TB: E4M3, tb: e4m3}, {TB: E5M2, tb: e5m2}]
  - *op
  <<: *sync
  a: {type: $ta, layout: *a8}
  b: {type: $tb, layout: *b8}
  arithmetic: {sm89: sm89_fp8_$tc, sm90: sm90_fp8_via_f16_$tc, sm100: sm90_fp8_via_f16_$tc, sm120: sm100_fp8_$tc}

# fp8, fp6 and fp4 in any pairing
- name: SM120_16x8x32_$TC$TA$TB$TC
  for: [*f32_or_f16, *a_narrow, *b_narrow, {OP: ["mma.sync.aligned.m16n8k32.row.col.kind::f8f6f4.$tc.$ta.$tb.$tc"]}]
  <<: *narrow

# Block scales. _MX: a ue8m0 scale for each 32 k. _MX16: one for each 16. _NV: a ue4m3 scale for each 16.
- name: SM120_16x8x32_F32$TA${TB}F32_MX
  for:
  - *a_narrow
  - *b_narrow
  - [{tc: f32, OP: "mma.sync.aligned.m16n8k32.row.col.kind::mxf8f6f4.block_scale.scale_vec::1X.f32.$ta.$tb.f32.ue8m0"}]
  <<: *narrow
  scale: {type: ue8m0, block: 32, <<: *scales}
  binding: *scaled_binding

- name: SM120_16x8x64_F32E2M1E2M1F32_$SCALING
  for:
  - [{SCALING: MX, kind: mxf4, ts: ue8m0, block: 32, vector: 2X},
     {SCALING: MX16, kind: mxf4nvf4, ts: ue8m0, block: 16, vector: 4X},  # CUDA 13.0 does not yet assemble it
     {SCALING: NV, kind: mxf4nvf4, ts: ue4m3, block: 16, vector: 4X}]
  - [{K: 64, tc: f32, OP: "mma.sync.aligned.m16n8k64.row.col.kind::$kind.block_scale.scale_vec::$vector.f32.e2m1.e2m1.f32.$ts"}]
  <<: *sync
  a: {type: e2m1, layout: *a4}
  b: {type: e2m1, layout: *b4}
  scale: {type: $ts, block: $block, <<: *scales}
  arithmetic: {sm120: sm100_mxf4}
  binding: *scaled_binding

# Integers
- name: SM75_8x8x16_S32$TA${TB}S32$SAT
  for: [[{M: 8, K: 16}], *a_int8, *b_int8, *overflow, *integer_op]
  <<: *integer
  a: {type: $ta, layout: {lane: 4:4k 8:m, slot: 4:k}}
  b: {type: $tb, layout: *b8}
  arithmetic: *since_sm75

- name: SM80_16x8x${K}_S32$TA${TB}S32$SAT
  for: [[{M: 16, K: 16}, {M: 16, K: 32}], *a_int8, *b_int8, *overflow, *integer_op]
  <<: *integer
  a: {type: $ta, layout: *a8}
  b: {type: $tb, layout: *b8}
  arithmetic: *since_sm80

- name: SM75_8x8x32_S32$TA${TB}S32$SAT
  for: [[{M: 8, K: 32}], *a_int4, *b_int4, *overflow, *integer_op]
  <<: *integer
  a: {type: $ta, layout: {lane: 4:8k 8:m, slot: 8:k}}
  b: {type: $tb, layout: *b4}
  arithmetic: *since_sm75

- name: SM80_16x8x${K}_S32$TA${TB}S32$SAT
  for: [[{M: 16, K: 32}, {M: 16, K: 64}], *a_int4, *b_int4, *overflow, *integer_op]
  <<: *integer
  a: {type: $ta, layout: *a4}
  b: {type: $tb, layout: *b4}
  arithmetic: *since_sm80
